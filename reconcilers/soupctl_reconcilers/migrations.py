"""Reads what an earlier release stored. Nothing else in the source knows of earlier releases.

Scores carry the version of the metrics that gave them. Version 2 reads an answer without its
reasoning, and keeps numbers and words whole. Version 3 reads LaTeX, decimal commas, combining
marks, JSON's types and formats, tools' defaults and refusals in more languages; notes what a scorer
loads; and counts copies of a row as one. An earlier score is graded again from its evidence, and
stands if nothing differs, so an upgrade repeats little work.
"""

import json
import re
from contextlib import suppress
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.grading.turns import Answer, Markers
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    CheckResult,
    DatasetOutputs,
    GateOutputs,
    Score,
)
from soupctl_reconcilers.scoring.analysis import summarise
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Task, expected, with_answer
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store

METRIC_VERSION = 3
_THINKS = re.compile(r"</?think>|\[/?THINK\]")
_CONTROL_TOKEN = re.compile(r"<[|/][^<>\s]+>|<[^<>\s]+\|>")


def upgrade_saved_plan(document: dict[str, Any]) -> None:
    """`exclude` was first called `without_kinds`."""
    document["scope"].setdefault("exclude", document["scope"].get("without_kinds", ()))


def were_read_as_text(locked: object, declared: object) -> bool:
    """Return whether these are the same `templateArgs`, locked when every value was text."""

    def spelt(value: object) -> str:
        return json.dumps(value, sort_keys=True).replace('"', "").lower()

    return locked != declared and spelt(locked) == spelt(declared)


def attested_data(
    imported: AdapterOutputs, record: str | None, store: Store
) -> list[DatasetOutputs]:
    """Return what an import was trained on. Before 0.3, only its build's record had that."""
    if imported.trained_on or not (record and store.has(record)):
        return imported.trained_on or []
    return list(read_build(store, record).training_data())


def is_the_same_verdict(locked: GateOutputs, found: GateOutputs) -> bool:
    """Before 0.3, a check did not record `lowerIsBetter`, which is no reason to judge it again."""
    unmarked = [check.model_copy(update={"lower_is_better": None}) for check in found.checks]
    return locked in (found, found.model_copy(update={"checks": unmarked}))


def heeded_declared_data(result: CheckResult) -> bool:
    """Return whether the datasets that an import declares counted as seen in choosing its rows."""
    return result.metric_version >= 3


def version_of(score: Score) -> int:
    return score.metric_version or 1


def oldest_usable(task: Task) -> int:
    """Return the oldest version that tokenised these rows as today's does. No evidence tells."""
    from soupctl_reconcilers.llm.data.encoder import encoder_for

    records = [record for _, record in task.conversations if "messages" in record]
    if task.check.traits.generates or not records:
        return 1
    inline = task.markers.native and any(task.expected(r) != expected(r) for r in records)
    return 2 if inline or encoder_for(task.model).splits_a_token else 1


def score_stands(score: Score, check: Check, file: str, context: Context) -> bool:
    """Return whether today's metric would give this score."""

    def compute() -> bool:
        evidence = Evidence.read(context.store, score.evidence)
        try:
            rows = regraded(score, evidence, check, file)
        except SoupError:
            return False
        same_marks = [row["score"] for row in rows] == [row["score"] for row in evidence.rows]
        return same_marks and summarise(check, rows).standard_error == score.standard_error

    if version_of(score) >= METRIC_VERSION:
        return True
    with suppress(BlobError):
        is_known = not check.traits.runs_user_code  # What these loaded is not.
        return is_known and context.cache.memo("score stands", score.evidence, compute=compute)
    return False


def regraded(score: Score, evidence: Evidence, check: Check, file: str) -> list[dict[str, Any]]:
    """Return the evidence's rows with today's marks. Raise if its answers cannot be read again."""
    rows, regrade = evidence.rows, METRICS[check.metric].regrade
    has_defaults = check.metric == "toolCall" and any(
        row["score"] < 1 and "'default':" in str(row["record"].get("tools")) for row in rows
    )
    if has_defaults or (version_of(score) == 1 and "stopped" in rows[0] and _has_markers(rows)):
        raise SoupError(f"the answers to `{check.name}` are now read otherwise")
    if regrade is None:
        return rows
    answers = [Answer(row["output"], row["output"], stopped=row["stopped"]) for row in rows]
    marks = regrade(task_of(evidence, check, file), answers)
    return [
        row if row.get("unfinished") else row | {"score": mark.score}
        for row, mark in zip(rows, marks, strict=True)
    ]


def task_of(evidence: Evidence, check: Check, file: str) -> Task:
    rows = [(row["row"], row["record"]) for row in evidence.rows]
    return Task(check, rows, None, file, Progress(), Markers(**evidence.header.get("markers", {})))


def _has_markers(rows: list[dict[str, Any]]) -> bool:
    """A template's markers are in every answer, unlike a stray token."""
    everywhere = set.intersection(*(set(_CONTROL_TOKEN.findall(row["output"])) for row in rows))
    unexpected = any(token not in _wanted(rows[0]) for token in everywhere)
    return unexpected or any(_THINKS.search(row["output"] + _wanted(row)) for row in rows)


def _wanted(row: dict[str, Any]) -> str:
    return expected(with_answer(row["record"], row["record"].get("chosen", [])))
