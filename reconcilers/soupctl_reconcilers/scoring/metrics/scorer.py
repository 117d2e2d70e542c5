"""`python`: a function in a workspace file grades each answer."""

from collections.abc import Callable

from soupctl_reconcilers.grading import user_functions
from soupctl_reconcilers.scoring.metrics.generated import Answers
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Task, expected


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    assert task.check.file is not None
    assert task.loads is not None
    score = user_functions.load(task.file, task.check.file[1], task.check.function, task.loads)
    wanted = task.expected if task.markers.native else expected
    return lambda answers: [
        RowScore(
            0 if answer.unfinished else score(answer.content, wanted(record), record, f"row {n}")
        )
        for answer, (n, record) in zip(answers, task.conversations, strict=True)
    ]
