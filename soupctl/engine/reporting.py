"""How a run reports to whoever is watching, and how it is interrupted."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from soupctl_reconcilers.events import Cancelled


class Reporter(Protocol):
    def note(self, address: str, message: str) -> None: ...

    def advance(self, address: str, activity: str, done: int, total: int, detail: str) -> None: ...


class Unwatched:
    def note(self, address: str, message: str) -> None:
        pass

    def advance(self, address: str, activity: str, done: int, total: int, detail: str) -> None:
        pass


class Interruption:
    """Ctrl-C and SIGTERM stop a run at once, unless there is a checkpoint to be saved first."""

    def __init__(self) -> None:
        self.requested = False
        self._patient: set[int] = set()

    @contextmanager
    def watched(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Only the main thread is ever interrupted; any other has to ask."""
        self._patient.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self._patient.discard(thread)

    def _on_signal(self, *_: object) -> None:
        again, self.requested = self.requested, True
        if again or threading.get_ident() not in self._patient:
            raise KeyboardInterrupt

    def raise_if_requested(self) -> None:
        if self.requested:
            raise Cancelled


@dataclass(frozen=True)
class ResourceProgress:
    address: str
    reporter: Reporter
    interruption: Interruption

    def note(self, message: str) -> None:
        self.reporter.note(self.address, message)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        self.reporter.advance(self.address, activity, done, total, detail)

    def stop_requested(self) -> bool:
        return self.interruption.requested
