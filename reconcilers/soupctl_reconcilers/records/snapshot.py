"""A snapshot: a dataset's records as canonical lines. Its SHA-256 is the dataset's digest."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, Literal

from soupctl_reconcilers.records.canonical import decode, without_kept
from soupctl_reconcilers.records.prompts import is_held_out
from soupctl_reconcilers.records.record import Record, Row


def read_rows(
    path: Path, split: Literal["train", "holdout", "all"], holdout_share: float
) -> Iterator[Row]:
    with path.open("rb") as file:
        for number, record in enumerate(map(decode, file), 1):
            if split == "all" or is_held_out(record, holdout_share) == (split == "holdout"):
                yield number, record


class Tally:
    """The count and the digest of some lines."""

    def __init__(self) -> None:
        self.rows = 0
        self._hash = sha256()

    def add(self, line: bytes) -> None:
        self.rows += 1
        self._hash.update(line)

    @property
    def digest(self) -> str:
        return "sha256:" + self._hash.hexdigest()


class SnapshotWriter:
    def __init__(self, file: BinaryIO, holdout_share: float) -> None:
        self._file = file
        self._share = holdout_share
        self.all, self.train, self.holdout = Tally(), Tally(), Tally()

    def write(self, record: Record, line: bytes) -> bytes:
        """Returns the line as its split counts it: without kept columns."""
        self._file.write(line)
        self.all.add(line)
        bare = without_kept(line) if "kept" in record else line
        (self.holdout if is_held_out(record, self._share) else self.train).add(bare)
        return bare
