"""A dataset's images and clips in the store: a blob for each, and one that lists them."""

from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.store.store import Store, digests_in

MEDIA = "media"
"""The store's list of a snapshot's index. Being listed, that keeps all that it names."""


def listed(data: DatasetOutputs, store: Store) -> list[str]:
    return sorted(digests_in(store.read(data.media.index))) if data.media else []


def put_rows(data: DatasetOutputs, store: Store) -> None:
    """Store a snapshot from the cache, and before it all that it refers to."""
    for digest in listed(data, store):
        store.put_file(store.path(digest))
    if data.media:
        store.append(MEDIA, data.digest, store.put(store.read(data.media.index)))
    store.put_file(store.path(data.digest, reread=True))
