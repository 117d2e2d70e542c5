"""Holds the copy of a sealed version at one destination to its seal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from soupctl_reconcilers.contract import Context, Finding, Purpose, State
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer, holds_weights
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.copy import Copy, differences
from soupctl_reconcilers.releases.destinations.destination import Destination, Presence
from soupctl_reconcilers.store.cache import Cache

if TYPE_CHECKING:
    from soupctl_reconcilers.releases.verification.statements import Attested

PUBLISHED = "published"
"""The cache's note that this machine put a version at a location."""
_REPAIR = "`soupctl apply --repair`; with no copy left, raise `version` and `--replace` the release"


def inspect(
    destination: Destination, seal: Seal, locked_here: bool, context: Context
) -> Iterator[Finding]:
    """`locked_here`: the lock's entry was recorded in this store."""
    label = destination.label(seal.version)
    if destination.has(seal.version):
        thorough = context.purpose is Purpose.DRIFT
        yield from map(drift, faults(destination, seal, context.cache, thorough=thorough))
    elif belongs_here(destination, seal.version, locked_here, context):
        yield drift(f"{label} is gone")
    else:
        detail = f"not here: {label} was published on another machine"
        remedy = "`soupctl apply --repair` copies it here; `drift --skip release` waives it"
        yield Finding(State.NOT_HERE, detail, remedy, repairable=True)


def belongs_here(
    destination: Destination, version: str | None, locked_here: bool, context: Context
) -> bool:
    """A folder holds only what its own machine has published."""
    if destination.shared or (locked_here and context.store.is_private_to(context.root)):
        return True
    return bool(version and context.cache.recall(PUBLISHED, destination.location(version)))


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
    from soupctl_reconcilers.releases.referrers import lacking

    return [
        f"{label} has no counterpart of {name} attached" for name in lacking(package, seal.signer)
    ]


def is_anothers(destination: Destination, seal: Seal, locked: Seal, cache: Cache) -> bool:
    """Return whether a machine with another store sealed this version too, and got there first."""
    if not destination.shared or cache.recall(PUBLISHED, destination.location(seal.version)):
        return False
    return destination.presence(seal, cache) is Presence.OTHER and any(
        signed_seal(destination, seal.version, signer) for signer in {seal.signer, locked.signer}
    )


def attested(copy: Copy, signer: Signer) -> "Attested | None":
    from soupctl_reconcilers.releases.verification.statements import RejectedError, examine

    try:
        return examine(copy, signer)
    except RejectedError:
        return None


def signed_seal(destination: Destination, version: str, signer: Signer) -> Seal | None:
    with destination.open(version) as copy:
        found = attested(copy, signer) if copy.listing else None
    is_it = found and (found.seal.name, found.seal.version) == (destination.name, version)
    return found.seal if found and is_it else None


def trusted_seal(destination: Destination, version: str, signer: Signer) -> Seal | None:
    """Return the seal of a copy that the signer has signed, or vouches for."""
    from soupctl_reconcilers.releases.verification.vouchers import Voucher, read_voucher

    if seal := signed_seal(destination, version, signer):
        return seal
    voucher, _ = read_voucher(destination, version, [signer]) or (None, None)
    seal = signed_seal(destination, version, voucher.signer) if voucher else None
    return seal if seal and Voucher.of(seal) == voucher else None


def listed_weights(copy: Copy) -> dict[str, str]:
    """Return the weight files that its signature lists, unchecked, or none if it is unreadable."""
    from soupctl_reconcilers.releases.verification.statements import RejectedError, read

    try:
        listed = layout.files_in(layout.claimed(read(copy, layout.SIGNATURE)))
        return {name: digest for name, digest in listed.items() if holds_weights(name)}
    except (RejectedError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return {}


def drift(detail: str) -> Finding:
    return Finding(State.DRIFTED, detail, _REPAIR, repairable=True)
