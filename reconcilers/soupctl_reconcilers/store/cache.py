"""`.soupctl/cache`: what can be worked out again. Deleting it costs time and nothing else."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeVar

from soupctl_crds.identity import digest_bytes, hex_of
from soupctl_reconcilers import __version__
from soupctl_reconcilers.store.files import hash_file, staging

T = TypeVar("T")
Stamp = tuple[int, ...]
CHECKPOINT_INPUTS = "inputs.json"
_encode_key = json.JSONEncoder(sort_keys=True).encode


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._connections: dict[int, sqlite3.Connection] = {}
        self._digests: dict[Stamp, str] = {}

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path]]:
        return Cache, (self.folder,)

    def recall(self, *key: object) -> Any:
        """The JSON value remembered under the key, or None."""
        with suppress(sqlite3.Error):
            for (value,) in self._memos.execute(
                "SELECT value FROM memos WHERE key = ?", self._key(key)
            ):
                return json.loads(value)
        return None

    def remember(self, *key: object, value: object) -> None:
        with suppress(sqlite3.Error):
            row = (*self._key(key), json.dumps(value))
            self._memos.execute("INSERT OR REPLACE INTO memos VALUES (?, ?)", row)

    def memo(self, *key: object, compute: Callable[[], T]) -> T:
        """`compute()`, once for each key. Its result must survive a round trip through JSON."""
        value: T | None = self.recall(*key)
        if value is None:
            value = compute()
            self.remember(*key, value=value)
        return value

    def digest(self, path: Path, *, reread: bool = False) -> str:
        return self.digests([path], reread=reread)[path]

    def digest_if_file(self, path: Path, *, reread: bool = False) -> str | None:
        try:
            stat = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not S_ISREG(stat.st_mode):
            return None
        known = None if reread else self._recall_digest(_stamp(stat))
        return known or self.digest(path, reread=True)

    def digests(self, paths: Iterable[Path], *, reread: bool = False) -> dict[Path, str]:
        """Unless `reread`, a file with the same size, times and inode is taken to be unchanged."""
        stamps = {path: _stamp(path.stat()) for path in paths}
        found = {path: None if reread else self._recall_digest(stamps[path]) for path in stamps}
        unknown = [path for path in stamps if found[path] is None]
        began = time.time_ns()
        for path, digest in zip(unknown, _hash_files(unknown), strict=True):
            found[path] = digest
            if _has_settled(path.stat(), began):
                self._digests[stamps[path]] = digest
                self.remember("file", stamps[path], value=digest)
        return {path: str(digest) for path, digest in found.items()}

    def scratch(self) -> AbstractContextManager[Path]:
        """An unused path, on the same file system as the cache's blobs."""
        return staging(self.folder / "scratch")

    def checkpoints(self, run: str, inputs: Iterable[str]) -> Path:
        """A folder for one run. It names its inputs, so that a purge can find it."""
        folder = self.folder / "checkpoints" / hex_of(run)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CHECKPOINT_INPUTS).write_text(json.dumps(list(inputs)))
        return folder

    def blob(self, digest: str) -> Path:
        """Where the cache keeps a blob. It may be absent or damaged: read it through the store."""
        return self.folder / "blobs" / hex_of(digest)

    def keep(self, staged: Path, digest: str) -> None:
        target = self.blob(digest)
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)

    def put(self, data: bytes) -> str:
        with self.scratch() as staged:
            staged.write_bytes(data)
            self.keep(staged, digest := digest_bytes(data))
        return digest

    def _recall_digest(self, stamp: Stamp) -> str | None:
        """The database is asked once: adapters share blobs, and a plan may walk several times."""
        if stamp not in self._digests and (digest := self.recall("file", stamp)):
            self._digests.setdefault(stamp, digest)
        return self._digests.get(stamp)

    def _key(self, key: tuple[object, ...]) -> tuple[str]:
        return (digest_bytes(_encode_key([self._salt, key]).encode()),)

    @cached_property
    def _salt(self) -> tuple[str, int]:
        # The inode keeps a cache that arrives in a pull request from being believed.
        return __version__, self.folder.stat().st_ino

    @property
    def _memos(self) -> sqlite3.Connection:
        """One connection for each thread."""
        if (thread := threading.get_ident()) not in self._connections:
            self._connections[thread] = _connect(self.folder / "memos.db")
        return self._connections[thread]


def _connect(database: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(database, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA synchronous = OFF;"
        "CREATE TABLE IF NOT EXISTS memos (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID"
    )
    return connection


def _stamp(stat: os.stat_result) -> Stamp:
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _has_settled(stat: os.stat_result, when: int) -> bool:
    """An edit within one tick of the file system's clock would leave the times as they are."""
    tick = 20_000_000 if stat.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return when - stat.st_ctime_ns > tick


def _hash_files(paths: list[Path]) -> list[str]:
    if len(paths) < 2:
        return [hash_file(path) for path in paths]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(hash_file, paths))
