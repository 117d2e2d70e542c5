"""The version in force where the lock has none, as the destinations and the store tell it."""

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import ReleaseSpec, is_version
from soupctl_reconcilers.artifacts import copies, layout, seals
from soupctl_reconcilers.artifacts.channels.journal import Journal
from soupctl_reconcilers.artifacts.destinations.destination import Destination
from soupctl_reconcilers.artifacts.destinations.schemes import open_destinations
from soupctl_reconcilers.artifacts.signing import signers
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, Seal
from soupctl_reconcilers.store.store import Store


def in_force(
    name: str, spec: ReleaseSpec, channel: str | None, context: Context, *, to_sign: bool
) -> Seal | None:
    """Return the release's current version, or the one that the channel holds.

    A destination knows of a rollback, and the store does not. But a worker elsewhere reaches only
    the store, and must come to the same answer as the run that sent it.
    """
    store = context.store
    stored = _in_the_store(name, channel, store)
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
        seal = version and (
            seals.sealed(store, name, version) or _fetch(place, version, spec, context)
        )
        if seal and seal.weights not in store.erased:
            return seal
    return stored


def is_withdrawn(seal: Seal, store: Store) -> bool:
    return any(mark.covers(seal.name, seal.version, seal.weights) for mark in store.withdrawn)


def _in_the_store(name: str, channel: str | None, store: Store) -> Seal | None:
    if channel is None:
        found = seals.newest_first(store, name)
    else:
        head = Journal(store, Address.of("channel", channel, name)).head
        version = head.pointer.version if head else None
        found = filter(None, [seals.sealed(store, name, version) if version else None])
    return next((seal for seal in found if not is_withdrawn(seal, store)), None)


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
