"""Choosing the rows that a check scores."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.prompts import prompt_keys
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.seen import Seen
from soupctl_reconcilers.records.snapshot import Tally


@dataclass(frozen=True)
class Choice:
    rows: list[Row]
    """In the dataset's order."""
    digest: str
    """Of the chosen records, kept columns included, without their numbers."""
    overlapping: list[int]
    """The rows left out because the adapter has seen them."""


def choose(scored: Iterable[Row], trained: Iterable[Row], max_rows: int | None) -> Choice:
    overlapping: list[int] = []
    rows, tally = list(sample(unseen(scored, trained, overlapping), max_rows)), Tally()
    tally.add([encode(record) for _, record in rows])
    return Choice(rows, tally.digest, overlapping)


def unseen(scored: Iterable[Row], trained: Iterable[Row], overlapping: list[int]) -> Iterator[Row]:
    """Yield the rows that are new to the adapter, and note the numbers of the others."""
    seen = Seen(record for _, record in trained)
    for number, record in scored:
        if record in seen:
            overlapping.append(number)
        else:
            yield number, record


def sample(rows: Iterable[Row], most: int | None) -> Iterable[Row]:
    """Sample by a hash of the prompt, keeping the rows in order.

    So a larger sample holds every smaller one, and one new row displaces at most one other.
    """
    if most is None:
        return rows
    return sorted(heapq.nsmallest(most, rows, key=by_prompt), key=itemgetter(0))


def by_prompt(row: Row) -> tuple[bytes, int]:
    *_, key = prompt_keys(row[1])
    return key, row[0]
