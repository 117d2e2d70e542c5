"""`jsonFields`: the share of the expected object's fields that an answer has right."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.gate.metrics.generated import Answers, require_expected
from soupctl_reconcilers.gate.metrics.metric import RowScore, Task
from soupctl_reconcilers.grading.json_answers import fields
from soupctl_reconcilers.records.record import Message

MAX_FIELDS = 100


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    require_expected(task, fields, "is not a JSON object")
    expected = [fields(task.expected(record)) for _, record in task.conversations]
    if len(set().union(*expected)) > MAX_FIELDS:
        raise SoupError(
            f"the expected answers have over {MAX_FIELDS} fields, and each is named in the release",
            "use `exactMatch` or `python`",
        )
    return lambda answers: [
        _grade(fields(answer.reply), wanted)
        for answer, wanted in zip(answers, expected, strict=True)
    ]


def commonest_values(task: Task, answers: Sequence[Message]) -> str:
    """Return the object that has each field's commonest value, though no row may have them all."""
    counts = defaultdict[tuple[str, ...], Counter[str]](Counter)
    for answer in answers:
        for path, value in fields(task.markers.text_of(answer["content"])).items():
            counts[path][value] += 1
    whole: dict[str, Any] = {}
    for path in sorted(filter(None, counts), key=lambda path: -counts[path].total()):
        holder = whole
        for key in path[:-1]:
            holder = holder.setdefault(key, {}) if isinstance(holder, dict) else holder
        if isinstance(holder, dict):
            holder.setdefault(path[-1], json.loads(counts[path].most_common(1)[0][0]))
    return json.dumps(whole)


def _grade(given: dict[tuple[str, ...], str], wanted: dict[tuple[str, ...], str]) -> RowScore:
    marks = {".".join(path): float(given.get(path) == value) for path, value in wanted.items()}
    return RowScore(fmean(marks.values()), parts={name: marks[name] for name in marks if name})
