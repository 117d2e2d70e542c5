"""The shape of every metric that has the model answer each row, and grades what it says."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from soupctl_reconcilers.grading.turns import Answer, last_answer
from soupctl_reconcilers.records.record import Message
from soupctl_reconcilers.responders.responder import Responder
from soupctl_reconcilers.scoring.metrics.metric import (
    Metric,
    RowScore,
    Scored,
    Task,
    commonest,
    greedy,
)

FREE_FORM = 256
"""The fewest tokens allowed by default where an answer may be wordier than the expected one."""

Answers = Sequence[Answer]
Grader = Callable[[Task], Callable[[Answers], list[RowScore]]]
"""Raises if the rows do not suit it, and else returns what grades the answers to them."""
Marker = Callable[[str, str], float]
"""From an answer and the expected one to a score."""


def generated(
    grader: Grader,
    *,
    room: int = FREE_FORM,
    compares: bool = False,
    is_pure: bool = True,
    usual: Callable[[Task, Sequence[Message]], str] | None = None,
    requires: Callable[[Task], None] = lambda _: None,
    **traits: Any,
) -> Metric:
    """Make a metric of a grader.

    `compares` says that it grades against each row's expected answer, and `is_pure` that it runs
    no code of the user's and asks nobody. `usual` gives the answer that stands for the commonest,
    and `requires` is a test of the rows that only the training stack can make.
    """

    def admit(task: Task) -> None:
        task.token_limit(task.conversations, room)
        if not task.markers.are_plain:
            _require_readable(task)
        requires(task)
        grader(task)

    def score(task: Task, model: Responder) -> Scored:
        limit = task.token_limit(task.conversations, room)
        answers = model.answers(task.conversations, limit, task.to_think)
        return Scored(graded(task, answers), greedy(task, limit))

    def graded(task: Task, answers: Answers) -> list[RowScore]:
        return [
            replace(row, shown=evidence_of(answer) | row.shown, unfinished=answer.unfinished)
            for row, answer in zip(grader(task)(answers), answers, strict=True)
        ]

    def guess(task: Task, answers: Sequence[Message]) -> list[RowScore]:
        said = usual(task, answers) if usual else commonest(task, answers, metric.gist)["content"]
        text = task.markers.text_of(said)
        return graded(task, [Answer(text, text)] * len(task.rows))

    metric = Metric(
        admit,
        score,
        score_answers=score,
        regrade=graded if is_pure else None,
        guess=guess if compares else None,
        **traits,
    )
    return metric


def marked(marker_for: Callable[[Task], Marker], *, reads: str = "text", **traits: Any) -> Metric:
    """Make a metric that needs only the expected text, and one part of an `Answer`."""

    def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
        mark = marker_for(task)
        return lambda answers: [
            RowScore(float(mark(getattr(answer, reads), task.expected(record))))
            for answer, (_, record) in zip(answers, task.conversations, strict=True)
        ]

    return generated(grader, **traits)


def _require_readable(task: Task) -> None:
    """Raise where even the right answer would be marked wrong."""
    from soupctl_reconcilers.llm.inference.parsing import parser_for

    read_back = parser_for(task.model).read_back
    task.refuse(
        (
            number
            for number, record in task.conversations
            if "tool_calls" not in record["messages"][last_answer(record)]
            and read_back(record).text.split() != task.expected(record).split()
        ),
        "its answer cannot be read back from the way the chat template writes it",
        "use other rows, or set `Model.spec.chatTemplate` to another template",
    )


def evidence_of(answer: Answer) -> dict[str, Any]:
    thought = {"reasoning": answer.reasoning} if answer.reasoning else {}
    return {"output": answer.reply, "stopped": answer.stopped, **thought}


def require_expected(task: Task, usable: Callable[[str], object], what: str) -> None:
    unusable = (
        number for number, record in task.conversations if not usable(task.expected(record))
    )
    task.refuse(unusable, f"the expected answer {what}", "use another metric, or other rows")
