"""One release's part of a Server's `dir`.

NAME/DIGEST/             a version's files, under the digest of its signature
NAME/DIGEST.SETUP.json   what it answered when it was first loaded
"""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from soupctl_crds.identity import digest_json, hex_of, short
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.disk.files import remove
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.releases.destinations.copy import Copy, differences
from soupctl_reconcilers.releases.destinations.destination import claim
from soupctl_reconcilers.releases.destinations.folder import list_folder
from soupctl_reconcilers.releases.layout import SIGNATURE
from soupctl_reconcilers.store.cache import Cache


@dataclass(frozen=True)
class Directory:
    spec: ServerSpec
    name: str
    root: Path

    @property
    def path(self) -> Path:
        return (self.root / self.spec.dir).resolve() / self.name

    def folder(self, seal: Seal) -> Path:
        return self.path / hex_of(seal.files[SIGNATURE])

    def record(self, seal: Seal) -> Path:
        setup = short(digest_json([self.spec.type, self.spec.base]))
        return self.folder(seal).with_suffix(f".{setup}.json")

    def mounted(self, seal: Seal) -> str:
        """The folder, as the servers name it."""
        return f"{self._mount}/{self.folder(seal).name}"

    def has(self, mounted: str | None) -> bool:
        """Whether a server's path for an adapter is one of ours."""
        return bool(mounted and posixpath.normpath(mounted).startswith(f"{self._mount}/"))

    def faults(self, seal: Seal, cache: Cache, *, reread: bool) -> list[str]:
        folder = self.folder(seal)
        if not (listing := list_folder(folder)):
            return [f"{self.spec.dir} lacks the files of {seal.version}"]
        found = Copy(listing).digests(seal.files, cache, reread=reread)
        return [f"in {self.spec.dir}, {fault}" for fault in differences(seal.files, found)]

    def versions(self) -> dict[Path, str]:
        folders = (each for each in self.path.glob("[0-9a-f]" * 64) if each.is_dir())
        return {folder: claim(list_folder(folder))[1] or "" for folder in folders}

    def discard(self, folder: Path) -> None:
        for each in self.path.glob(f"{folder.name}*"):
            remove(each)

    @property
    def _mount(self) -> str:
        top = self.spec.mount_path or self.path.parent.as_posix()
        return posixpath.normpath(f"{top}/{self.name}")
