"""The checkpoints of one training run. Each counts only while it matches its own digests."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

_DIGESTS = "digests.json"


class Checkpoints:
    def __init__(self, folder: Path, on_save: Callable[[Path], None] | None = None) -> None:
        self.folder = folder
        self._on_save = on_save

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    def newest(self, before: float = math.inf) -> int | None:
        return next((s for s in self._steps() if s < before and self._is_whole(s)), None)

    def save(self, step: int, files: Mapping[str, bytes]) -> None:
        """Keeps the newest whole checkpoint beside this one, and no other."""
        keep = self.newest()
        for other in self._steps():
            if other != keep:
                shutil.rmtree(self.path(other))
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        write_files(self.path(step), {**files, _DIGESTS: json.dumps(digests).encode()})
        if self._on_save:
            self._on_save(self.path(step))

    def _steps(self) -> list[int]:
        names = (path.name.removeprefix("step-") for path in self.folder.glob("step-*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def _is_whole(self, step: int) -> bool:
        try:
            digests = json.loads((self.path(step) / _DIGESTS).read_bytes())
            return all(_digest(self.path(step) / name) == digests[name] for name in digests)
        except (FileNotFoundError, ValueError):
            return False


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with (folder / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
