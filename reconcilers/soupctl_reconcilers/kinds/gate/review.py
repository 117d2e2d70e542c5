"""Judges a stored verdict again by the current rules, for `status`. It scores nothing."""

from collections.abc import Iterator

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers import migrations
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.gate.lookup import Measurement
from soupctl_reconcilers.outputs.gate import Readings
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.scoring import verdict
from soupctl_reconcilers.scoring.analysis import Rows, readings_of, summarise
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError


def objections(found: Measurement, context: Context) -> Iterator[str]:
    check, result = found.check, found.recorded
    if result is None or result.blocks or result.metric_version >= migrations.METRIC_VERSION:
        return
    try:
        verdict.require_in_range(check)
        status, detail = verdict.decide(check, _read_again(found, context), found.baseline)
    except BlobError:  # Its evidence or its rows are not here.
        return
    except SoupError as error:
        yield str(error)
    else:
        if status in ("failed", "error"):
            yield f"check `{check.name}` fails: {detail}"


def _read_again(found: Measurement, context: Context) -> Readings:
    """Grade the stored answers again, on the rows that are still unseen."""
    check, pool, readings = found.check, found.pool, found.readings
    assert pool is not None
    assert readings is not None
    if check.task:
        return readings
    survey, metric = pool.survey(context), METRICS[check.metric]
    unseen = {encode(record) for _, record in pool.rows(context)}
    scores, rows = dict(readings.scores), dict[str, Rows]()
    for who, score in scores.items():
        whole = Evidence.read(context.store, score.evidence)
        kept = [row for row in whole.rows if encode(row["record"]) in unseen]
        if not kept:
            raise SoupError(f"check `{check.name}` would now score other rows")
        evidence = Evidence(whole.header, kept)
        rows[who] = migrations.regraded(score, evidence, check, found.file)
    runs_code = check.traits.runs_user_code or metric.is_paid_for
    if metric.guess and survey.has_a_stock_answer and check.text is None and not runs_code:
        task = migrations.task_of(evidence, check, found.file)
        marks = metric.guess(task, list(pool.answers(context)))
        scores["commonest answer"] = readings.base_score
        rows["commonest answer"] = [
            row | {"score": mark.score} for row, mark in zip(kept, marks, strict=True)
        ]
    again = {
        who: score.model_copy(update=dict(summarise(check, rows[who])))
        for who, score in scores.items()
    }
    return readings_of(check, again, rows)
