"""`lmEval`: the harness puts its own prompts to the model, and gives a score for each row."""

import json
import sys
from contextlib import redirect_stdout
from math import isclose
from numbers import Real
from statistics import fmean
from typing import Any

from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.scoring.harness_tasks import require_runnable
from soupctl_reconcilers.scoring.metrics.metric import RowScore, Scored, Task


def admit(task: Task) -> None:
    require_extra("lm-eval", "`lmEval`")
    assert task.definition is not None
    assert task.loads is not None
    with task.loads.running(task.definition), redirect_stdout(sys.stderr):
        require_runnable(task.definition)


def score(task: Task, model: Local) -> Scored:
    with model.scorer as scorer:
        try:
            results = _evaluate(task, scorer.model)
        except Exception as error:  # A task's own code may raise anything.
            raise SoupError(
                f"the harness failed: {error!r:.300}", "try the task with `lm_eval`"
            ) from error
    [(name, samples)] = results["samples"].items()
    offered = [f"{metric},{each['filter']}" for each in samples for metric in each["metrics"]]
    wanted = task.check.measure
    if not (chosen := next((m for m in offered if wanted in (None, m, m.partition(",")[0])), None)):
        raise SoupError(f"`{name}` has no metric `{wanted}`", suggest(str(wanted), set(offered)))
    metric, _, kept = chosen.partition(",")
    rows = sorted(
        (each for each in samples if each["filter"] == kept), key=lambda each: each["doc_id"]
    )
    marks = [each[metric] for each in rows]
    if not (
        all(isinstance(m, Real) for m in marks)
        and isclose(fmean(marks), results["results"][name][chosen], abs_tol=1e-9)
    ):
        raise SoupError(
            f"`{metric}` is not a mean over rows", "choose a `measure` that is, such as `acc`"
        )
    return Scored(
        [
            RowScore(float(each[metric]), shown={"response": str(each["filtered_resps"])})
            for each in rows
        ],
        records=[
            (each["doc_id"] + 1, Record(text=json.dumps(each["doc"], default=str))) for each in rows
        ],
    )


def _evaluate(task: Task, model: Any) -> Any:
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    from soupctl_reconcilers.llm.data.encoder import encoder_for

    assert task.definition is not None
    assert task.loads is not None
    with task.loads.running(task.definition), redirect_stdout(sys.stderr):
        return simple_evaluate(
            HFLM(model, tokenizer=encoder_for(task.model).tokenizer, backend="causal"),
            tasks=[str(task.definition)],
            task_manager=TaskManager(include_defaults=False),
            limit=task.check.max_rows,
            bootstrap_iters=0,
            log_samples=True,
        )
