"""Compares what was published with what is at each destination now."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from soupctl_crds.release import is_version
from soupctl_reconcilers.artifacts.destinations.copy import Copy, differences
from soupctl_reconcilers.artifacts.destinations.destination import Destination, Presence
from soupctl_reconcilers.artifacts.layout import CURRENT
from soupctl_reconcilers.contract import Context, Finding, Purpose, State
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.release import sealing
from soupctl_reconcilers.store.cache import Cache

if TYPE_CHECKING:
    from soupctl_reconcilers.artifacts.verification.statements import Attested

PUBLISHED = "published"
"""The cache's note that this machine put a version at a location."""
_REPAIR = "`soupctl apply --repair`; with no copy left, raise `version` and `--replace` the release"


def inspect_destination(
    destination: Destination, seal: Seal, pending: str | None, context: Context, *, put_here: bool
) -> Iterator[Finding]:
    """`pending` is the version that the manifest asks for, which may be half published."""
    store, cache, thorough = context.store, context.cache, context.purpose is Purpose.DRIFT
    if not destination.has(seal.version):
        yield _absence(destination, seal.version, cache, put_here)
        return
    yield from map(_drift, faults(destination, seal, cache, thorough=thorough))
    current = destination.current()
    if current != seal.version and not is_a_release(destination, current, seal, pending, context):
        found = f"`{current}`, which is no release" if current else "nothing"
        yield _drift(f"{destination.label(CURRENT)}: expected `{seal.version}`, found {found}")
    others = {current, pending, *(sealing.sealed_versions(store, seal.name) if thorough else ())}
    for version in sorted(filter(is_version, filter(None, others - {seal.version}))):
        other = sealing.sealed(store, seal.name, version)
        if not (other and destination.has(version)) or is_anothers(destination, other, seal, cache):
            continue
        if version != pending or destination.presence(other, cache) is not Presence.NOTHING:
            yield from map(_drift, faults(destination, other, cache, thorough=thorough))


def faults(destination: Destination, seal: Seal, cache: Cache, *, thorough: bool) -> list[str]:
    """If thorough, it reads every byte and checks every signature."""
    label = destination.label(seal.version)
    with destination.open(seal.version) as copy:
        found = copy.digests(seal.files, cache, reread=thorough)
        if found != seal.files or not thorough:
            return [f"{label}/{fault}" for fault in differences(seal.files, found)]
        if not ((signed := attested(copy, seal.signer)) and signed.seal == seal):
            return [f"{label} does not verify against its recorded signer"]
    if (package := destination.package(seal.version)) is None:
        return []
    from soupctl_reconcilers.artifacts.referrers import lacking

    return [
        f"{label} has no counterpart of {name} attached" for name in lacking(package, seal.signer)
    ]


def is_anothers(destination: Destination, seal: Seal, locked: Seal, cache: Cache) -> bool:
    """Whether a machine with another store sealed this version too, and got there first."""
    if not destination.shared or cache.recall(PUBLISHED, destination.location(seal.version)):
        return False
    return destination.presence(seal, cache) is Presence.OTHER and any(
        signed_seal(destination, seal.version, signer) for signer in {seal.signer, locked.signer}
    )


def attested(copy: Copy, signer: Signer) -> "Attested | None":
    from soupctl_reconcilers.artifacts.verification.statements import RejectedError, examine

    try:
        return examine(copy, signer)
    except RejectedError:
        return None


def signed_seal(destination: Destination, version: str, signer: Signer) -> Seal | None:
    with destination.open(version) as copy:
        found = attested(copy, signer) if copy.listing else None
    is_it = found and (found.seal.name, found.seal.version) == (destination.name, version)
    return found.seal if found and is_it else None


def _absence(destination: Destination, version: str, cache: Cache, put_here: bool) -> Finding:
    if put_here or destination.shared or cache.recall(PUBLISHED, destination.location(version)):
        return _drift(f"{destination.label(version)} is gone")
    detail = f"not here: {destination.label(version)} was published on another machine"
    remedy = "`soupctl apply --repair` copies it here; `drift --skip release` waives it"
    return Finding(State.NOT_HERE, detail, remedy, repairable=True)


def is_a_release(
    destination: Destination,
    version: str | None,
    locked: Seal,
    pending: str | None,
    context: Context,
) -> bool:
    if not (version and is_version(version)):
        return False
    if sealing.sealed(context.store, locked.name, version):
        return version == pending or destination.has(version)
    return bool(signed_seal(destination, version, locked.signer))


def _drift(detail: str) -> Finding:
    return Finding(State.DRIFTED, detail, _REPAIR, repairable=True)
