"""Writing files so that a kill at any moment leaves the old content or the new, never a part."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING = ".staging-"


def hash_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An unused name in `folder`. Whatever still bears it afterwards is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{STAGING}{secrets.token_hex(8)}"
    try:
        yield path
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
    """Removes what a killed process left half written. The caller is the folder's only writer."""
    for path in folder.glob(f"{STAGING}*"):
        remove(path)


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
