"""Follows digests from where a search begins, through every build, to what was let out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soupctl.engine.config.workspace import Workspace
from soupctl.operations.trace.past import Made, Past
from soupctl.operations.trace.rows import rows_with
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_crds.identity import hex_of, short
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.outputs import ChannelOutputs, Outputs, type_at
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.records.media import format_of
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.store import BlobError, Store

_SHORTEST_DIGEST = 8


@dataclass
class Trace:
    rows: list[dict[str, Any]] = field(default_factory=list)
    builds: list[dict[str, Any]] = field(default_factory=list)
    releases: list[dict[str, str]] = field(default_factory=list)
    withdrawn: list[dict[str, Any]] = field(default_factory=list)
    """Those among the releases that are."""
    channels: list[dict[str, Any]] = field(default_factory=list)
    servers: list[dict[str, Any]] = field(default_factory=list)
    gates: list[Address] = field(default_factory=list)
    """Those that scored on the data, whose evidence in the store may quote it."""
    unsearched: list[str] = field(default_factory=list)


def trace(
    directory: Path,
    address: Address | None,
    digest: str | None,
    text: str | None,
    file: Path | None = None,
) -> Trace:
    if [address, digest, text, file].count(None) != 3 or (text is not None and not text.strip()):
        raise SoupError(
            "there is not one thing to trace", "give an address, `--digest`, `--text` or `--file`"
        )
    if file:
        with file.open("rb") as opened:
            is_a_medium = format_of(opened.read(16))
        digest, text = (None, hash_file(file)) if is_a_medium else (hash_file(file), None)
    workspace = Workspace.read(directory)
    past, store = Past(workspace), workspace.store
    found = Trace(unsearched=[*past.gaps])
    if text:
        start, snapshots = _from_text(text, past, store, found)
    else:
        snapshots = _from_address(address, past) if address else _from_digest(str(digest), past)
        start = snapshots | {train for whole, train in past.datasets if whole in snapshots}
    builds = _spread(start, past)
    reached = start | {each for made in builds for each in (made.digest, made.weights)}
    versions = sorted(
        key for key, seal in past.seals.items() if {seal.adapter, seal.weights} & reached
    )
    found.builds = [
        {
            "addresses": sorted(m.addresses),
            "identity": m.identity,
            "digest": m.digest,
            "commit": m.commit,
        }
        for m in builds
    ]
    found.releases = [{"name": name, "version": version} for name, version in versions]
    known = Versions(store)
    found.withdrawn = [
        {"name": name, "version": version, "erased": known.is_erased(withdrawal)}
        for name, version in versions
        if (withdrawal := known.withdrawn(name).get(version))
    ]
    found.channels, found.servers = (
        list(_holders(each, versions, past)) for each in (ChannelOutputs, ServerOutputs)
    )
    found.gates = sorted(
        {gate for gate, data in past.scored if data in snapshots & {w for w, _ in past.datasets}}
    )
    return found


def _from_address(address: Address, past: Past) -> set[str]:
    if address not in past.digests:
        message = f"`{address}` is no dataset, model or adapter that was ever applied"
        raise SoupError(message, suggest(address, past.digests))
    return past.digests[address]


def _from_digest(given: str, past: Past) -> set[str]:
    """That of a resource, of one of its source files, of an adapter's weights, or an identity."""
    meanings = {digest: {digest} for had in past.digests.values() for digest in had}
    meanings |= {d.train.digest: {d.train.digest} for d in past.datasets.values()}
    for made in past.builds.values():
        for digest in (made.identity, made.digest, made.weights):
            meanings.setdefault(digest, set()).add(made.digest)
    for digest, wholes in (
        *past.files.items(),
        *((d.raw_digest, {d.digest}) for d in past.datasets.values()),
    ):
        meanings.setdefault(digest, set()).update(wholes)
    prefix = given.strip().lower().removeprefix("sha256:")
    matches = [digest for digest in meanings if hex_of(digest).startswith(prefix)]
    if len(prefix) < _SHORTEST_DIGEST or len(matches) > 1:
        raise SoupError(f"`{given}` is too short to name one digest", "give more of it")
    if not matches:
        lacking = "".join(f"; not searched: {gap}" for gap in past.gaps)
        message = f"neither the store nor any lock has the digest `{given}`{lacking}"
        raise SoupError(message, "`soupctl history ADDRESS` lists a resource's digests")
    return meanings[matches[0]]


def _from_text(text: str, past: Past, store: Store, found: Trace) -> tuple[set[str], set[str]]:
    """The training splits that have the text, and the snapshots. Fills in the rows and gaps."""
    trained, snapshots = set[str](), set[str]()
    for data in past.datasets.values():
        called = ", ".join(past.addresses_of(data.digest))
        try:
            numbers = list(rows_with(text, snapshot := store.path(data.digest)))
        except BlobError:
            why = "were purged" if data.digest in store.purged else "are not in this store"
            found.unsearched.append(f"{called} at {short(data.digest)}: its rows {why}")
            continue
        held = {number for number, _ in read_rows(snapshot, data, "holdout")} if numbers else ()
        is_trained_on = any(data.train.digest in made.made_from for made in past.builds.values())
        for number in numbers:
            use = "held out" if number in held else "trained" if is_trained_on else "not trained"
            found.rows.append(
                {"dataset": called, "snapshot": data.digest, "row": number, "use": use}
            )
            snapshots.add(data.digest)
            trained |= {data.train.digest} if use == "trained" else set()
    traceable = {made.weights for made in past.builds.values() if not made.is_opaque}
    found.unsearched += (
        f"{', '.join(sorted(made.addresses)) or 'an adapter'} at {short(made.digest)}: "
        "it was imported, and its rows are unknown"
        for made in past.builds.values()
        if made.weights not in traceable
    )
    return trained, snapshots


def _spread(start: set[str], past: Past) -> list[Made]:
    """An import keeps the weights and changes the adapter's digest, so both are followed."""
    reached, found, pending = set(start), [], dict(past.builds)
    while keys := [k for k, m in pending.items() if reached & {m.digest, m.weights, *m.made_from}]:
        for made in map(pending.pop, keys):
            found.append(made)
            reached |= {made.digest, made.weights}
    return found


def _holders(
    outputs: type[Outputs], versions: list[tuple[str, str]], past: Past
) -> Iterator[dict[str, Any]]:
    for (address, version), now in sorted(past.held.items()):
        if type_at(address) is outputs and (address.key, version) in versions:
            yield {address.kind: address.name, "name": address.key, "version": version, "now": now}
