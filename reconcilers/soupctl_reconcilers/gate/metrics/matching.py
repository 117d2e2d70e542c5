"""Metrics that compare an answer with the expected one, or check its form."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import partial

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check, Ignorable
from soupctl_reconcilers.gate.metrics.generated import Marker, require_expected
from soupctl_reconcilers.gate.metrics.metric import Task, last_answer
from soupctl_reconcilers.grading import answers
from soupctl_reconcilers.grading.answers import (
    final_number,
    is_json,
    schema_test,
    terms,
    without_punctuation,
)
from soupctl_reconcilers.grading.patterns import is_found

_ARTICLES = re.compile(r"\b(?:a|an|the)\b\s*", re.IGNORECASE)


def normalised(text: str, ignore: Collection[Ignorable], for_punctuation: str = "") -> str:
    if "case" in ignore:
        text = text.casefold()
    if "punctuation" in ignore:
        text = without_punctuation(text, for_punctuation)
    if "articles" in ignore:
        text = _ARTICLES.sub("", text)
    return " ".join(text.split()) if "spacing" in ignore else text.strip()


def exact_match(task: Task) -> Marker:
    _require_words(task, task.check.ignore)
    return partial(_is_equal, task.check)


def contains(task: Task) -> Marker:
    ignore, text = task.check.ignore, task.check.text
    if text is None:
        _require_words(task, ignore)
    elif not normalised(text, ignore):
        raise SoupError("`text` is blank once `ignore` is applied", "look for something else")
    return partial(_is_within, task.check)


def regex(task: Task) -> Marker:
    assert task.check.pattern is not None
    pattern = task.check.pattern
    return lambda answer, _: is_found(pattern, answer.strip())


def numeric(task: Task) -> Marker:
    require_expected(task, lambda wanted: final_number(wanted) is not None, "holds no number")
    return partial(_is_close, task.check)


def token_f1(task: Task) -> Marker:
    require_expected(task, _bag, "has no words")
    return partial(_f1, task.check)


def json_valid(task: Task) -> Marker:
    return lambda answer, _: is_json(answer)


def json_schema(task: Task) -> Marker:
    assert task.check.schema_file is not None
    conforms = schema_test(task.file, task.check.schema_file)
    return lambda answer, _: conforms(answer)


def _require_words(task: Task, ignore: Collection[Ignorable]) -> None:
    calling = (n for n, r in task.conversations if "tool_calls" in r["messages"][last_answer(r)])
    task.refuse(calling, "the expected answer calls a tool", "use `metric: toolCall`")
    require_expected(task, lambda wanted: normalised(wanted, ignore), "has no words")


def _is_equal(check: Check, answer: str, wanted: str) -> bool:
    return normalised(answer, check.ignore) == normalised(wanted, check.ignore)


def _is_within(check: Check, answer: str, wanted: str) -> bool:
    """Ignored punctuation may have joined two words, or parted them."""
    wanted, ignore = check.text or wanted, check.ignore
    return any(
        answers.contains(normalised(answer, ignore, gap), normalised(wanted, ignore, gap))
        for gap in ("", " ")
    )


def _is_close(check: Check, answer: str, wanted: str) -> bool:
    given, right = final_number(answer), final_number(wanted)
    tolerance = Decimal(str(check.tolerance))
    return given is not None and right is not None and abs(given - right) <= tolerance


def _f1(check: Check, answer: str, wanted: str) -> float:
    given, right = _bag(answer), _bag(wanted)
    return 2 * (given & right).total() / (given.total() + right.total())


def _bag(text: str) -> Counter[str]:
    return Counter(terms(normalised(text, ("punctuation", "articles"))))


COMPARISONS: dict[str, Callable[[Check, str, str], float]] = {
    "exactMatch": _is_equal,
    "contains": _is_within,
    "numeric": _is_close,
    "tokenF1": _f1,
}
