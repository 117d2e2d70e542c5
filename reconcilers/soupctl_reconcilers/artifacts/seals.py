"""The store's register of versions, which gives each its one meaning."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json, hex_of
from soupctl_reconcilers.artifacts import layout
from soupctl_reconcilers.outputs import ChannelOutputs, Outputs, ReleaseOutputs, Seal
from soupctl_reconcilers.store.builds import Build
from soupctl_reconcilers.store.store import BlobError, Store


def sealed(store: Store, name: str, version: str) -> Seal | None:
    digest = store.named(f"releases/{name}/{version}")
    try:
        return Seal.model_validate_json(store.read(digest)) if digest else None
    except BlobError:
        return None


def sealed_versions(store: Store, name: str) -> list[str]:
    return [entry.rpartition("/")[2] for entry in store.names(f"releases/{name}")]


def newest_first(store: Store, name: str) -> Iterator[Seal]:
    """Yield a release's seals in the order in which this store came by them."""
    names = sorted(store.backend.list(f"names/releases/{name}"), key=lambda n: (n.modified, n.key))
    return filter(None, (sealed(store, name, n.key.rpartition("/")[2]) for n in reversed(names)))


def register(store: Store, seal: Seal) -> Seal:
    """If another machine sealed this version first, its seal is the one that counts."""
    digest = store.put(seal.encoded())
    store.name(f"releases/{seal.name}/{seal.version}", digest)
    first = sealed(store, seal.name, seal.version)
    if first is None or first.adapter != seal.adapter:
        message = f"version {seal.version} was already released with other content"
        raise SoupError(message, "raise `version`", field=("spec", "version"))
    return first


def note_destination(store: Store, seal: Seal, url: str) -> None:
    """So that a withdrawal can tell of a copy long after its destination has left `publish`."""
    store.name(f"copies/{seal.name}/{seal.version}/{hex_of(digest_json(url))}", url)


def destinations(store: Store, name: str, version: str) -> Iterator[str]:
    return filter(None, map(store.named, store.names(f"copies/{name}/{version}")))


def find(store: Store, name: str, version: str, recorded: Iterable[Outputs | None]) -> Seal | None:
    """The store's seal. Machines that share no store go by what the lock has `recorded`."""
    seals = (each.seal for each in recorded if isinstance(each, ReleaseOutputs | ChannelOutputs))
    locked = (seal for seal in seals if seal and (seal.name, seal.version) == (name, version))
    return sealed(store, name, version) or next(locked, None)


def every(store: Store) -> Iterator[Seal]:
    named = (name.split("/")[1:] for name in store.names("releases"))
    return filter(None, (sealed(store, name, version) for name, version in named))


def build_of(store: Store, seal: Seal) -> Build | None:
    """From the provenance that it attests, which outlives a purge of the store's own record."""
    try:
        statement = layout.claimed(store.read(seal.files[layout.PROVENANCE]))
    except BlobError:
        return None
    return Build.model_validate_json(carried_record(statement["predicate"]))


def carried_record(provenance: dict[str, Any]) -> bytes:
    byproducts = provenance["runDetails"]["byproducts"]
    [carried] = (each for each in byproducts if each["name"] == layout.BUILD_RECORD)
    return base64.b64decode(carried["content"])
