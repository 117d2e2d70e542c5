"""Compares what was published with what is at each destination now."""

from collections.abc import Iterator

from soupctl_crds.release import is_version
from soupctl_reconcilers.artifacts import copies, seals
from soupctl_reconcilers.artifacts.destinations.destination import Destination, Presence
from soupctl_reconcilers.artifacts.layout import CURRENT
from soupctl_reconcilers.artifacts.withdrawals import forbidding
from soupctl_reconcilers.contract import Context, Finding, Purpose
from soupctl_reconcilers.outputs import Seal


def inspect_destination(
    destination: Destination, seal: Seal, pending: str | None, locked_here: bool, context: Context
) -> Iterator[Finding]:
    """`pending` is the version that the manifest asks for, which may be half published."""
    store, cache, thorough = context.store, context.cache, context.purpose is Purpose.DRIFT
    yield from copies.inspect(destination, seal, locked_here, context)
    if not destination.has(seal.version):
        return
    current = destination.current()
    if current != seal.version and not is_a_release(destination, current, seal, pending, context):
        found = f"`{current}`, which is no release" if current else "nothing"
        label = destination.label(CURRENT)
        yield copies.drift(f"{label}: expected `{seal.version}`, found {found}")
    others = {current, pending, *(seals.sealed_versions(store, seal.name) if thorough else ())}
    for version in sorted(filter(is_version, filter(None, others - {seal.version}))):
        other = seals.sealed(store, seal.name, version)
        if not (other and destination.has(version)) or forbidding(destination, other, store):
            continue
        is_under_way = version == pending and destination.presence(other, cache) is Presence.NOTHING
        if not (is_under_way or copies.is_anothers(destination, other, seal, cache)):
            yield from copies.inspect(destination, other, locked_here, context)


def is_a_release(
    destination: Destination,
    version: str | None,
    locked: Seal,
    pending: str | None,
    context: Context,
) -> bool:
    if not (version and is_version(version)):
        return False
    if seals.sealed(context.store, locked.name, version):
        return version == pending or destination.has(version)
    return bool(copies.signed_seal(destination, version, locked.signer))
