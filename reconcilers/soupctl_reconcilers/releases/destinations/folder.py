"""Releases in a folder: `NAME/VERSION/` for each, and `NAME/current` naming the one in force."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import is_version
from soupctl_reconcilers.disk.files import settle, staging, sweep, write_atomically
from soupctl_reconcilers.releases.destinations.copy import Listing
from soupctl_reconcilers.releases.destinations.destination import (
    Destination,
    Reference,
    Upload,
    read_current,
    statement_file,
)
from soupctl_reconcilers.releases.layout import CURRENT, SIGNATURE


def list_folder(folder: Path) -> Listing:
    if not folder.is_dir():
        return {".": None} if os.path.lexists(folder) else {}
    listing: dict[str, Path | None] = {}
    for parent, folders, names in os.walk(folder, onerror=_raise):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink() or not path.is_dir():
                regular = path.is_file() and not path.is_symlink()
                listing[path.relative_to(folder).as_posix()] = path if regular else None
    return listing


class FolderDestination(Destination):
    shared = False

    @classmethod
    def at(cls, location: str) -> Self:
        folder = Path(location)
        if folder.name in ("", ".."):
            folder = folder.resolve()
        return cls(str(folder.parent), folder.name)

    @classmethod
    def look_up(cls, location: str) -> Reference:
        folder = Path(location)
        if not folder.is_dir():
            remedy = "name a release, such as dist/router/1.0.0"
            raise SoupError(f"there is no folder {location}", remedy)
        current = None if (folder / SIGNATURE).exists() else _current(folder)
        if current and is_version(current):
            folder /= current
        place = Path(os.path.abspath(folder))  # noqa: PTH100 - a link keeps the name it is filed by.
        home, listing = cls.at(str(place.parent)), list_folder(folder)
        if home.is_in_use():
            return Reference(str(folder), listing, home.name, place.name, home)
        return Reference(str(folder), listing, home=home)

    @property
    def path(self) -> Path:
        return self.root / self.url / self.name

    def location(self, version: str) -> str:
        return str(self.path / version)

    def listing(self, version: str) -> Listing:
        return list_folder(self.path / version)

    def current(self) -> str | None:
        return _current(self.path)

    def prepare(self) -> None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            message = f"cannot publish to {self.url}: {nearest} is not a writable folder"
            raise SoupError(message, "name another")
        sweep(self.path)

    def put(self, upload: Upload) -> None:
        """A damaged copy is set aside in the cache, since it may hold a file that someone added."""
        seal, target = upload.seal, self.path / upload.seal.version
        with staging(self.path) as staged:
            for name in seal.files:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(upload.folder / name, staged / name)
            if os.path.lexists(target) and (upload.mend or not (target / SIGNATURE).exists()):
                aside = upload.aside / f"{self.name}-{seal.version}{staged.name}"
                aside.parent.mkdir(exist_ok=True)
                shutil.move(target, aside)
            try:
                settle(staged, target)
            except OSError:
                if not (target / SIGNATURE).exists():
                    raise
                if self.open(seal.version).digests(seal.files) != seal.files:
                    raise self.refusal(seal.version) from None

    def put_statement(self, group: str, name: str, bundle: bytes) -> None:
        sweep(self.path / group)
        write_atomically(self.path / group / statement_file(name), bundle)

    def promote(self, version: str) -> None:
        write_atomically(self.path / CURRENT, f"{version}\n".encode())

    def clear_current(self, withdrawn: str) -> None:
        (self.path / CURRENT).unlink(missing_ok=True)

    def erase(self, version: str, weights: Mapping[str, str], *, is_shared: bool) -> str | None:
        for name in weights.keys() & self.listing(version).keys():
            (self.path / version / name).unlink()
        return None


def _current(folder: Path) -> str | None:
    if not (folder / CURRENT).is_file():
        return None
    with (folder / CURRENT).open("rb") as file:
        return read_current(file.read(1 << 10))


def _raise(error: OSError) -> None:
    raise error
