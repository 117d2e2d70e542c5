"""Ends all that a command started, once standard input closes: `reaper.py GROUP NAME=VALUE`.

It is a process of its own, so that it outlives a soupctl that is killed. A process that has left
the command's group, as torchrun's workers do, is known on Linux by that variable.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GRACE = 5


def _marked(mark: bytes) -> Iterator[int]:
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in environment.read_bytes().split(b"\0"):
                yield int(environment.parent.name)


def _send(number: int, group: int, mark: bytes) -> None:
    for target in (-group, *_marked(mark)):
        with suppress(OSError):
            os.kill(target, number)


def main(group: int, mark: bytes) -> None:
    sys.stdin.read()
    _send(signal.SIGTERM, group, mark)
    deadline = time.monotonic() + _GRACE
    while any(_marked(mark)) and time.monotonic() < deadline:
        time.sleep(0.05)
    _send(signal.SIGKILL, group, mark)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2].encode())
