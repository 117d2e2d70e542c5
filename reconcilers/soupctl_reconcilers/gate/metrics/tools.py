"""`toolCall`: every assistant turn is asked for in its own context, and its calls are compared."""

from collections.abc import Iterator
from itertools import groupby

from soupctl_reconcilers.gate.metrics.calls import Calls, comparable, read_calls
from soupctl_reconcilers.gate.metrics.generated import FREE_FORM
from soupctl_reconcilers.gate.metrics.metric import RowScore, Scored, Subject, Task, greedy
from soupctl_reconcilers.records.record import Record, Row


def admit(task: Task) -> None:
    from soupctl_reconcilers.llm.data.encoder import token_spans

    task.token_limit(task.conversations, FREE_FORM)

    def read_back(turn: Record) -> Calls | None:
        *_, rendered = (text for text, trained in token_spans(task.base, turn) if trained)
        return read_calls(rendered, turn.get("tools", ()))

    task.refuse(
        (n for n, turn in _turns(task) if read_back(turn) != _wanted(turn)),
        "its calls cannot be read back from the way the chat template writes them",
        "give the tools' parameters their types; failing that, use `metric: python`",
    )


def score(task: Task, subject: Subject) -> Scored:
    turns = list(_turns(task))
    limit = task.token_limit(turns, FREE_FORM)
    answers = zip(turns, subject.answers(turns, limit), strict=True)
    rows = []
    for _, record in task.conversations:
        own = [next(answers) for turn in record["messages"] if turn["role"] == "assistant"]
        rows.append(grade([(turn, answer.text) for (_, turn), answer in own]))
    return Scored(rows, greedy(limit))


def grade(turns: list[tuple[Record, str]]) -> RowScore:
    """A row counts as right, overall or in one figure, if all its turns that belong there are."""
    marks = sorted(mark for turn, answer in turns for mark in _marks(turn, answer))
    parts = {
        part: float(all(right for _, right in found))
        for part, found in groupby(marks, lambda mark: mark[0])
    }
    output = "\n".join(answer for _, answer in turns)
    return RowScore(min(parts.values()), shown={"output": output}, parts=parts)


def _turns(task: Task) -> Iterator[Row]:
    for number, record in task.conversations:
        for end, turn in enumerate(record["messages"], 1):
            if turn["role"] == "assistant":
                yield number, record | {"messages": record["messages"][:end]}


def _wanted(turn: Record) -> Calls:
    functions = (call["function"] for call in turn["messages"][-1].get("tool_calls", ()))
    return Calls(comparable(function["name"], function["arguments"]) for function in functions)


def _marks(turn: Record, answer: str) -> Iterator[tuple[str, bool]]:
    wanted, given = _wanted(turn), read_calls(answer, turn.get("tools", ()))
    right = given == wanted and bool(answer.strip())
    if turn["messages"][-2]["role"] == "tool":
        yield "afterResult", right
    else:
        yield ("noCall", "single", "parallel")[min(wanted.total(), 2)], right
    if wanted:
        yield "name", given is not None and _names(given) == _names(wanted)


def _names(calls: Calls) -> list[str]:
    return sorted(name for name, _ in calls.elements())
