"""Metrics that compare an answer with the expected one, or check its form."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import partial
from statistics import mean

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check, Ignorable
from soupctl_reconcilers.grading import words
from soupctl_reconcilers.grading.json_answers import json_type, schema_test
from soupctl_reconcilers.grading.numbers import final_number, readings
from soupctl_reconcilers.grading.patterns import is_found
from soupctl_reconcilers.grading.turns import last_answer
from soupctl_reconcilers.records.record import Message
from soupctl_reconcilers.scoring.metrics.generated import Marker, require_expected
from soupctl_reconcilers.scoring.metrics.metric import Task

_SHUFFLES = 50
_ARTICLES = re.compile(r"\b(?:a|an|the)\b\s*", re.IGNORECASE)


def normalised(text: str, ignore: Collection[Ignorable], for_punctuation: str = "") -> str:
    if "case" in ignore:
        text = text.casefold()
    text = words.composed(text)
    if "punctuation" in ignore:
        text = words.without_punctuation(text, for_punctuation)
    if "articles" in ignore:
        text = _ARTICLES.sub("", text)
    return " ".join(text.split()) if "spacing" in ignore else text.strip()


def exact_match(task: Task) -> Marker:
    require_words(task, task.check.ignore)
    return partial(_is_equal, task.check)


def contains(task: Task) -> Marker:
    ignore, text = task.check.ignore, task.check.text
    if text is None:
        require_words(task, ignore)
    elif not normalised(text, ignore):
        raise SoupError("`text` is blank once `ignore` is applied", "look for something else")
    return partial(_is_within, task.check)


def regex(task: Task) -> Marker:
    assert task.check.pattern is not None
    pattern = task.check.pattern
    return lambda answer, _: is_found(pattern, answer.strip())


def numeric(task: Task) -> Marker:
    """The expected answers tell whether `1,500` has a decimal comma."""
    require_expected(task, readings, "does not end on a number that can be read")
    found = [(number, readings(task.expected(record))) for number, record in task.conversations]
    marks = {mark for _, values in found if len(values) == 1 for mark in values}
    task.refuse(
        (number for number, values in found if len(marks) == len(set(values.values())) == 2),
        "its number reads two ways, as other rows have both decimal points and decimal commas",
        "write them all with one of the two",
    )
    return partial(_is_close, task.check, marks == {","})


def number_of(turn: Message) -> str:
    number = final_number(turn["content"])
    return turn["content"] if number is None else str(number.normalize())


def token_f1(task: Task) -> Marker:
    require_expected(task, _bag, "has no words")
    return lambda answer, wanted: _f1(_bag(answer), _bag(wanted))


def f1_when_shuffled(answers: Sequence[str], wanted: Sequence[str]) -> list[float]:
    """Return each row's mean F1 against the answers that other rows were given."""
    given = list(map(_bag, answers))
    steps = range(1, len(given), len(given) // _SHUFFLES + 1)
    return [
        mean(_f1(given[(at + step) % len(given)], right) for step in steps)
        for at, right in enumerate(map(_bag, wanted))
    ]


def json_valid(task: Task) -> Marker:
    """A bare `0` is JSON too, so the type must be the expected one, or an object or an array."""

    def mark(answer: str, wanted: str) -> bool:
        expected = json_type(wanted)
        return json_type(answer) in ((expected,) if expected else (dict, list))

    return mark


def json_schema(task: Task) -> Marker:
    assert task.check.schema_file is not None
    conforms = schema_test(task.file, task.check.schema_file)
    return lambda answer, _: conforms(answer)


def require_words(task: Task, ignore: Collection[Ignorable]) -> None:
    calling = (n for n, r in task.conversations if "tool_calls" in r["messages"][last_answer(r)])
    task.refuse(calling, "the expected answer calls a tool", "use `metric: toolCall`")
    require_expected(task, lambda wanted: normalised(wanted, ignore), "has no words")


def _is_equal(check: Check, answer: str, wanted: str) -> bool:
    return normalised(answer, check.ignore) == normalised(wanted, check.ignore)


def _is_within(check: Check, answer: str, wanted: str) -> bool:
    """Ignored punctuation may have joined two words, or parted them."""
    wanted, ignore = check.text or wanted, check.ignore
    return any(
        words.contains(normalised(answer, ignore, gap), normalised(wanted, ignore, gap))
        for gap in ("", " ")
    )


def _is_close(check: Check, decimal_comma: bool, answer: str, wanted: str) -> bool:
    given, right = (final_number(text, decimal_comma=decimal_comma) for text in (answer, wanted))
    tolerance = Decimal(str(check.tolerance))
    return given is not None and right is not None and abs(given - right) <= tolerance


def _f1(given: Counter[str], right: Counter[str]) -> float:
    return 2 * (given & right).total() / (given.total() + right.total() or 1)


def _bag(text: str) -> Counter[str]:
    """An answer such as `the`, or an emoji, has no word but itself."""
    return Counter(words.terms(normalised(text, ("punctuation", "articles"))) or text.split())
