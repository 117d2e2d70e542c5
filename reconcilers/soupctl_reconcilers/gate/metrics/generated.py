"""The shape of every metric that has the model answer each row, and grades what it says."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from soupctl_reconcilers.gate.metrics.metric import (
    Metric,
    RowScore,
    Scored,
    Subject,
    Task,
    expected,
    greedy,
)

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.inference.scoring import Generation

FREE_FORM = 256
"""The fewest tokens allowed by default where an answer may be wordier than the expected one."""

Answers = Sequence["Generation"]
Grader = Callable[[Task], Callable[[Answers], list[RowScore]]]
"""Raises if the rows do not suit it, and else returns what grades the answers to them."""
Marker = Callable[[str, str], float]
"""From an answer and the expected one to a score."""


def generated(grader: Grader, *, room: int = FREE_FORM, **traits: Any) -> Metric:
    def admit(task: Task) -> None:
        task.token_limit(task.conversations, room)
        grader(task)

    def score(task: Task, subject: Subject) -> Scored:
        limit = task.token_limit(task.conversations, room)
        answers = subject.answers(task.conversations, limit)
        rows = [
            replace(row, shown={"output": answer.text, "stopped": answer.stopped, **row.shown})
            for row, answer in zip(grader(task)(answers), answers, strict=True)
        ]
        return Scored(rows, greedy(limit))

    return Metric(admit, score, **traits)


def marked(marker_for: Callable[[Task], Marker], **traits: Any) -> Metric:
    """For a metric that needs only each answer and the expected one."""

    def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
        mark = marker_for(task)
        return lambda answers: [
            RowScore(float(mark(answer.text, expected(record))))
            for answer, (_, record) in zip(answers, task.conversations, strict=True)
        ]

    return generated(grader, **traits)


def require_expected(task: Task, usable: Callable[[str], object], what: str) -> None:
    unusable = (number for number, record in task.conversations if not usable(expected(record)))
    task.refuse(unusable, f"the expected answer {what}", "use another metric, or other rows")
