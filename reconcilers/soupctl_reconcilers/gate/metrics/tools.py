"""`toolCall`: every assistant turn is asked for in its own context, and its calls are compared."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from soupctl_reconcilers.gate.metrics.generated import FREE_FORM
from soupctl_reconcilers.gate.metrics.metric import RowScore, Scored, Subject, Task, greedy
from soupctl_reconcilers.records.record import Record, Row

Calls = Counter[tuple[str, str]]
"""Names with their arguments, in no order."""

_OPENS_A_CALL = re.compile(r'<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|\{\s*"name"\s*:.*"argum')
_NAMED_OUTSIDE = re.compile(r"(?:\[TOOL_CALLS\]([\w.-]+).*\[ARGS\]|<function=([\w.-]+)>)\s*$")


def admit(task: Task) -> None:
    from soupctl_reconcilers.llm.tokens import marked

    task.token_limit(task.conversations, FREE_FORM)

    def as_rendered(record: Record) -> str:
        return [text for text, trained in marked(task.base, record) if trained][-1]

    task.refuse(
        (n for n, turn in _turns(task) if read_calls(as_rendered(turn)) != _wanted(turn)),
        "its calls cannot be read back from the way the chat template writes them",
        "use a template that writes calls as JSON, or `metric: python`",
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


def read_calls(answer: str) -> Calls | None:
    """None if it sets out to call a tool, and the call cannot be read."""
    answer, calls, position = answer.rpartition("</think>")[2], Calls(), 0
    while (start := answer.find("{", position)) >= 0:
        try:
            value, end = json.JSONDecoder().raw_decode(answer, start)
            outside = _NAMED_OUTSIDE.search(answer, position, start)
            value = {"name": outside[1] or outside[2], "arguments": value} if outside else value
            calls.update(_call(value))
        except (ValueError, RecursionError):
            end = start + 1
        position = end
    begun = max(answer.count("<tool_call>"), bool(_OPENS_A_CALL.search(answer)))
    return None if begun > calls.total() else calls


def _call(value: dict[str, Any]) -> Iterator[tuple[str, str]]:
    function = value["function"] if isinstance(value.get("function"), dict) else value
    arguments = function.get("arguments", function.get("parameters"))
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if isinstance(function.get("name"), str) and isinstance(arguments, dict):
        yield function["name"], _comparable(arguments)


def _comparable(arguments: dict[str, Any]) -> str:
    """The order of keys does not count, nor 2 against 2.0; 2 against "2" does."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.dumps(json.loads(json.dumps(arguments), parse_float=number), sort_keys=True)


def _turns(task: Task) -> Iterator[Row]:
    for number, record in task.conversations:
        for end, turn in enumerate(record["messages"], 1):
            if turn["role"] == "assistant":
                yield number, record | {"messages": record["messages"][:end]}


def _wanted(turn: Record) -> Calls:
    functions = (call["function"] for call in turn["messages"][-1].get("tool_calls", ()))
    return Calls((function["name"], _comparable(function["arguments"])) for function in functions)


def _marks(turn: Record, answer: str) -> Iterator[tuple[str, bool]]:
    wanted, given = _wanted(turn), read_calls(answer)
    right = given == wanted and bool(answer.strip())
    if turn["messages"][-2]["role"] == "tool":
        yield "afterResult", right
    else:
        yield ("noCall", "single", "parallel")[min(wanted.total(), 2)], right
    if wanted:
        yield "name", given is not None and _names(given) == _names(wanted)


def _names(calls: Calls) -> list[str]:
    return sorted(name for name, _ in calls.elements())
