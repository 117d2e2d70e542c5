"""Writing files so that a kill at any moment leaves the old content or the new, never a part."""

import errno
import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

STAGING = ".staging-"


def hash_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Give an unused name in `folder`, and remove whatever still bears it afterwards."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{STAGING}{secrets.token_hex(8)}"
    with _hold(folder, alone=False):
        try:
            yield path
        except OSError as error:
            is_named = error.filename and not error.filename2 and Path(error.filename).is_dir()
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and not is_named:
                raise OSError(error.errno, error.strerror, str(folder)) from None
            raise
        finally:
            remove(path)


def settle(staged: Path, target: Path) -> None:
    """Flushes a file or a whole folder to disk, then gives it its name."""
    for path in (staged, *staged.rglob("*")):
        sync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged.replace(target)
    sync(target.parent)


def write_atomically(target: Path, data: bytes) -> None:
    with staging(target.parent) as staged:
        staged.write_bytes(data)
        settle(staged, target)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, target)


def sweep(folder: Path) -> None:
    """Removes what a killed process left half written, unless a live one is writing there."""
    if leftovers := list(folder.glob(f"{STAGING}*")):
        with _hold(folder, alone=True) as is_alone:
            for path in leftovers if is_alone else ():
                remove(path)


@contextmanager
def _hold(folder: Path, *, alone: bool) -> Iterator[bool]:
    """Writers share a lock on the folder, which ends with their process. Windows has none."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    descriptor, is_held = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)


def exchange(staged: Path, target: Path) -> None:
    """Flushes a folder, and swaps it with another in one step. Python has no call for that."""
    import ctypes

    for path in (staged, *staged.rglob("*")):
        sync(path)
    libc, here, swap = ctypes.CDLL(None, use_errno=True), -100, 2
    if sys.platform == "darwin":
        failed = libc.renamex_np(bytes(staged), bytes(target), swap)
    else:
        failed = libc.renameat2(here, bytes(staged), here, bytes(target), swap)
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))
    sync(target.parent)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
