"""One release's part of a Server's `dir`.

NAME/DIGEST/                   a version's files, under the digest of its signature
NAME/DIGEST.SETUP.json         what it answered when it was first loaded
_gated/DIGEST.SETUP/CHECKS     why it failed the Server's gates; empty if it passed
_withdrawn/WEIGHTS             that they are withdrawn, for a checkout that does not know
_bases/                        the bases' GGUF files, and how each answers with no adapter
_locks/NAME                    held while the release is deployed
"""

import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soupctl_crds.identity import digest_json, hex_of, short
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.disk.files import remove, write_atomically
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.outputs import GateOutputs, ModelOutputs, Seal, Withdrawal
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.copy import Copy, differences
from soupctl_reconcilers.releases.destinations.destination import claim
from soupctl_reconcilers.releases.destinations.folder import list_folder
from soupctl_reconcilers.releases.layout import SIGNATURE
from soupctl_reconcilers.store.builds import Build
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.folder import FolderBackend

_HIDDEN = ".hidden"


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
        setup = short(digest_json([self.spec.type, self.spec.base_setting]))
        return self.folder(seal).with_suffix(f".{setup}.json")

    def verdicts(self, seal: Seal) -> Path:
        """Return a folder that outlasts the version's own, made when it is first to be gated."""
        return self.path.parent / "_gated" / self.record(seal).stem

    @property
    def bases(self) -> Path:
        return self.path.parent / "_bases"

    def base_file(self, seal: Seal) -> Path:
        """Return where soupctl writes its base."""
        return self.bases / f"{hex_of(self.base(seal).digest)}.{self.spec.writes_bases_as}.gguf"

    def mounted_base(self, seal: Seal) -> str:
        if self.spec.base:
            return self.root.joinpath(self.spec.base).absolute().as_posix()
        return f"{posixpath.dirname(self._mount)}/{self.bases.name}/{self.base_file(seal).name}"

    def serving(self, seal: Seal) -> dict[str, Any]:
        """Return its `serving.json`, or nothing if its files are not here."""
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder(seal) / layout.SERVING).read_bytes()))
        return {}

    def gates(self, seal: Seal) -> list[GateOutputs]:
        attested = layout.claimed((self.folder(seal) / layout.GATES).read_bytes())["predicate"]
        return list(map(GateOutputs.model_validate, attested["gates"]))

    def base(self, seal: Seal) -> ModelOutputs:
        attested = layout.claimed((self.folder(seal) / layout.PROVENANCE).read_bytes())
        return Build.model_validate_json(layout.carried_record(attested["predicate"])).base

    @contextmanager
    def alone(self, progress: Progress) -> Iterator[None]:
        """Keep every other run from this release's files and names."""
        with FolderBackend(self.path.parent).lease(f"_locks/{self.name}", progress):
            for left in self.path.glob(f"*{_HIDDEN}"):  # By a run that was killed.
                remove(left.with_suffix(""))
                left.rename(left.with_suffix(""))
            yield

    @contextmanager
    def hiding(self, mounted: str | None) -> Iterator[None]:
        """Keep a server from reading the folder that it has by this name."""
        folder = self.path / posixpath.basename(posixpath.normpath(mounted or ""))
        if not (self.has(mounted) and folder.is_dir()):
            yield
            return
        hidden = folder.rename(folder.with_suffix(_HIDDEN))
        try:
            yield
        finally:
            hidden.rename(folder)

    def note_withdrawn(self, withdrawals: Iterable[Withdrawal]) -> None:
        for each in withdrawals:
            if each.weights and not (file := self._notice(each.weights)).exists():
                write_atomically(file, each.explain(each.name, each.version).encode())

    def why_withdrawn(self, seal: Seal) -> str | None:
        file = self._notice(seal.weights)
        return file.read_text("utf-8", "replace") if file.exists() else None

    def _notice(self, weights: str) -> Path:
        return self.path.parent / "_withdrawn" / hex_of(weights)

    def mounted(self, seal: Seal) -> str:
        """Return the folder as the servers name it."""
        return f"{self._mount}/{self.folder(seal).name}"

    def has(self, mounted: str | None) -> bool:
        """Return whether a server's path for an adapter is one of ours."""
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
