"""Progress on standard error: live bars on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

from soupctl.views.text import duration, plain
from soupctl_reconcilers.events import Advanced, Event, Failed, Finished, Noted

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 10
_UNITS = {
    "train": "step",
    "generate": "row",
    "score": "row",
    "download": "file",
    "upload": "file",
    "copy": "blob",
    "run": "command",
    "convert": "tensor",
}


@dataclass
class _Task:
    activity: str
    since: float
    first: int
    """How much was done already when it was first heard of."""
    last_line: float = -inf

    def state(self, done: int, total: int, detail: str) -> str:
        words = [f"{_UNITS.get(self.activity, self.activity)} {done:,}/{total:,}", detail]
        if self.first < done < total:
            each = (time.monotonic() - self.since) / (done - self.first)
            words.append(f"{duration(each * (total - done))} left")
        return ", ".join(filter(None, words))


class Lines:
    """Resources that are built side by side report from their own threads."""

    def __init__(self) -> None:
        self._tasks: dict[str, _Task] = {}
        self._mutex = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._mutex:
            match event:
                case Advanced(address, activity, done, total, detail):
                    if address not in self._tasks or self._tasks[address].activity != activity:
                        self._tasks[address] = _Task(activity, time.monotonic(), done)
                    self._show(
                        address, self._tasks[address].state(done, total, detail), done, total
                    )
                case Noted(address, message):
                    self._note(address, message)
                case Finished(address, summary, seconds):
                    took = f" in {seconds:,.0f} s" if seconds >= 1 else ""
                    self._note(address, f"done{took}: {summary}")
                case Failed(address):
                    self._note(address, "failed")

    def _note(self, address: str, message: str) -> None:
        self._tasks.pop(address, None)
        self._write(address, message)

    def _show(self, address: str, state: str, done: int, total: int) -> None:
        task, now = self._tasks[address], time.monotonic()
        if done > task.first and (done == total or now - task.last_line >= _SECONDS_BETWEEN_LINES):
            task.last_line = now
            self._write(address, state)

    def _write(self, address: str, message: str) -> None:
        print(plain(f"{address}: {message}"), file=sys.stderr, flush=True)


class Bars(Lines):
    """One for each resource that is at work, below the lines."""

    def __init__(self, bars: "Progress") -> None:
        super().__init__()
        self._bars = bars
        self._rows: dict[str, TaskID] = {}

    def _show(self, address: str, state: str, done: int, total: int) -> None:
        self._bars.start()
        if address not in self._rows:
            self._rows[address] = self._bars.add_task(address, state="")
        self._bars.update(self._rows[address], completed=done, total=total, state=plain(state))

    def _write(self, address: str, message: str) -> None:
        if address in self._rows:
            self._bars.remove_task(self._rows.pop(address))
            self._bars.refresh()
        line = plain(f"{address}: {message}")
        self._bars.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def listener() -> Iterator[Lines]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[state]}", markup=False),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    try:
        yield Bars(bar)
    finally:
        if bar.live.is_started:
            bar.stop()
