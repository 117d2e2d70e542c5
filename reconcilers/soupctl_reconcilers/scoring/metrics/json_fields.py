"""`jsonFields`: the share of the fields, expected or given, that an answer has right."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from statistics import fmean
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.json_answers import fields
from soupctl_reconcilers.records.record import Message
from soupctl_reconcilers.scoring.metrics.generated import Answers, require_expected
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Task

MAX_FIELDS = 100
_COMPARED = 1000
Fields = dict[tuple[str, ...], str]


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    require_expected(task, fields, "is not a JSON object")
    expected = [fields(task.expected(record)) for _, record in task.conversations]
    if len(known := set().union(*expected)) > MAX_FIELDS:
        raise SoupError(
            f"the expected answers have over {MAX_FIELDS} fields, and each is named in the release",
            "use `exactMatch` or `python`",
        )
    return lambda answers: [
        _grade(fields(answer.reply), wanted, known)
        for answer, wanted in zip(answers, expected, strict=True)
    ]


def commonest_values(task: Task, answers: Sequence[Message]) -> str:
    """Return the commonest object or, if it does better, each usual field's commonest value."""
    texts = Counter(task.markers.text_of(answer["content"]) for answer in answers)
    objects = [(fields(text), rows) for text, rows in texts.most_common(_COMPARED)]
    counts = defaultdict[tuple[str, ...], Counter[str]](Counter)
    for found, rows in objects:
        for path, value in found.items():
            counts[path][value] += rows
    whole: dict[str, Any] = {}
    half = sum(rows for _, rows in objects) / 2
    for path in (path for path in counts if path and counts[path].total() > half):
        holder = whole
        for key in path[:-1]:
            holder = holder.setdefault(key, {})
        holder[path[-1]] = json.loads(counts[path].most_common(1)[0][0])

    def fit(text: str) -> float:
        given = fields(text)
        return sum(_grade(given, wanted, ()).score * rows for wanted, rows in objects if wanted)

    return max(json.dumps(whole), texts.most_common(1)[0][0], key=fit)


def _grade(given: Fields, wanted: Fields, known: Container[tuple[str, ...]]) -> RowScore:
    """An invented field is a wrong one, but gets no score of its own."""
    marks = {path: float(given.get(path) == wanted.get(path)) for path in wanted | given}
    parts = {".".join(path): mark for path, mark in marks.items() if path and path in known}
    return RowScore(fmean(marks.values()), parts=parts)
