"""A snapshot: a dataset's records as canonical lines. Its SHA-256 is the dataset's digest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import compress
from operator import not_
from pathlib import Path
from typing import BinaryIO, Literal

from soupctl_reconcilers.records.canonical import decode, without_kept
from soupctl_reconcilers.records.prompts import holdout_test
from soupctl_reconcilers.records.record import Record, Row

_BATCH_BYTES = 2**16


def read_rows(
    path: Path, split: Literal["train", "holdout", "all"], holdout_share: float
) -> Iterator[Row]:
    is_held_out = holdout_test(holdout_share)
    with path.open("rb") as file:
        for number, record in enumerate(map(decode, file), 1):
            if split == "all" or is_held_out(record) == (split == "holdout"):
                yield number, record


@dataclass
class Batch:
    """Consecutive records of one dataset, with their canonical lines."""

    records: list[Record] = field(default_factory=list)
    lines: list[bytes] = field(default_factory=list)

    @property
    def bare_lines(self) -> list[bytes]:
        """As they would be with no kept columns."""
        return list(map(without_kept, self.lines)) if "kept" in self.records[0] else self.lines


def batched(rows: Iterable[tuple[Record, bytes]]) -> Iterator[Batch]:
    batch, size = Batch(), 0
    for record, line in rows:
        batch.records.append(record)
        batch.lines.append(line)
        if (size := size + len(line)) > _BATCH_BYTES:
            yield batch
            batch, size = Batch(), 0
    if batch.records:
        yield batch


class Tally:
    """The count and the digest of some lines."""

    def __init__(self) -> None:
        self.rows = 0
        self._hash = sha256()

    def add(self, lines: list[bytes]) -> None:
        self.rows += len(lines)
        self._hash.update(b"".join(lines))

    @property
    def digest(self) -> str:
        return "sha256:" + self._hash.hexdigest()


class SnapshotWriter:
    def __init__(self, file: BinaryIO, holdout_share: float) -> None:
        self._file = file
        self._is_held_out = holdout_test(holdout_share)
        self.all, self.train, self.holdout = Tally(), Tally(), Tally()

    def write(self, batch: Batch) -> None:
        self._file.write(b"".join(batch.lines))
        self.all.add(batch.lines)
        bare, held = batch.bare_lines, list(map(self._is_held_out, batch.records))
        self.holdout.add(list(compress(bare, held)))
        self.train.add(list(compress(bare, map(not_, held))))
