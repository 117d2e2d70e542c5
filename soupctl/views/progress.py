"""Progress on standard error: a live bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from soupctl.views.text import duration, plain

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 10
_UNITS = {"train": "step", "generate": "row", "score": "row", "download": "file", "copy": "blob"}


class Lines:
    def __init__(self) -> None:
        self._task: tuple[str, str] | None = None
        self._began = (0.0, 0)
        self._last_line = 0.0

    def note(self, address: str, message: str) -> None:
        self._task = None
        self._write(f"{address}: {message}")

    def advance(self, address: str, activity: str, done: int, total: int, detail: str) -> None:
        now = time.monotonic()
        if self._task != (address, activity):
            self._task, self._began, self._last_line = (address, activity), (now, done), -1e9
        since, first = self._began
        left = (
            f"{duration((now - since) / (done - first) * (total - done))} left"
            if first < done < total
            else ""
        )
        state = ", ".join(
            filter(None, (f"{_UNITS.get(activity, activity)} {done:,}/{total:,}", detail, left))
        )
        self._show(
            address,
            state,
            done,
            total,
            due=done > first and (done == total or now - self._last_line >= _SECONDS_BETWEEN_LINES),
        )

    def _show(self, address: str, state: str, done: int, total: int, *, due: bool) -> None:
        if due:
            self._last_line = time.monotonic()
            self._write(f"{address}: {state}")

    def _write(self, line: str) -> None:
        print(plain(line), file=sys.stderr, flush=True)


class Bar(Lines):
    def __init__(self, bar: "Progress") -> None:
        super().__init__()
        self._bar = bar
        self._row = bar.add_task("", visible=False, state="")

    def _show(self, address: str, state: str, done: int, total: int, *, due: bool) -> None:
        self._bar.start()
        self._bar.update(
            self._row,
            description=address,
            completed=done,
            total=total,
            state=plain(state),
            visible=True,
        )

    def _write(self, line: str) -> None:
        self._bar.update(self._row, visible=False)
        self._bar.console.print(
            plain(line), markup=False, highlight=False, emoji=False, soft_wrap=True
        )


@contextmanager
def reporter() -> Iterator[Lines]:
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
        yield Bar(bar)
    finally:
        if bar.live.is_started:
            bar.stop()
