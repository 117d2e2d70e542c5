"""`python`: a function in a workspace file grades each answer."""

from collections.abc import Callable

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading import user_functions
from soupctl_reconcilers.grading.user_functions import MAX_FIGURES, Marks
from soupctl_reconcilers.scoring.metrics.generated import Answers
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Task, expected


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    assert task.check.file is not None
    assert task.loads is not None
    score = user_functions.load(task.file, task.check.file[1], task.check.function, task.loads)
    wanted = task.expected if task.markers.native else expected

    def grade(answers: Answers) -> list[RowScore]:
        marks = [
            Marks(0, {}) if said.unfinished else score(said.content, wanted(row), row, f"row {n}")
            for said, (n, row) in zip(answers, task.conversations, strict=True)
        ]
        if len({name for each in marks for name in each.figures}) > MAX_FIGURES:
            message = f"the scorer returned over {MAX_FIGURES} figures, and each is attested"
            raise SoupError(message, "return the same few keys for every row")
        return [RowScore(each.score, parts=each.figures) for each in marks]

    return grade
