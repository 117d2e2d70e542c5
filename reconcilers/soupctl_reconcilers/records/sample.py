"""Choosing the rows that a check scores."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.prompts import prompt_keys
from soupctl_reconcilers.records.record import Record, Row
from soupctl_reconcilers.records.snapshot import Tally


@dataclass(frozen=True)
class Choice:
    rows: list[Row]
    """In the dataset's order."""
    digest: str
    """Of the chosen records, kept columns included, without their numbers."""
    overlapping: list[int]
    """The rows left out because their prompts were trained on."""


def choose(scored: Iterable[Row], trained: Iterable[Row], max_rows: int | None) -> Choice:
    """Leaves out what was trained on, then samples by a hash of the prompt.

    So a larger sample holds every smaller one, and one new row displaces at most one other.
    """
    overlapping: list[int] = []
    unseen = _unseen(scored, trained, overlapping)
    sample = unseen if max_rows is None else heapq.nsmallest(max_rows, unseen, key=itemgetter(0, 1))
    rows = sorted(((number, record) for _, number, record in sample), key=itemgetter(0))
    tally = Tally()
    tally.add([encode(record) for _, record in rows])
    return Choice(rows, tally.digest, overlapping)


def tally_all(scored: Iterable[Row], trained: Iterable[Row]) -> tuple[Tally, int]:
    """What `choose` gives for rows in order of number, and the overlap. It holds none of them."""
    tally, overlapping = Tally(), list[int]()
    for _, _, record in _unseen(scored, trained, overlapping):
        tally.add([encode(record)])
    return tally, len(overlapping)


def _unseen(
    scored: Iterable[Row], trained: Iterable[Row], overlapping: list[int]
) -> Iterator[tuple[bytes, int, Record]]:
    seen = {key for _, record in trained for key in prompt_keys(record)}
    for number, record in scored:
        *_, key = prompt_keys(record)
        if key in seen:
            overlapping.append(number)
        else:
            yield key, number, record
