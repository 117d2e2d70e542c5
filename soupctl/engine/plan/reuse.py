"""Finds an existing build for an identity, so that nothing is trained twice."""

from collections.abc import Iterator

from soupctl.engine.state.integrity import blobs_of
from soupctl.engine.state.lockfile import BuildRef, Entry, new_entry
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.store.builds import BUILDS, RELEASED, read_build
from soupctl_reconcilers.store.store import BlobError, Condition, Store


def find_build(
    address: str,
    spec: ResourceSpec,
    identity: str,
    locked: Entry | None,
    store: Store,
    *,
    clean_only: bool,
) -> Entry | None:
    """Prefers the locked build, then one that was released, then the earliest.

    Released builds come before earlier ones so that a rollback finds the very bytes that its
    version was sealed from, even on hardware where two builds differ.
    """
    for record in _candidates(identity, locked, store):
        try:
            build = read_build(store, record)
        except BlobError:
            continue
        reference = BuildRef(store=store.id or "", record=record)
        entry = new_entry(spec, identity, build.inputs, build.outputs, reference)
        allowed = record not in store.purged and (build.provenance.origin.clean or not clean_only)
        conditions = (store.condition(digest)[0] for digest in blobs_of(address, entry).values())
        if build.identity == identity and allowed and set(conditions) == {Condition.INTACT}:
            return entry
    return None


def _candidates(identity: str, locked: Entry | None, store: Store) -> Iterator[str]:
    if locked and locked.build.record:
        yield locked.build.record
    yield from store.listed(RELEASED, identity)
    yield from store.listed(BUILDS, identity)
