"""How a run tells what happens, and how it learns that it should stop."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from soupctl_crds.address import Address
from soupctl_reconcilers.outputs import Outputs


@dataclass(frozen=True)
class Event:
    address: Address


@dataclass(frozen=True)
class Subject:
    """The adapter that some work is about. Its identity is the same when a training resumes."""

    name: str
    identity: str


@dataclass(frozen=True)
class Started(Event):
    work: str
    adapter: Subject | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The resource's spec, with its defaults."""


@dataclass(frozen=True)
class Noted(Event):
    """One line worth keeping, such as the checkpoint that a run resumed from."""

    message: str


@dataclass(frozen=True)
class Advanced(Event):
    """`done` of `total` units of the activity are finished."""

    activity: str
    done: int
    total: int
    detail: str = ""
    values: Mapping[str, float] = field(default_factory=dict)
    """What was measured at this point, such as the loss."""


@dataclass(frozen=True)
class Stored(Event):
    """A job has filed this under that key. Its caller signs it now, in case the job is killed."""

    digest: str
    key: str


@dataclass(frozen=True)
class Finished(Event):
    summary: str
    seconds: float
    outputs: Outputs | None = None


@dataclass(frozen=True)
class Failed(Event):
    reason: str


Listener = Callable[[Event], None]
"""Resources that are built side by side call it from their own threads."""


class CancelToken:
    """Asks a run to stop. Any thread, and any signal handler, may call `cancel`."""

    def __init__(self) -> None:
        self._requested = threading.Event()

    def cancel(self) -> None:
        self._requested.set()

    @property
    def is_cancelled(self) -> bool:
        return self._requested.is_set()


class Cancelled(Exception):  # noqa: N818
    """The work stopped on request, and the next run can carry on from it."""


@dataclass(eq=False)
class Progress:
    """One resource's end of a run's events and of its cancel token."""

    address: Address = Address()  # noqa: RUF009
    listener: Listener | None = None
    token: CancelToken | None = None

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def note(self, message: str) -> None:
        self.emit(Noted(self.address, message))

    def advance(
        self, activity: str, done: int, total: int, detail: str = "", **values: float
    ) -> None:
        self.emit(Advanced(self.address, activity, done, total, detail, values))

    def stop_requested(self) -> bool:
        """If so: save what can be resumed, then raise `Cancelled`."""
        return self.token is not None and self.token.is_cancelled
