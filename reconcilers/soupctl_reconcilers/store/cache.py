"""`.soupctl/cache`: what can be worked out again. Deleting it costs time and nothing else."""

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeVar

from soupctl_crds.identity import digest_bytes, hex_of
from soupctl_reconcilers import __version__
from soupctl_reconcilers.disk.files import hash_file, staging

T = TypeVar("T")
CHECKPOINT_INPUTS = "inputs.json"
_encode_key = json.JSONEncoder(sort_keys=True).encode

_MOST_MEMO_BYTES = 64 << 20


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._connections: dict[int, sqlite3.Connection] = {}

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path]]:
        return Cache, (self.folder,)

    def recall(self, *key: object) -> Any:
        """The JSON value remembered under the key, or None."""
        rows = self._execute("SELECT value FROM memos WHERE key = ?", self._key(key))
        return json.loads(rows[0][0]) if rows else None

    def remember(self, *key: object, value: object) -> None:
        self._execute("REPLACE INTO memos VALUES (?, ?)", self._key(key), json.dumps(value))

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
        known = None if reread else self._recall_digest(stat)
        return known or self.digest(path, reread=True)

    def digests(self, paths: Iterable[Path], *, reread: bool = False) -> dict[Path, str]:
        """Unless `reread`, a file with the same size, times and inode is taken to be unchanged."""
        stats = {path: path.stat() for path in paths}
        found = {path: None if reread else self._recall_digest(stats[path]) for path in stats}
        unknown = [path for path in stats if found[path] is None]
        began = time.time_ns()
        for path, digest in zip(unknown, _hash_files(unknown), strict=True):
            found[path] = digest
            if _has_settled(path.stat(), began):
                self._remember_digest(stats[path], digest)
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

    def link(self, path: Path) -> str:
        """Let a file stand for its blob, without a copy. Whoever reads a blob checks its digest."""
        digest = self.digest(path)
        if self.digest_if_file(self.blob(digest)) != digest:
            with self.scratch() as staged:
                staged.symlink_to(path.absolute())
                self.keep(staged, digest)
        return digest

    def _recall_digest(self, stat: os.stat_result) -> str | None:
        if (stamp := self._stamp(stat)) not in self._files:  # Another process may know by now.
            query = "SELECT stamp, digest FROM files WHERE inode = ?"
            self._files.update(self._execute(query, _inode(stat)))
        return self._files.get(stamp)

    def _remember_digest(self, stat: os.stat_result, digest: str) -> None:
        self._files[stamp := self._stamp(stat)] = digest
        self._execute("REPLACE INTO files VALUES (?, ?, ?)", _inode(stat), stamp, digest)

    @cached_property
    def _files(self) -> dict[str, str]:
        """Digests by stamp. A plan wants nearly all of them, and one query is much the cheapest."""
        return dict(self._execute("SELECT stamp, digest FROM files"))

    def _stamp(self, stat: os.stat_result) -> str:
        return f"{self._salt} {_inode(stat)} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"

    def _key(self, key: tuple[object, ...]) -> str:
        return digest_bytes(_encode_key([self._salt, key]).encode())

    @cached_property
    def _salt(self) -> str:
        # The inode keeps a cache that arrives in a pull request from being believed.
        return f"{__version__} {self.folder.stat().st_ino}"

    def _execute(self, statement: str, *values: str) -> list[Any]:
        """On this thread's connection. A database that is damaged or busy knows nothing."""
        try:
            if (thread := threading.get_ident()) not in self._connections:
                self._connections[thread] = _connect(self.folder / "memos.db")
                # It refers to itself, so would else stay open until the next garbage collection.
                weakref.finalize(self, self._connections[thread].close).atexit = False
            return self._connections[thread].execute(statement, values).fetchall()
        except (sqlite3.Error, OSError):
            return []


def _connect(database: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(database, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA synchronous = OFF;"
        "CREATE TABLE IF NOT EXISTS memos (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;"
        "CREATE TABLE IF NOT EXISTS files (inode TEXT PRIMARY KEY, stamp, digest) WITHOUT ROWID"
    )
    if database.stat().st_size > _MOST_MEMO_BYTES:  # All of it can be worked out again.
        connection.executescript("DELETE FROM memos; DELETE FROM files; VACUUM")
    return connection


def _inode(stat: os.stat_result) -> str:
    return f"{stat.st_dev}:{stat.st_ino}"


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
