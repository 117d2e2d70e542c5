"""The store's copy of a run's newest checkpoint, at `checkpoints/RUN/`."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from soupctl_reconcilers.store.cache import CHECKPOINT_INPUTS
from soupctl_reconcilers.store.store import Store

SWITCH = "SOUPCTL_MIRROR_CHECKPOINTS"
"""The variable that is 1 on a machine whose disk will not outlast the run."""
_PREFIX = "checkpoints"


@dataclass(frozen=True)
class Mirror:
    """It vouches for nothing: a checkpoint holds its own digests."""

    store: Store
    run: str

    def keep(self, checkpoint: Path) -> None:
        """Earlier ones go only once this one is whole."""
        files = [
            checkpoint.parent / CHECKPOINT_INPUTS,
            *filter(Path.is_file, checkpoint.rglob("*")),
        ]
        names = {path.relative_to(checkpoint.parent).as_posix(): path for path in files}
        for name, path in names.items():
            self.store.backend.upload(self._key(name), path)
        for name in self._names() - names.keys():
            self.store.backend.delete(self._key(name))

    def restore(self, folder: Path) -> None:
        for name in (each for each in self._names() if ".." not in each.split("/")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            self.store.backend.download(self._key(name), folder / name)

    def inputs(self) -> bytes | None:
        return self.store.backend.read(self._key(CHECKPOINT_INPUTS))

    def delete(self) -> None:
        for name in self._names():
            self.store.backend.delete(self._key(name))

    def _key(self, name: str) -> str:
        return f"{_PREFIX}/{self.run}/{name}"

    def _names(self) -> set[str]:
        listed = self.store.backend.list(f"{_PREFIX}/{self.run}")
        return {item.key.removeprefix(self._key("")) for item in listed}


def mirrored(store: Store) -> dict[str, float]:
    """The runs that have a checkpoint in the store, and when each was last written."""
    listed = sorted(store.backend.list(_PREFIX), key=lambda item: item.modified)
    return {PurePosixPath(item.key).parts[1]: item.modified for item in listed}
