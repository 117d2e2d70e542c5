"""Compares what was published with what is at each destination now."""

from collections.abc import Iterator

from soupctl_crds.release import is_version
from soupctl_reconcilers.contract import Context, Finding, Purpose
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.releases import copies
from soupctl_reconcilers.releases.destinations.destination import Destination, Presence
from soupctl_reconcilers.releases.layout import CURRENT
from soupctl_reconcilers.releases.versions import Versions


def inspect_destination(
    destination: Destination, seal: Seal, pending: str | None, locked_here: bool, context: Context
) -> Iterator[Finding]:
    """`pending` is the version that the manifest asks for, which may be half published."""
    cache, thorough = context.cache, context.purpose is Purpose.DRIFT
    versions = Versions.seen_from(context)
    yield from copies.inspect(destination, seal, locked_here, context)
    if not destination.has(seal.version):
        return
    current = destination.current()
    if current != seal.version and not is_a_release(destination, current, seal, pending, context):
        found = f"`{current}`, which is no release" if current else "nothing"
        label = destination.label(CURRENT)
        yield copies.drift(f"{label}: expected `{seal.version}`, found {found}")
    others = {current, pending, *(versions.numbers(seal.name) if thorough else ())}
    for version in sorted(filter(is_version, filter(None, others - {seal.version}))):
        other = versions.stored(seal.name, version)
        if not (other and destination.has(version)) or versions.why_withdrawn(other, destination):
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
    if Versions(context.store).stored(locked.name, version):
        return version == pending or destination.has(version)
    return bool(copies.signed_seal(destination, version, locked.signer))
