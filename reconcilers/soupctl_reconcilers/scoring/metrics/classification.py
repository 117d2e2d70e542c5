"""`classification`: each answer is one label, and every class counts the same."""

from collections import Counter
from collections.abc import Callable, Sequence

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.records.labels import MOST_LABELS
from soupctl_reconcilers.scoring.metrics.generated import Answers, require_expected
from soupctl_reconcilers.scoring.metrics.matching import normalised, require_words
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Task

_LONGEST = 80


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    require_words(task, ignore := task.check.ignore)
    require_expected(
        task, lambda text: len(text) <= _LONGEST, f"is no label: it has over {_LONGEST} characters"
    )
    labels = [normalised(task.expected(record), ignore) for _, record in task.conversations]
    if len(set(labels)) > MOST_LABELS:
        raise SoupError(f"the rows expect over {MOST_LABELS:,} labels", "use `exactMatch`")

    def grade(label: str, given: str | None) -> RowScore:
        return RowScore(float(given == label), shown={"label": label, "given": given})

    return lambda answers: [
        grade(
            label, None if answer.unfinished else normalised(answer.reply, ignore)[: _LONGEST * 4]
        )
        for label, answer in zip(labels, answers, strict=True)
    ]


def accuracy_when_shuffled(given: Sequence[str], labels: Sequence[str]) -> list[float]:
    """Return each row's chance of being right with the answer that another row was given."""
    counts = Counter(given)
    pairs = zip(given, labels, strict=True)
    return [(counts[label] - (own == label)) / (len(given) - 1) for own, label in pairs]
