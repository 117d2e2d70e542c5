"""A store's objects as files in a folder."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from soupctl_reconcilers.disk.files import settle, staging, sync
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.store.backend import Listing


class FolderBackend:
    def __init__(self, root: Path) -> None:
        self.root = root

    def local(self, key: str) -> Path:
        return self.root / key

    def read(self, key: str) -> bytes | None:
        try:
            return self.local(key).read_bytes()
        except FileNotFoundError:
            return None

    def download(self, key: str, target: Path) -> bool:
        if exists := self.local(key).is_file():
            shutil.copyfile(self.local(key), target)
        return exists

    def create(self, key: str, data: bytes) -> bool:
        target = self.local(key)
        if target.exists():
            return False
        with staging(self.root / "tmp") as staged:
            staged.write_bytes(data)
            sync(staged)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(staged, target)  # Unlike a rename, this fails if the name is taken.
            except FileExistsError:
                return False
        sync(target.parent)
        return True

    def upload(self, key: str, source: Path) -> None:
        with staging(self.root / "tmp") as staged:
            shutil.copyfile(source, staged)
            settle(staged, self.local(key))

    def stat(self, key: str) -> tuple[object, ...] | None:
        path = self.local(key)
        return (path.stat().st_size, path.stat().st_ctime_ns) if path.is_file() else None

    def list(self, prefix: str) -> Iterator[Listing]:
        for folder, _, names in os.walk(self.root / prefix):
            for path in (Path(folder, name) for name in names):
                try:
                    stat = path.stat()
                except FileNotFoundError:  # Another process has just deleted it.
                    continue
                yield Listing(path.relative_to(self.root).as_posix(), stat.st_size, stat.st_mtime)

    def delete(self, key: str) -> None:
        self.local(key).unlink(missing_ok=True)

    @contextmanager
    def lease(self, key: str, progress: Progress) -> Iterator[None]:
        from filelock import FileLock, Timeout

        lock = FileLock(self.local(key))
        if self.is_leased(key):
            progress.note("another process is building the same thing; waiting for it")
        while not lock.is_locked:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                if progress.stop_requested():
                    raise Cancelled from None
                time.sleep(0.2)
        try:
            yield
        finally:
            lock.release()

    def is_leased(self, key: str) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.local(key), blocking=False):
                return False
        except Timeout:
            return True
