"""How long work reports on itself, and learns that it should stop."""

from typing import Protocol


class Progress(Protocol):
    def note(self, message: str) -> None:
        """One line worth keeping, such as the checkpoint that a run resumed from."""

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        """`done` of `total` units of the activity are finished."""

    def stop_requested(self) -> bool:
        """After Ctrl-C or SIGTERM: save what can be resumed, then raise `Cancelled`."""


class Cancelled(Exception):  # noqa: N818
    """The work stopped on request, and the next run can carry on from it."""


class Silent:
    def note(self, message: str) -> None:
        pass

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        pass

    def stop_requested(self) -> bool:
        return False
