"""Preference pairs from answers that are only labelled good or bad, as KTO's are."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import itemgetter

from soupctl_crds.gate import Check
from soupctl_reconcilers.grading.turns import last_answer
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.records.sample import by_prompt


def paired(_: Check, rows: Iterable[Row]) -> list[Row]:
    """Pair each good answer with a bad one: to the same prompt if there is one, or else to another.

    No answer is in two pairs, so the pairs are as independent as the rows. Other rows stay.
    """
    every = sorted(rows, key=by_prompt)
    pairs = [row for row in every if "label" not in row[1]]
    waiting = [row for row in every if "label" in row[1]]
    sharing: tuple[Callable[[Row], Hashable], ...] = (lambda row: by_prompt(row)[0], lambda _: "")
    for shared in sharing:
        sides = defaultdict[Hashable, tuple[list[Row], list[Row]]](lambda: ([], []))
        for row in waiting:
            sides[shared(row), json.dumps(row[1].get("tools"))][row[1]["label"]].append(row)
        waiting = []
        for bad, good in sides.values():
            pairs += map(_pair, good, bad)
            waiting += good[len(bad) :] + bad[len(good) :]
    return sorted(pairs, key=itemgetter(0))


def _pair(good: Row, bad: Row) -> Row:
    """Each side is a whole conversation, since the two may have no turn in common."""
    number, record = good
    pair = record | {"messages": [], "chosen": _judged(record), "rejected": _judged(bad[1])}
    del pair["label"]
    return number, pair


def _judged(record: Record) -> list[Message]:
    """The label is about the last answer, so earlier ones are masked."""
    turns, last = record["messages"], last_answer(record)
    earlier = (t | {"masked": True} if t["role"] == "assistant" else t for t in turns[:last])
    return [*earlier, *turns[last:]]
