"""A snapshot: a dataset's records as canonical lines. Its SHA-256 is the dataset's digest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import compress
from operator import not_
from pathlib import Path
from typing import BinaryIO, Literal

from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.records.canonical import decode, marked, unmarked, without_kept
from soupctl_reconcilers.records.media import media_of
from soupctl_reconcilers.records.prompts import opening, rank
from soupctl_reconcilers.records.record import MARK, Modality, Record, Row

_BATCH_BYTES = 2**16
_MARK = MARK.encode()
Side = Literal["train", "holdout", "all"]


def read_rows(path: Path, dataset: DatasetOutputs, side: Side) -> Iterator[Row]:
    share = 0 if dataset.holdout_marked else dataset.holdout_share
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            line, group = unmarked(line) if dataset.holdout_marked else (line, None)
            record = decode(line)
            if group:
                record["group"] = group
            if side == "all" or (group is not None or falling_in(share, [record])[0]) == (
                side == "holdout"
            ):
                yield number, record


def falling_in(share: float, records: list[Record]) -> list[bool]:
    """Return, for each record, whether a bare `holdout` of this share takes it."""
    bound = int(share * 2**64)
    return [bound > 0 and rank(opening(record)) < bound for record in records]


@dataclass
class Batch:
    """Consecutive records of one dataset, with their canonical lines."""

    records: list[Record] = field(default_factory=list)
    lines: list[bytes] = field(default_factory=list)
    marks: list[str | None] | None = None
    """Where a rule splits them: for each that it holds out, its group or else empty text."""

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
        self._share = holdout_share
        self.all, self.train, self.holdout = Tally(), Tally(), Tally()
        self.media: dict[str, Modality] = {}
        self._media_by_side: tuple[set[str], set[str]] = set(), set()

    @property
    def on_both_sides(self) -> int:
        """Return how many media the held-out rows share with the others."""
        return len(set.intersection(*self._media_by_side))

    def write(self, batch: Batch) -> None:
        if batch.marks is None:
            lines, held = batch.lines, falling_in(self._share, batch.records)
        else:
            pairs = zip(batch.lines, batch.marks, strict=True)
            lines = [line if mark is None else marked(line, mark) for line, mark in pairs]
            held = [mark is not None for mark in batch.marks]
        self._file.write(written := b"".join(lines))
        for record, is_held in zip(batch.records, held, strict=True) if _MARK in written else ():
            for medium in media_of(record):
                self.media[medium["digest"]] = medium["type"]
                self._media_by_side[is_held].add(medium["digest"])
        self.all.add(lines)
        bare = batch.bare_lines
        self.holdout.add(list(compress(bare, held)))
        self.train.add(list(compress(bare, map(not_, held))))
