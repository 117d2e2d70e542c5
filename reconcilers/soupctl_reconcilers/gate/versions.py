"""Metric versions, and which scores from before version 2 still stand.

Version 2 reads an answer without its reasoning, and keeps numbers and words whole. A score that
neither correction touches keeps its version, so an upgrade scores only what was scored wrongly.
"""

import re
from contextlib import suppress
from typing import Any

from soupctl_crds.gate import BY_LIKELIHOOD, Check
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.gate.metrics import direction
from soupctl_reconcilers.gate.metrics.matching import COMPARISONS
from soupctl_reconcilers.gate.metrics.metric import Task, expected, with_answer
from soupctl_reconcilers.outputs import Score
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError

_THINKS = re.compile(r"</?think>|\[/?THINK\]")
_CONTROL_TOKEN = re.compile(r"<[|/][^<>\s]+>|<[^<>\s]+\|>")


def version_for(task: Task) -> int:
    check, records = task.check, [r for _, r in task.conversations if "messages" in r]
    inline = any(task.expected(record) != expected(record) for record in records)
    if check.metric in BY_LIKELIHOOD:
        from soupctl_reconcilers.llm.data.encoder import encoder_for

        retokenised = records and encoder_for(task.base).splits_a_token
        return 2 if retokenised or (inline and task.markers.native) else 1
    by_words = check.metric in ("contains", "tokenF1") or "punctuation" in check.ignore
    return 2 if by_words or inline or not task.markers.are_plain else 1


def stands(score: Score, check: Check, context: Context) -> bool:
    """Whether today's metric would give this score. Without its evidence, it is taken to."""
    if score.unfinished:  # They were given the worst score, which depends on the direction.
        return score.direction == direction(check)
    if score.metric_version or check.metric in BY_LIKELIHOOD:
        return True

    def compute() -> bool:
        rows = Evidence.read(context.store, score.evidence).rows
        return not (_has_markers(rows) or any(_is_misgraded(row, check) for row in rows))

    with suppress(BlobError):
        return context.cache.memo("score stands", score.evidence, compute=compute)
    return True


def _has_markers(rows: list[dict[str, Any]]) -> bool:
    """A template's markers are in every answer, unlike a stray token."""
    everywhere = set.intersection(*(set(_CONTROL_TOKEN.findall(row["output"])) for row in rows))
    unexpected = any(token not in _wanted(rows[0]) for token in everywhere)
    return unexpected or any(_THINKS.search(row["output"] + _wanted(row)) for row in rows)


def _is_misgraded(row: dict[str, Any], check: Check) -> bool:
    compare = COMPARISONS.get(check.metric)
    return compare is not None and compare(check, row["output"], _wanted(row)) != row["score"]


def _wanted(row: dict[str, Any]) -> str:
    return expected(with_answer(row["record"], row["record"].get("chosen", [])))
