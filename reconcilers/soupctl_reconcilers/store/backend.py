"""What a store needs of the place that holds it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from soupctl_reconcilers.events import Progress


@dataclass(frozen=True)
class Listing:
    key: str
    size: int
    modified: float


class Backend(Protocol):
    """Objects under keys with slashes. Each appears whole or not at all."""

    def local(self, key: str) -> Path | None:
        """The object's path, if this backend keeps its objects on this machine."""

    def read(self, key: str) -> bytes | None: ...

    def download(self, key: str, target: Path) -> bool:
        """False if there is no such object."""

    def create(self, key: str, data: bytes) -> bool:
        """Writes the object unless it exists. Of several writers, exactly one is told True."""

    def upload(self, key: str, source: Path) -> None:
        """Writes the object, over any that is there."""

    def stat(self, key: str) -> tuple[object, ...] | None:
        """A value that changes whenever the object does, or None if it is absent."""

    def list(self, prefix: str) -> Iterator[Listing]:
        """Every object below a folder-like prefix."""

    def delete(self, key: str) -> None: ...

    def lease(self, key: str, progress: Progress) -> AbstractContextManager[None]:
        """Waits until no one else holds the key, then holds it. A dead holder's lease ends."""

    def is_leased(self, key: str) -> bool: ...
