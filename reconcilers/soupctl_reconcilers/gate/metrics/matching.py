"""Metrics that compare an answer with the expected one, or check its form."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from decimal import Decimal

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Ignorable
from soupctl_reconcilers.gate.metrics.generated import Marker, require_expected
from soupctl_reconcilers.gate.metrics.metric import Task, last_answer
from soupctl_reconcilers.grading.answers import final_number, is_json, schema_test, words

_ARTICLES = re.compile(r"\b(?:a|an|the)\b\s*", re.IGNORECASE)


def normalised(text: str, ignore: Collection[Ignorable]) -> str:
    if "case" in ignore:
        text = text.casefold()
    if "punctuation" in ignore:
        text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
    if "articles" in ignore:
        text = _ARTICLES.sub("", text)
    return " ".join(text.split()) if "spacing" in ignore else text.strip()


def exact_match(task: Task) -> Marker:
    ignore = task.check.ignore
    _require_words(task, ignore)
    return lambda answer, wanted: normalised(answer, ignore) == normalised(wanted, ignore)


def contains(task: Task) -> Marker:
    ignore, text = task.check.ignore, task.check.text
    if text is None:
        _require_words(task, ignore)
    elif not normalised(text, ignore):
        raise SoupError("`text` is blank once `ignore` is applied", "look for something else")
    return lambda answer, wanted: normalised(text or wanted, ignore) in normalised(answer, ignore)


def regex(task: Task) -> Marker:
    assert task.check.pattern is not None
    pattern = re.compile(task.check.pattern)
    return lambda answer, _: pattern.search(answer.strip()) is not None


def numeric(task: Task) -> Marker:
    require_expected(task, lambda wanted: final_number(wanted) is not None, "holds no number")
    tolerance = Decimal(str(task.check.tolerance))

    def mark(answer: str, wanted: str) -> bool:
        given, right = final_number(answer), final_number(wanted)
        return given is not None and right is not None and abs(given - right) <= tolerance

    return mark


def token_f1(task: Task) -> Marker:
    def bag(text: str) -> Counter[str]:
        return Counter(words(normalised(text, ("punctuation", "articles"))))

    def mark(answer: str, wanted: str) -> float:
        given, right = bag(answer), bag(wanted)
        return 2 * (given & right).total() / (given.total() + right.total())

    require_expected(task, bag, "has no words")
    return mark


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
