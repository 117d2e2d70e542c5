"""Rows that a model has seen, where they cannot be left out before it is scored."""

import json
from collections.abc import Iterable
from dataclasses import replace

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.seen import Seen
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.scoring.metrics.metric import Scored, Task
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import Store


def as_the_base_where_seen(scored: Scored, base: Evidence, seen: Seen) -> Scored:
    """A harness brings its own rows, so one that was trained on gets the base's score instead."""

    def is_seen(record: Record) -> bool:
        texts = (cell for cell in json.loads(record["text"]).values() if isinstance(cell, str))
        return any(Record(text=text) in seen for text in texts)

    marks = [is_seen(record) for _, record in scored.records or ()]
    if 2 * sum(marks) > len(marks):
        raise SoupError(
            f"the adapter was trained on {sum(marks):,} of the task's {len(marks):,} rows",
            "take them out of its training data, or name another task",
        )
    rows = [
        replace(row, score=theirs["score"], shown=row.shown | {"seen": True}) if was_seen else row
        for row, theirs, was_seen in zip(scored.rows, base.rows, marks, strict=True)
    ]
    return replace(scored, rows=rows)


def marked_where_seen(
    scored: Scored, task: Task, trained: Iterable[DatasetOutputs], store: Store
) -> Scored:
    """Mark the rows that a baseline or a rival was trained on, so no comparison counts them."""
    if task.check.scores_training_rows:
        return scored
    datasets = (data for data in trained if store.is_at_hand(data.digest))
    seen = Seen(
        r for data in datasets for _, r in read_rows(store.path(data.digest), data, "train")
    )
    rows = [
        replace(row, shown=row.shown | {"seen": True}) if record in seen else row
        for row, (_, record) in zip(scored.rows, task.rows, strict=True)
    ]
    return replace(scored, rows=rows)
