"""The usual ways in which a fine-tune goes wrong while its main score looks well."""

from collections import Counter
from collections.abc import Callable

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.gate.metrics.generated import Answers, Marker, require_expected
from soupctl_reconcilers.gate.metrics.metric import RowScore, Task
from soupctl_reconcilers.grading.answers import words
from soupctl_reconcilers.records.patterns import is_refusal
from soupctl_reconcilers.records.prompts import fold

_PHRASE = 4


def over_refusal(task: Task) -> Marker:
    require_expected(task, lambda wanted: not is_refusal(wanted), "is itself a refusal")
    return lambda answer, _: is_refusal(answer)


def under_refusal(task: Task) -> Marker:
    return lambda answer, _: not is_refusal(answer)


def mode_collapse(task: Task) -> Callable[[Answers], list[RowScore]]:
    def grade(answers: Answers) -> list[RowScore]:
        folded = [fold(answer.reply) for answer in answers]
        [(commonest, _)] = Counter(folded).most_common(1)
        return [RowScore(float(answer == commonest)) for answer in folded]

    return grade


def repetition(task: Task) -> Marker:
    def mark(answer: str, _: str) -> float:
        phrases = _runs(answer, _PHRASE)
        return 1 - len(set(phrases)) / len(phrases) if phrases else 0

    return mark


def memorization(task: Task) -> Marker:
    length = task.check.words
    if not any(_runs(task.expected(record), length) for _, record in task.conversations):
        raise SoupError(
            f"no trained answer has {length:,} words, so `memorization` could find nothing",
            "lower `words`, or remove the check",
        )
    return lambda answer, trained: not set(_runs(answer, length)).isdisjoint(_runs(trained, length))


def stop_rate(task: Task) -> Callable[[Answers], list[RowScore]]:
    return lambda answers: [RowScore(float(answer.stopped)) for answer in answers]


def _runs(text: str, length: int) -> list[tuple[str, ...]]:
    said = words(text)
    return [tuple(said[start : start + length]) for start in range(len(said) - length + 1)]
