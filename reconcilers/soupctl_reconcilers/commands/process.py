"""One process with no shell: its environment, its output, Ctrl-C and its children."""

import os
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from math import inf
from pathlib import Path
from typing import IO

from soupctl_crds.diagnostics import SoupError, some
from soupctl_reconcilers.commands import reaper
from soupctl_reconcilers.events import Cancelled, Progress

_USUAL = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "TMPDIR", "XDG_CACHE_HOME"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "SSL_CERT_*", "HF_HOME"),
    *("*_NUM_THREADS", "*_VISIBLE_DEVICES", "CUDA_HOME", "NCCL_*", "PYTORCH_*"),
)
_SET = {"PYTHONUNBUFFERED": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_MARK = "SOUPCTL_COMMAND"
_TO_STOP = 60
"""The seconds that it has after Ctrl-C, to write a checkpoint."""
_BURST, _LINES_A_SECOND, _WIDTH, _TAIL = 200, 2, 400, 15
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


def environment(asked: Sequence[str]) -> dict[str, str]:
    """Return the usual variables and those that are asked for, which must be set."""
    if missing := [name for name in asked if name not in os.environ]:
        raise SoupError(f"{some(missing)} is not set", "set it, or take it out of `env`")
    names = (n for n in os.environ if n in asked or any(fnmatchcase(n, p) for p in _USUAL))
    given = _SET | {name: os.environ[name] for name in names}
    # Tools that were installed beside soupctl are found even if its venv is not activated.
    path = [given.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    return given | {"PATH": os.pathsep.join(path)}


def run(arguments: Sequence[str], folder: Path, asked: Sequence[str], progress: Progress) -> None:
    """Raise unless it exits with 0. When this returns, nothing that it started is running."""
    mark, name = secrets.token_hex(8), Path(arguments[0]).name
    output = _Output(progress, (os.environ.get(each, "") for each in asked))
    try:
        process = subprocess.Popen(
            arguments,
            cwd=folder,
            env=environment(asked) | {_MARK: mark},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        remedy = "install it; a script must be under `files`, and begin with `#!`"
        raise SoupError(f"`{arguments[0]}` cannot be run: {error.strerror}", remedy) from None
    reading = threading.Thread(target=output.read, args=(process.stdout,), daemon=True)
    with reaped(process, mark):
        reading.start()
        was_stopped = _wait(process, progress)
    status = process.wait()
    reading.join(1)
    if was_stopped:  # Even with 0, since a trainer may save what it has and leave.
        raise Cancelled
    if status:
        how = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
        hint = "it may have run out of memory" if status == -signal.SIGKILL else None
        said = output.finish()
        remedy = hint or "mend it, and try again; it sees only `files` and `env`"
        raise SoupError(f"`{name}` {how}" + (f", and said last: {said}" if said else ""), remedy)


def reaped(process: "subprocess.Popen[bytes]", mark: str = "none") -> "subprocess.Popen[bytes]":
    """Return a context at whose end its group of processes is ended, even if soupctl is killed."""
    ending = [sys.executable, "-I", "-S", reaper.__file__, str(process.pid), f"{_MARK}={mark}"]
    return subprocess.Popen(ending, stdin=subprocess.PIPE, start_new_session=True)


def _wait(process: "subprocess.Popen[bytes]", progress: Progress) -> bool:
    """Return whether it was asked to stop."""
    deadline = inf
    while process.poll() is None and time.monotonic() < deadline:
        if deadline == inf and progress.stop_requested():
            deadline = time.monotonic() + _TO_STOP
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    return deadline < inf


class _Output:
    """Passes lines on as progress, as many as a person could read."""

    def __init__(self, progress: Progress, hidden: Iterable[str]) -> None:
        lines = {line.strip() for value in hidden for line in value.splitlines()}
        self._hidden = sorted((each for each in lines if len(each) >= 4), key=len, reverse=True)
        self._progress = progress
        self._began, self._shown = time.monotonic(), 0
        self._last, self._skipped = "", deque[str](maxlen=_TAIL)

    def read(self, stream: IO[bytes]) -> None:
        rest = b""
        with stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                *lines, rest = re.split(rb"[\r\n]+", rest + chunk)
                rest = rest[: 16 * _WIDTH]
                for line in lines if len(lines) < 2 * _BURST else lines[-_TAIL:]:
                    self._take(line)
        self._take(rest)

    def finish(self) -> str:
        """Pass on the last few lines if they were skipped, and return the very last."""
        for line in list(self._skipped):
            self._progress.note(line)
        return self._last

    def _take(self, raw: bytes) -> None:
        line = _COLOURS.sub("", raw.decode(errors="replace"))
        for secret in self._hidden:
            line = line.replace(secret, "[hidden]")
        if line := line[:_WIDTH].rstrip():
            self._last = line
            self._skipped.append(line)
            if self._shown < _BURST + _LINES_A_SECOND * (time.monotonic() - self._began):
                self._shown += 1
                self._skipped.clear()
                self._progress.note(line)
