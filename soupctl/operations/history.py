"""`history`: what an address has been, from the git log of the lock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from soupctl.engine.config.git import Checkout, Commit
from soupctl.engine.config.workspace import Workspace, find_root
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Entries, Entry, Lock, recorded
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.outputs import ChannelOutputs, Content, GateOutputs, parse_outputs, type_at
from soupctl_reconcilers.releases.channels.journal import stamp
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.store import Store


@dataclass(frozen=True)
class Version:
    address: Address
    """What it was called then."""
    identity: str
    digest: str | None
    summary: str
    checks: list[dict[str, Any]]
    """Of the resource itself, or of whatever judged it."""
    reason: str | None
    commit: Commit | None = None
    """None for what is not committed yet."""


@dataclass(frozen=True)
class Stay:
    """A time for which a channel held a version."""

    version: str | None
    sequence: int
    since: str
    until: str | None
    approvers: tuple[str, ...] = ()


def history(directory: Path, address: Address) -> tuple[list[Version], list[Stay]]:
    """A channel's journal also has the moves that were reverted, or never committed."""
    is_channel = type_at(address) is ChannelOutputs
    stays = _stays(Workspace.read(directory).store, address) if is_channel else []
    try:
        return versions([address], find_root(directory))[address], stays
    except SoupError:
        if not stays:
            raise
        return [], stays


def _stays(store: Store, address: Address) -> list[Stay]:
    """The newest first."""
    found: dict[datetime, Stay] = {}
    until = None
    for entry in Versions(store).journal(address).newest_first():
        if entry.since and entry.since not in found:
            pointer = entry.pointer
            approvers = tuple(pointer.approval.approvers if pointer.approval else ())
            found[entry.since] = Stay(
                pointer.version, pointer.sequence, stamp(entry.since), until, approvers
            )
        until = stamp(entry.at)
    return list(found.values())


def versions(addresses: Iterable[Address], root: Path) -> dict[Address, list[Version]]:
    """For each, the newest first, following renames. It holds two locks at a time."""
    names, checkout = {address: address for address in addresses}, Checkout(root)
    found: dict[Address, list[Version]] = {address: [] for address in names}
    newer, known = dict[Address, Entry](), set[Address]()
    for commit in (None, *reversed(list(checkout.log(lockfile.NAME)))):
        if (entries := lock_at(checkout, commit.id) if commit else Lock.read(root).entries) is None:
            continue
        gates = recorded(entries, GateOutputs)
        for address, name in names.items():
            if name not in entries and name in newer:
                gone = (
                    a
                    for a, e in entries.items()
                    if a not in newer and e.identity == newer[name].identity
                )
                name = names[address] = next(gone, name)
            if name in entries:
                version, trail = _version(name, entries, gates), found[address]
                if trail and name in newer and replace(trail[-1], commit=None) == version:
                    trail.pop()
                trail.append(replace(version, commit=commit))
        newer = entries
        known.update(entries)
    for address in (address for address, trail in found.items() if not trail):
        raise SoupError(f"the lockfile has never held `{address}`", suggest(address, known))
    return found


def lock_at(checkout: Checkout, commit: str) -> Entries | None:
    """None if that commit's lock cannot be read, as when a conflict was committed."""
    try:
        data = checkout.file_at(commit, lockfile.NAME)
        return lockfile.parse(data) if data else {}
    except SoupError:
        return None


def _version(address: Address, entries: Entries, gates: Mapping[Address, GateOutputs]) -> Version:
    entry = entries[address]
    outputs = parse_outputs(address, entry.outputs) if entry.is_intact else None
    digest = outputs.digest if isinstance(outputs, Content) else None
    subjects = set() if address in gates else {digest, entry.inputs.get("adapter")} - {None}
    checks = [
        {"gate": gate, "name": check.name, "value": check.value, "status": check.status}
        for gate, verdict in gates.items()
        if gate == address or entries[gate].inputs.get("adapter") in subjects
        for check in verdict.checks
    ]
    summary = outputs.brief() if outputs else "edited by hand"
    reason = entry.build.update.reason if entry.build.update else None
    return Version(address, entry.identity, digest, summary, checks, reason)
