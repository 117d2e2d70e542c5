"""`classification`: each answer is one label, and every class counts the same."""

from collections import Counter
from collections.abc import Callable, Sequence

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.records.labels import MOST_LABELS
from soupctl_reconcilers.records.sensitive import is_personal
from soupctl_reconcilers.scoring.metrics.generated import Answers, require_expected
from soupctl_reconcilers.scoring.metrics.matching import normalised, require_words
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Task

_LONGEST, _MOST_UNREPEATED = 80, 100
"""Labels are named in the lock and in reports, so answers that may be rows' own are refused."""


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    require_words(task, ignore := task.check.ignore)
    require_expected(
        task, lambda text: len(text) <= _LONGEST, f"is no label: it has over {_LONGEST} characters"
    )
    expected = [task.expected(record).strip() for _, record in task.conversations]
    spelt = {
        normalised(text, ignore): text for text, _ in reversed(Counter(expected).most_common())
    }
    if len(spelt) > MOST_LABELS or len(spelt) == len(expected) > _MOST_UNREPEATED:
        raise SoupError(f"{len(spelt):,} different answers are no labels", "use `exactMatch`")
    private = {label for label in spelt.values() if is_personal("", label)}
    require_expected(task, lambda text: text.strip() not in private, "looks like personal data")

    def grade(text: str, answer: Answer) -> RowScore:
        """A class goes by its commonest spelling. An answer that is no label is given none."""
        label = spelt[normalised(text, ignore)]
        given = None if answer.unfinished else spelt.get(normalised(answer.reply, ignore))
        return RowScore(float(given == label), shown={"label": label, "given": given})

    return lambda answers: list(map(grade, expected, answers))


def accuracy_when_shuffled(given: Sequence[str], labels: Sequence[str]) -> list[float]:
    """Return each row's chance of being right with the answer that another row was given."""
    counts = Counter(given)
    pairs = zip(given, labels, strict=True)
    return [(counts[label] - (own == label)) / (len(given) - 1) for own, label in pairs]
