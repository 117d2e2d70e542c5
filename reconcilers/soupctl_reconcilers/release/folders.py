"""Releases in a folder: `NAME/VERSION/` for each, and `NAME/current` naming the one in force."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from soupctl_crds.identity import short
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.release.layout import CURRENT
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.files import settle, staging, write_atomically
from soupctl_reconcilers.store.store import Store

NOT_A_FILE = "a link or a special file"


def list_files(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """The regular files by name, and the names of everything else but folders."""
    files, others = {}, []
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *names)):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                others.append(name)
            elif path.is_file():
                files[name] = path
    return files, others


def differences(expected: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(expected.keys() | found.keys()):
        if found.get(name) == NOT_A_FILE:
            yield f"{name} is {NOT_A_FILE}, and a release holds regular files only"
        elif name not in found:
            yield f"{name} is missing: expected {short(expected[name])}"
        elif name not in expected:
            yield f"{name} was added"
        elif found[name] != expected[name]:
            yield f"{name} is altered: expected {short(expected[name])}, found {short(found[name])}"


def read_current(shelf: Path) -> str | None:
    pointer = shelf / CURRENT
    return (
        pointer.read_bytes()[:256].decode(errors="replace").strip() if pointer.is_file() else None
    )


@dataclass(frozen=True)
class Shelf:
    """All versions of one release at one destination."""

    root: Path
    destination: str
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.destination / self.name

    def label(self, entry: str) -> str:
        return f"{self.destination}/{self.name}/{entry}"

    def has(self, version: str) -> bool:
        return os.path.lexists(self.path / version)

    def current(self) -> str | None:
        return read_current(self.path)

    def faults(self, seal: Seal, cache: Cache, *, reread: bool = False) -> list[str]:
        files, others = list_files(self.path / seal.version)
        digests = cache.digests(files.values(), reread=reread)
        found = {name: digests[path] for name, path in files.items()} | dict.fromkeys(
            others, NOT_A_FILE
        )
        return [self.label(f"{seal.version}/{fault}") for fault in differences(seal.files, found)]

    def put(self, seal: Seal, store: Store) -> None:
        """A damaged copy is set aside in the cache, since it may hold a file that someone added."""
        target = self.path / seal.version
        with staging(self.path) as staged:
            store.export(seal.files, staged)
            if self.has(seal.version):
                aside = store.cache.folder / "set-aside"
                aside.mkdir(exist_ok=True)
                shutil.move(target, aside / f"{self.name}-{seal.version}{staged.name}")
            settle(staged, target)

    def promote(self, version: str) -> None:
        if self.current() != version:
            write_atomically(self.path / CURRENT, f"{version}\n".encode())
