"""What `maxDropFromRelease` compares with: the last release, or what a channel holds.

Until the candidate is released, that is the version in force, and never the candidate itself.
From then on it stays what it was, so that no publishing, promotion or rollback reopens the gate.
"""

from collections.abc import Iterator
from pathlib import Path

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import short
from soupctl_reconcilers.contract import Context, Site
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.kinds.gate import published, sealed
from soupctl_reconcilers.kinds.gate.sealed import Gate
from soupctl_reconcilers.outputs import (
    CONFIG,
    WEIGHTS,
    AdapterOutputs,
    ChannelOutputs,
    ReleaseOutputs,
    Seal,
)
from soupctl_reconcilers.outputs.gate import Baseline, GateOutputs
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.store import Store

ROLE = "release"


def peers(spec: GateSpec, release: Address) -> dict[str, Address]:
    channels = {_role(c): Address.of("channel", c, release.name) for c in spec.baselines if c}
    return {ROLE: release} | channels if spec.baselines else {}


def find(gate: Gate, channel: str | None, context: Context) -> Baseline | None:
    """A version whose weights were erased can be given no score, and so is no baseline."""
    if ROLE not in gate.node.peers:
        return None
    store, candidate = context.store, gate.known("adapter", AdapterOutputs)
    judged = sealed.judged(gate) if gate.prior and channel in gate.prior.spec.baselines else None
    seal = _seal(gate, channel)
    if seal is None or Versions(store).is_erased(seal):
        if judged and not gate.needed:
            return judged.baseline_in(channel)
        name = gate.node.peers[ROLE].name
        spec = sealed.releases(gate)[name]
        seal = published.in_force(name, spec, channel, context, to_sign=gate.needed)
    is_itself = seal and candidate and seal.adapter == candidate.digest
    verdict = candidate and next(_verdicts_once_released(gate, candidate, judged, store), None)
    if candidate and verdict:
        # Old weights under a new version are a new release, which must hold against today's.
        is_another = seal and not (is_itself or Versions(store).why_withdrawn(seal))
        if not (is_another and (gate.needed or _is_renumbered(gate, candidate, store))):
            return verdict.baseline_in(channel)
    return None if is_itself else _describe(seal, gate, store)


def checkout(gate: Gate, baseline: Baseline, model: str, context: Context) -> Path:
    """Its weights: from the store, or else from a folder that it was published to."""
    release, store = _published(gate, None), context.store
    if baseline.model != model:
        raise SoupError(
            f"release {baseline.version} has no score on these rows, and cannot be given one: "
            + ("it has another base" if baseline.model else "its base is not on record here"),
            "remove `maxDropFromRelease` from this check until the next release is out",
        )
    files = {CONFIG: baseline.config, WEIGHTS: baseline.weights}
    for name, digest in files.items():
        for destination in release.destinations if release else ():
            copy = context.root / destination / baseline.release / baseline.version / name
            if not store.is_at_hand(digest) and copy.is_file() and hash_file(copy) == digest:
                context.cache.put(copy.read_bytes())
    if not all(map(store.is_at_hand, files.values())):
        raise SoupError(
            f"release {baseline.version} is to be compared with, and no copy of it is at hand",
            "copy the store that it was built into with `soupctl store copy`"
            if context.site is Site.WORKER
            else "share a store, or fetch it into a folder that it is published to",
        )
    return store.checkout(files)


def _role(channel: str | None) -> str:
    return f"channel/{channel}" if channel else ROLE


def _published(gate: Gate, channel: str | None) -> ReleaseOutputs | ChannelOutputs | None:
    found = gate.peers.get(_role(channel))
    return found if isinstance(found, ReleaseOutputs | ChannelOutputs) else None


def _seal(gate: Gate, channel: str | None) -> Seal | None:
    return found.seal if (found := _published(gate, channel)) else None


def _is_renumbered(gate: Gate, candidate: AdapterOutputs, store: Store) -> bool:
    """Return whether the Release of a gate that is on record asks for a version not yet sealed."""
    name = gate.node.peers[ROLE].name
    version = sealed.releases(gate)[name].version or short(candidate.digest)
    versions = Versions(store, locked=[_published(gate, None)])
    return bool(gate.prior) and not versions.find(name, version)


def _verdicts_once_released(
    gate: Gate, candidate: AdapterOutputs, judged: GateOutputs | None, store: Store
) -> Iterator[GateOutputs]:
    """Yield those that looked for a baseline, the lock's first. An unreleased adapter has none."""
    held = (_seal(gate, channel) for channel in (None, *gate.spec.baselines))
    if judged and any(seal and seal.adapter == candidate.digest for seal in held):
        yield judged
    for seal in sealed.versions_of(gate, candidate, store):
        yield from filter(None, [judged])
        for verdict in sealed.verdicts(seal, store).values():
            if any("maxDropFromRelease" in check.thresholds for check in verdict.checks):
                yield verdict


def _describe(seal: Seal | None, gate: Gate, store: Store) -> Baseline | None:
    if seal is None:
        return None
    return Baseline(
        release=seal.name,
        version=seal.version,
        adapter=seal.adapter,
        config=seal.adapter_files[CONFIG],
        weights=seal.weights,
        model=_base_of(seal, gate, store),
    )


def _base_of(seal: Seal, gate: Gate, store: Store) -> str | None:
    if prior := gate.prior:
        if prior.inputs["adapter"] == seal.adapter:
            return prior.inputs["model"]
        for known in map(prior.outputs.baseline_in, gate.spec.baselines):
            if known and known.model and known.adapter == seal.adapter:
                return known.model
    return base.digest if (base := Versions(store).base_of(seal)) else None
