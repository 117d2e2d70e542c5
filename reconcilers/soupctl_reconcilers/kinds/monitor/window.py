"""The latest outputs in a Monitor's files, read as a stream."""

import heapq
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.logs import REDACTED, Output, outputs_in
from soupctl_reconcilers.traffic import logs

_TOLERATED = 0.01


@dataclass
class Window:
    spec: MonitorSpec
    outputs: list[Output] = field(default_factory=list)
    uncaptured: int = 0
    """Answers since the window's earliest that were logged without their text."""
    is_redacted: bool = False
    """LiteLLM took out the text of some of them."""
    _rows: int = 0
    _unreadable: int = 0
    _first_fault: tuple[str, str] | None = None

    @property
    def skipped(self) -> str | None:
        if self._first_fault is None:
            return None
        return f"{count(self._unreadable, 'row')} could not be read; {self._first_fault[0]}"

    def fill(self, context: Context) -> None:
        """A live log often ends in half a line, so a few bad rows are only counted."""
        spec = self.spec
        wanted = (each for file in logs.files(spec, context).items() for each in self._read(*file))
        with_text, without = _latest(wanted, 2 * spec.window)
        self.outputs = _once(with_text)[: spec.window]
        since = self.outputs[-1].time or 0 if len(self.outputs) == spec.window else 0
        told = {output.span for output in with_text} - {None}
        self.uncaptured = sum(o.span not in told and (o.time or 0) >= since for o in _once(without))
        self.is_redacted = any(REDACTED in output.text for output in without)
        if self._first_fault and self._unreadable > max(1, _TOLERATED * self._rows):
            raise SoupError(str(self.skipped), self._first_fault[1])

    def _read(self, name: str, path: Path) -> Iterator[Output]:
        for place, row in logs.rows(name, path):
            self._rows += 1
            try:
                if isinstance(row, ReadError):
                    raise row
                yield from filter(self._counts, outputs_in(row, self.spec.field))
            except ReadError as error:
                self._unreadable += 1
                self._first_fault = self._first_fault or (f"{place}: {error.message}", error.remedy)

    def _counts(self, output: Output) -> bool:
        if self.spec.model not in (None, output.model):
            return False
        if self.spec.max_age_hours is None:
            return True
        if output.time is None:
            raise ReadError("this row has no time", "log a `timestamp`, or remove `maxAgeHours`")
        return time.time() - output.time <= self.spec.max_age_hours * 3600


def _latest(outputs: Iterator[Output], most: int) -> tuple[list[Output], list[Output]]:
    """Keep the latest outputs with their text, and the latest without, newest first."""
    heaps: dict[bool, list[tuple[float, int, Output]]] = {True: [], False: []}
    for index, output in enumerate(outputs):
        heap = heaps[output.captured]
        push = heapq.heappush if len(heap) < most else heapq.heappushpop
        push(heap, (output.time or 0, index, output))
    with_text, without = ([o for *_, o in sorted(heap, reverse=True)] for heap in heaps.values())
    return with_text, without


def _once(outputs: list[Output]) -> list[Output]:
    """Copies would make chance look like a shift."""
    spans = {output.span for output in outputs if not output.in_event} - {None}
    return [output for output in outputs if not (output.in_event and output.span in spans)]
