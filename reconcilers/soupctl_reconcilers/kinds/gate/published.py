"""The version in force where the lock has none, as the destinations and the store tell it."""

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import ReleaseSpec, is_version
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, Seal
from soupctl_reconcilers.releases import copies, layout
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Versions


def in_force(
    name: str, spec: ReleaseSpec, channel: str | None, context: Context, *, to_sign: bool
) -> Seal | None:
    """Return the release's current version, or the one that the channel holds.

    A destination knows of a rollback, and the store does not. But a worker elsewhere reaches only
    the store, and must come to the same answer as the run that sent it.
    """
    versions = Versions(context.store)
    stored = _in_the_store(name, channel, versions)
    if context.purpose is Purpose.OFFLINE or context.site is Site.WORKER:
        return stored
    if stored and (channel or context.site is Site.CLIENT):
        return stored
    for place in open_destinations(spec.publish, name, context.root):
        try:
            version = _pointed_at(place, channel)
        except SoupError:
            if to_sign and not stored and context.purpose is Purpose.APPLY:
                raise  # It may hold a baseline.
            continue
        seal = version and (versions.stored(name, version) or _fetch(place, version, spec, context))
        if seal and not versions.is_erased(seal):
            return seal
    return stored


def _in_the_store(name: str, channel: str | None, versions: Versions) -> Seal | None:
    if channel is None:
        return next(filter(versions.unless_withdrawn, versions.newest_first(name)), None)
    head = versions.journal(Address.of("channel", channel, name)).head
    version = head.pointer.version if head else None
    return versions.unless_withdrawn(versions.stored(name, version)) if version else None


def _pointed_at(place: Destination, channel: str | None) -> str | None:
    if channel is None:
        version = place.current()
    else:
        pointer = place.statement(layout.CHANNELS, channel)
        try:
            version = layout.claimed(pointer)["predicate"].get("version") if pointer else None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            label = place.statement_label(layout.CHANNELS, channel)
            raise SoupError(f"{label} is no channel's pointer", "remove it") from None
    return version if isinstance(version, str) and is_version(version) else None


def _fetch(place: Destination, version: str, spec: ReleaseSpec, context: Context) -> Seal:
    """Verify the version, and keep in the cache what it takes to score it."""
    about = f"{place.label(version)} is to be compared with"
    if context.site is Site.CLIENT:
        remedy = "copy the store that it was built into with `soupctl store copy`"
        raise SoupError(f"{about}, and no worker can reach it", remedy)
    with place.open(version) as copy:
        if not (found := copies.attested(copy, signers.read(spec.sign, context.root))):
            remedy = "restore soupctl.lock from git, or publish somewhere else"
            raise SoupError(f"{about}, and does not verify against this Release's signer", remedy)
        for name in found.seal.files.keys() & {CONFIG, WEIGHTS, layout.PROVENANCE}:
            if path := copy.path(name):
                context.cache.put(path.read_bytes())
    return found.seal
