"""`gc`: the only thing that deletes bytes, and it never deletes a release's."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from soupctl.engine.config.workspace import Workspace, find_root
from soupctl.engine.state import lockfile
from soupctl.engine.state.hold import hold
from soupctl.operations.load import load
from soupctl.operations.purge import derived_from
from soupctl_crds.identity import hex_of
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.disk.files import remove, sweep
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.outputs import Score
from soupctl_reconcilers.store.builds import ANSWERS, SCORES, SIGNATURES
from soupctl_reconcilers.store.cache import CHECKPOINT_INPUTS
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.mirror import Mirror, mirrored
from soupctl_reconcilers.store.store import LOCKS, BlobError, digests_in

_CACHED = ("blobs", "checkouts", "checkpoints", "scratch", "set-aside")


@dataclass(frozen=True)
class Garbage:
    blobs: dict[str, int]
    """The size of each."""
    cached: list[str]
    """Paths in this machine's cache."""
    checkpoints: list[str]
    """The runs whose workers left one in the store."""
    affected_releases: list[str] = field(default_factory=list)
    purged: list[str] = field(default_factory=list)


def collect(
    directory: Path,
    *,
    keep_days: float,
    purge: str | None,
    approve: Callable[[Garbage], bool],
    timeout: float,
) -> tuple[Garbage, bool]:
    """The garbage, and whether it was deleted."""
    with hold(find_root(directory), timeout):
        workspace = load(directory)
        lockfile.Lock.read(workspace.root)
        workspace.store.reach()
        inventory, cutoff = Inventory(workspace.store), time.time() - keep_days * 86_400
        garbage = (
            _derived(workspace, inventory, purge)
            if purge
            else _unused(workspace, inventory, cutoff)
        )
        is_empty = not (garbage.blobs or garbage.cached or garbage.checkpoints or garbage.purged)
        if is_empty:
            _tidy(workspace)
        if is_empty or not approve(garbage):
            return garbage, False
        for digest in garbage.purged:
            workspace.store.name(f"purged/{hex_of(digest)}", digest)
        if purge:
            inventory.delete(set(garbage.blobs))
        else:
            garbage = _delete_if_still_unused(workspace, garbage, cutoff)
        for path in garbage.cached:
            remove(workspace.cache.folder / path)
        for run in garbage.checkpoints:
            Mirror(workspace.store, run).delete()
        _tidy(workspace)
        return garbage, True


def _delete_if_still_unused(workspace: Workspace, garbage: Garbage, cutoff: float) -> Garbage:
    """Look again, since other runs have gone on. They wait now, and only for these deletions."""
    with workspace.store.collecting():
        inventory = Inventory(workspace.store)
        unused = _unused(workspace, inventory, cutoff).blobs.keys() & garbage.blobs.keys()
        inventory.delete(unused)
    backend = workspace.store.backend
    for key in [noted.key for noted in backend.list(LOCKS) if noted.modified <= cutoff]:
        backend.delete(key)
    return replace(garbage, blobs={digest: garbage.blobs[digest] for digest in sorted(unused)})


def _tidy(workspace: Workspace) -> None:
    """Delete what runs leave behind, and nothing refers to."""
    backend = workspace.store.backend
    for key in [each.key for each in backend.list("leases")]:
        if not backend.is_leased(key):
            with backend.lease(key, Progress()):
                backend.delete(key)
    specs = {address: manifest.spec for address, manifest in workspace.manifests.valid.items()}
    for address, spec in specs.items():
        for place in spec.publish if isinstance(spec, ReleaseSpec) else ():
            sweep(workspace.root / place / address.name)
    for folder in (
        workspace.root,
        workspace.cache.folder / "scratch",
        *filter(None, [backend.local("tmp")]),
    ):
        sweep(folder)
    if (top := backend.local("")) and not any(backend.list("leases")):
        for parent, _, files in os.walk(top, topdown=False):
            with suppress(OSError):
                if not files and Path(parent).parent != top:
                    Path(parent).rmdir()


def _unused(workspace: Workspace, inventory: Inventory, cutoff: float) -> Garbage:
    checkout, lock = workspace.checkout, workspace.root / lockfile.NAME
    locks = [checkout.file_at(commit, lockfile.NAME) or b"" for commit in checkout.tips()]
    roots = digests_in(b"".join([*locks, lock.read_bytes() if lock.exists() else b""]))
    roots.update(inventory.releases.values())
    roots.update(digest for digest, blob in inventory.blobs.items() if blob.modified > cutoff)
    for noted in (backend := workspace.store.backend).list(LOCKS):
        roots |= digests_in(backend.read(noted.key) or b"") if noted.modified > cutoff else set()
    roots.update(
        member.digest for member in inventory.memberships if member.key in inventory.leased
    )
    live = inventory.reachable(roots)
    live.update(digest for digest, score in _scores(inventory).items() if score.evidence in live)
    live.update(m.digest for m in inventory.memberships if m.list == ANSWERS and m.key in live)
    live.update(m.digest for m in inventory.memberships if m.list == SIGNATURES and m.key in live)
    cached = [
        path
        for path in _cached(workspace)
        if (workspace.cache.folder / path).lstat().st_mtime <= cutoff and _key(path) not in live
    ]
    sizes = {digest: blob.size for digest, blob in inventory.blobs.items() if digest not in live}
    runs = mirrored(workspace.store)
    stale = [run for run, written in runs.items() if written <= cutoff and _key(run) not in live]
    return Garbage(sizes, cached, stale)


def _derived(workspace: Workspace, inventory: Inventory, snapshot: str) -> Garbage:
    locked = lockfile.Lock.read(workspace.root).entries
    found = derived_from(snapshot, inventory, _scores(inventory), locked)
    sizes = {d: inventory.blobs[d].size for d in found.blobs & inventory.blobs.keys()}

    def is_tainted(inputs: bytes | None) -> bool:
        return inputs is None or bool(digests_in(inputs) & found.digests)

    def inputs_of(path: str) -> bytes | None:
        file = workspace.cache.folder / path / CHECKPOINT_INPUTS
        return file.read_bytes() if file.is_file() else None

    store = workspace.store
    cached = [path for path in _cached(workspace) if is_tainted(inputs_of(path))]
    runs = [run for run in mirrored(store) if is_tainted(Mirror(store, run).inputs())]
    return Garbage(sizes, cached, runs, found.releases, sorted(found.blobs - found.media))


def _scores(inventory: Inventory) -> dict[str, Score]:
    scores = {}
    for digest in inventory.members[SCORES]:
        with suppress(BlobError):
            scores[digest] = Score.model_validate_json(inventory.store.read(digest))
    return scores


def _cached(workspace: Workspace) -> list[str]:
    folder = workspace.cache.folder
    return sorted(f"{kind}/{path.name}" for kind in _CACHED for path in (folder / kind).glob("*"))


def _key(path: str) -> str:
    return "sha256:" + path.rpartition("/")[2]
