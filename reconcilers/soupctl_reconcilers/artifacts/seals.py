"""The store's register of versions, which gives each its one meaning."""

from collections.abc import Iterable

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.outputs import ChannelOutputs, Outputs, ReleaseOutputs, Seal
from soupctl_reconcilers.store.store import BlobError, Store


def sealed(store: Store, name: str, version: str) -> Seal | None:
    digest = store.named(f"releases/{name}/{version}")
    try:
        return Seal.model_validate_json(store.read(digest)) if digest else None
    except BlobError:
        return None


def sealed_versions(store: Store, name: str) -> list[str]:
    return [entry.rpartition("/")[2] for entry in store.names(f"releases/{name}")]


def register(store: Store, seal: Seal) -> Seal:
    """If another machine sealed this version first, its seal is the one that counts."""
    digest = store.put(seal.encoded())
    store.name(f"releases/{seal.name}/{seal.version}", digest)
    first = sealed(store, seal.name, seal.version)
    if first is None or first.adapter != seal.adapter:
        message = f"version {seal.version} was already released with other content"
        raise SoupError(message, "raise `version`", field=("spec", "version"))
    return first


def find(store: Store, name: str, version: str, recorded: Iterable[Outputs | None]) -> Seal | None:
    """The store's seal. Machines that share no store go by what the lock has `recorded`."""
    seals = (each.seal for each in recorded if isinstance(each, ReleaseOutputs | ChannelOutputs))
    locked = (seal for seal in seals if seal and (seal.name, seal.version) == (name, version))
    return sealed(store, name, version) or next(locked, None)
