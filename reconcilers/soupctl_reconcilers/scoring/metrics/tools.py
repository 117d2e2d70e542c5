"""`toolCall`: every answer is asked for in its own context, and its calls are compared."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat

from soupctl_reconcilers.grading.calls import Calls, comparable, without_defaults
from soupctl_reconcilers.grading.turns import Answer, is_trained
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.responders.responder import Responder
from soupctl_reconcilers.scoring.metrics.generated import FREE_FORM
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Scored, Task, commonest, greedy


def admit(task: Task) -> None:
    from soupctl_reconcilers.llm.inference.parsing import parser_for

    task.token_limit(task.conversations, FREE_FORM)
    read_back = parser_for(task.model).read_back
    task.refuse(
        (n for n, turn in questions(task) if read_back(turn).calls != _wanted(turn)),
        "its calls cannot be read back from the way the chat template writes them",
        "give the tools' parameters their types; failing that, use `metric: python`",
    )


def score(task: Task, model: Responder) -> Scored:
    turns = list(questions(task))
    limit = task.token_limit(turns, FREE_FORM)
    return Scored(_by_row(task, model.answers(turns, limit, task.to_think)), greedy(task, limit))


def guess(task: Task, answers: Sequence[Message]) -> list[RowScore]:
    usual = commonest(task, answers, gist)
    said = usual["content"] or gist(usual)
    return _by_row(task, repeat(Answer(usual["content"], said, calls=_calls(usual))))


def gist(turn: Message) -> str:
    """Answers that call nothing are all alike, since their words are not compared."""
    return str(sorted(_calls(turn).elements()))


def _by_row(task: Task, answers: Iterable[Answer]) -> list[RowScore]:
    answered = zip((turn for _, turn in questions(task)), answers, strict=False)
    return [
        grade([next(answered) for turn in record["messages"] if is_trained(turn)])
        for _, record in task.conversations
    ]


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


def questions(task: Task) -> Iterator[Row]:
    for number, record in task.conversations:
        for end, turn in enumerate(record["messages"], 1):
            if is_trained(turn):
                yield number, record | {"messages": record["messages"][:end]}


def _wanted(turn: Record) -> Calls:
    return _calls(turn["messages"][-1])


def _calls(turn: Message) -> Calls:
    functions = (call["function"] for call in turn.get("tool_calls", ()))
    return Calls(comparable(function["name"], function["arguments"]) for function in functions)


def _marks(turn: Record, answer: Answer) -> Iterator[tuple[str, bool]]:
    tools = turn.get("tools", ())
    wanted = without_defaults(_wanted(turn), tools)
    given = answer.calls and without_defaults(answer.calls, tools)
    right = given == wanted and bool(answer.reply.strip())
    if turn["messages"][-2]["role"] == "tool":
        yield "afterResult", right
    else:
        yield ("noCall", "single", "parallel")[min(wanted.total(), 2)], right
    if wanted:
        yield "name", given is not None and _names(given) == _names(wanted)


def _names(calls: Calls) -> list[str]:
    return sorted(name for name, _ in calls.elements())
