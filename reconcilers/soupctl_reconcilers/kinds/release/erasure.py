"""Finds what else holds a version's weights, or was made from them, and deletes the copies."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from soupctl_reconcilers.disk.files import remove
from soupctl_reconcilers.outputs import WEIGHTS, Seal, Withdrawal
from soupctl_reconcilers.outputs.release import holds_weights
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import BUILDS, Build, read_build
from soupctl_reconcilers.store.cache import CHECKPOINT_INPUTS, Cache
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.mirror import Mirror, mirrored
from soupctl_reconcilers.store.store import BlobError, Store


def relatives(notice: Withdrawal, store: Store) -> tuple[list[Seal], list[Seal]]:
    """The other versions that have the same weights, and those that were built on them."""
    siblings, descendants, versions = [], [], Versions(store)
    for other in versions:
        if other.weights == notice.weights:
            if (other.name, other.version) != (notice.name, notice.version):
                siblings.append(other)
        elif (build := versions.build_of(other)) and any(
            each.parsed.artifacts().get(WEIGHTS) == notice.weights for each in build.lineage()
        ):
            descendants.append(other)
    return siblings, descendants


def merged_into(weights: str, store: Store) -> Iterator[str]:
    """Yield the weight files of each whole model that they were merged into, sealed or not."""
    for record in Inventory(store).members[BUILDS]:
        with suppress(BlobError):
            build = read_build(store, record)
            source = build.provenance.materials.get("adapter")
            if source and source.parsed.artifacts().get(WEIGHTS) == weights:
                files, base = build.parsed.artifacts(), set(build.base.files.values())
                if WEIGHTS not in files:
                    yield from (d for n, d in files.items() if holds_weights(n) and d not in base)


def cached_copies(blobs: Collection[str], cache: Cache) -> list[Path]:
    folders = (cache.folder / kind for kind in ("checkouts", "set-aside", "scratch"))
    named = (file for folder in folders for file in folder.rglob("*") if holds_weights(file.name))
    files = [*map(cache.blob, blobs), *named]
    return [file for file in files if cache.digest_if_file(file) in blobs]


def erase_stored(blobs: Collection[str], build: Build | None, store: Store) -> None:
    """Erase weights from the store and the cache, with the checkpoints of the run behind them."""
    for blob in blobs:
        store.erase(blob)
    for file in cached_copies(blobs, store.cache):
        file.unlink(missing_ok=True)
    if build:
        store.erase(build.identity)
        for inputs in store.cache.folder.glob(f"checkpoints/*/{CHECKPOINT_INPUTS}"):
            if build.identity in inputs.read_text():
                remove(inputs.parent)
        for mirror in (Mirror(store, run) for run in mirrored(store)):
            if build.identity.encode() in (mirror.inputs() or b""):
                mirror.delete()
