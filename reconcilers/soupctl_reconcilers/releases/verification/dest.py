"""`--dest`: the consumer's folder, and beside it the highest sequence that it was filled from."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.disk.files import (
    exchange,
    hash_file,
    settle,
    staging,
    sweep,
    write_atomically,
)
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.releases.destinations.copy import Copy
from soupctl_reconcilers.releases.destinations.folder import list_folder
from soupctl_reconcilers.releases.verification.statements import RejectedError


@dataclass(frozen=True)
class Dest:
    path: Path
    update: bool = False
    """It may replace another version."""

    def __post_init__(self) -> None:
        for folder in self.path.resolve().parents:
            if (folder / layout.SIGNATURE).is_file() and (folder / layout.PROVENANCE).is_file():
                message = f"{self.path} is inside the release in {folder}"
                raise SoupError(message, "name a folder outside it")

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the folder, so that of two pulls at once the older pointer cannot end last."""
        from filelock import FileLock

        if os.path.ismount(self.path):
            raise self._mount_point()
        self._beside.mkdir(parents=True, exist_ok=True)
        with FileLock(self._beside / "lock"):
            sweep(self._beside)
            yield

    def advance(self, pointer: Pointer) -> None:
        """A rejection's words follow the pointer's label."""
        file = self._beside / f"{pointer.name}.{pointer.channel}.sequence"
        text = file.read_text(errors="replace").strip() if file.exists() else "0"
        if not (text.isdecimal() and len(text) < 20):
            raise SoupError(f"{file} holds no sequence", "remove it, to trust the next pointer")
        if pointer.sequence < int(text):
            seen = f"{self.path} has seen sequence {text}"
            raise RejectedError(
                f"is an older pointer: it has sequence {pointer.sequence}, and {seen}"
            )
        if pointer.sequence > int(text):
            write_atomically(file, f"{pointer.sequence}\n".encode())

    def keep(self, copy: Copy, seal: Seal) -> None:
        """Without `update`, a folder that exists is filled, since it may be a mount point."""
        path = self.path.resolve()
        sweep(path)
        found = Copy(list_folder(path)).digests(seal.files)
        if found == seal.files:
            return
        if not (found.items() <= seal.files.items() or (self.update and layout.SIGNATURE in found)):
            replace = ", or give `--update`" if layout.SIGNATURE in found else ""
            raise SoupError(
                f"{self.path} holds something else", f"name a new or empty folder{replace}"
            )
        exists = path.exists()
        with staging(self._beside if self.update else path if exists else path.parent) as staged:
            for name, digest in seal.files.items():
                source, target = copy.path(name), staged / name
                target.parent.mkdir(parents=True, exist_ok=True)
                if not source or hash_file(shutil.copyfile(source, target)) != digest:
                    raise RejectedError(f"{name} changed while it was being verified")
            if not exists:
                settle(staged, path)
            elif self.update:
                self._replace(staged, path)
            else:
                for name in sorted(seal.files, key=lambda name: name == layout.SIGNATURE):
                    settle(staged / name, path / name)

    def _replace(self, staged: Path, path: Path) -> None:
        try:
            exchange(staged, path)
        except OSError as error:
            if error.errno in (errno.EBUSY, errno.EXDEV):
                raise self._mount_point() from None
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
                raise
            message = f"the file system of {self.path} cannot swap two folders in one step"
            raise SoupError(message, "name a folder on a local disk or an emptyDir") from None

    def _mount_point(self) -> SoupError:
        return SoupError(
            f"{self.path} is a mount point, which cannot be replaced and has no room beside it",
            f"name a folder inside the volume, such as {self.path / 'adapter'}",
        )

    @property
    def _beside(self) -> Path:
        path = self.path.resolve()
        return path.with_name(f".{path.name}.soupctl")
