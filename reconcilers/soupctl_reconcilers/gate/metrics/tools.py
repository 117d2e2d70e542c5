"""`toolCall`: every answer is asked for in its own context, and its calls are compared."""

from collections.abc import Iterator
from itertools import groupby

from soupctl_reconcilers.gate.metrics.generated import FREE_FORM
from soupctl_reconcilers.gate.metrics.metric import RowScore, Scored, Subject, Task, greedy
from soupctl_reconcilers.grading.calls import Calls, comparable
from soupctl_reconcilers.grading.turns import Answer, is_trained
from soupctl_reconcilers.records.record import Record, Row


def admit(task: Task) -> None:
    from soupctl_reconcilers.llm.inference.parsing import parser_for

    task.token_limit(task.conversations, FREE_FORM)
    read_back = parser_for(task.base).read_back
    task.refuse(
        (n for n, turn in _turns(task) if read_back(turn).calls != _wanted(turn)),
        "its calls cannot be read back from the way the chat template writes them",
        "give the tools' parameters their types; failing that, use `metric: python`",
    )


def score(task: Task, subject: Subject) -> Scored:
    turns = list(_turns(task))
    limit = task.token_limit(turns, FREE_FORM)
    answers = zip(turns, subject.answers(task, turns, limit), strict=True)
    rows = []
    for _, record in task.conversations:
        own = [next(answers) for turn in record["messages"] if is_trained(turn)]
        rows.append(grade([(turn, answer) for (_, turn), answer in own]))
    return Scored(rows, greedy(task, limit))


def grade(turns: list[tuple[Record, Answer]]) -> RowScore:
    """A row counts as right, overall or in one figure, if all its turns that belong there are."""
    marks = sorted(mark for turn, answer in turns for mark in _marks(turn, answer))
    parts = {
        part: float(all(right for _, right in found))
        for part, found in groupby(marks, lambda mark: mark[0])
    }
    output = "\n".join(answer.reply for _, answer in turns)
    unfinished = any(answer.unfinished for _, answer in turns)
    return RowScore(min(parts.values()), 1, {"output": output}, parts, unfinished)


def _turns(task: Task) -> Iterator[Row]:
    for number, record in task.conversations:
        for end, turn in enumerate(record["messages"], 1):
            if is_trained(turn):
                yield number, record | {"messages": record["messages"][:end]}


def _wanted(turn: Record) -> Calls:
    functions = (call["function"] for call in turn["messages"][-1].get("tool_calls", ()))
    return Calls(comparable(function["name"], function["arguments"]) for function in functions)


def _marks(turn: Record, answer: Answer) -> Iterator[tuple[str, bool]]:
    wanted, given = _wanted(turn), answer.calls
    right = given == wanted and bool(answer.reply.strip())
    if turn["messages"][-2]["role"] == "tool":
        yield "afterResult", right
    else:
        yield ("noCall", "single", "parallel")[min(wanted.total(), 2)], right
    if wanted:
        yield "name", given is not None and _names(given) == _names(wanted)


def _names(calls: Calls) -> list[str]:
    return sorted(name for name, _ in calls.elements())
