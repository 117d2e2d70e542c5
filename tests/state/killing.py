"""What SIGKILL would leave on disk at each write, without a process for each."""

import os
import shutil
import sys
from contextlib import contextmanager

_WRITES = {"os.rename", "os.link"}
_watchers = []


def _on_event(event, arguments):
    if event in _WRITES and _watchers:
        watcher = _watchers.pop()
        try:
            watcher(os.fspath(arguments[1]))
        finally:
            _watchers.append(watcher)


sys.addaudithook(_on_event)


@contextmanager
def states_at_each_write(root, into):
    """Copies `root` just before every rename and link, the moments at which anything is committed.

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
