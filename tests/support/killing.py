"""What SIGKILL would leave on disk at each write, without a process for each."""

import os
import shutil
import sys
from contextlib import contextmanager
from itertools import count

_watchers = []


def _on_event(event, arguments):
    if not _watchers:
        return
    in_place = event == "open" and arguments[1] == "w" and "checkpoints" in str(arguments[0])
    if in_place or event in ("os.rename", "os.link"):
        watcher = _watchers.pop()
        try:
            watcher(os.fspath(arguments[0 if in_place else 1]))
        finally:
            _watchers.append(watcher)


sys.addaudithook(_on_event)


def killed_at(write, work):
    """Run the work in a fork that dies just before that write. Return whether it got so far."""
    if (child := os.fork()) == 0:
        writes = count(1)
        _watchers.append(lambda target: "/cache/" in target or next(writes) != write or os._exit(9))
        try:
            work()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@contextmanager
def states_at_each_write(root, into):
    """Copies `root` just before every rename, every link and every file of a checkpoint.

    A killed process runs no clean-up, so its files stay exactly as such a copy has them.
    """
    states = []

    def copy(target):
        if target.startswith(str(root)):
            states.append(shutil.copytree(root, into / f"state-{len(states)}", symlinks=True))

    _watchers.append(copy)
    try:
        yield states
    finally:
        _watchers.clear()
