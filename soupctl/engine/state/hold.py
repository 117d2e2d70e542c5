"""One writer for each workspace. The hold is the kernel's, so it dies with its process."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.disk.files import sweep


@contextmanager
def hold(root: Path, timeout: float = 0) -> Iterator[None]:
    from filelock import FileLock, Timeout

    folder = root / ".soupctl"
    lock, holder = FileLock(folder / "hold", timeout=timeout), folder / "holder"
    try:
        lock.acquire()
    except Timeout:
        who = holder.read_text() if holder.exists() else ""
        raise SoupError(
            f"this workspace is held by {who or 'another soupctl'}",
            "let it finish, or wait for it with `--lock-timeout SECONDS`",
        ) from None
    try:
        since = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        with suppress(OSError):  # On a full disk, `gc` must still get in.
            holder.write_text(f"{_user()}@{socket.gethostname()}, pid {os.getpid()}, since {since}")
        sweep(root)
        yield
    finally:
        lock.release()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return "unknown"
