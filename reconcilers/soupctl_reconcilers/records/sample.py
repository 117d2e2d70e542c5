"""Choosing the rows that a check scores."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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
    seen = {key for _, record in trained for key in prompt_keys(record)}
    overlapping: list[int] = []

    def unseen() -> Iterator[tuple[bytes, int, Record]]:
        for number, record in scored:
            *_, key = prompt_keys(record)
            if key in seen:
                overlapping.append(number)
            else:
                yield key, number, record

    sample = unseen() if max_rows is None else heapq.nsmallest(max_rows, unseen())
    rows = sorted((number, record) for _, number, record in sample)
    tally = Tally()
    tally.add([encode(record) for _, record in rows])
    return Choice(rows, tally.digest, overlapping)
