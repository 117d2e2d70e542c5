"""Scores in the store, listed by what was measured and kept apart from any threshold."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import asdict, replace
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_crds.identity import canonical, digest_bytes, digest_json, meaning_of
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import Pin, Score
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.scoring.analysis import mean, summarise
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Scored, Task
from soupctl_reconcilers.scoring.statistics import Scale
from soupctl_reconcilers.sources import loaded
from soupctl_reconcilers.store.builds import SCORES
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Condition, Store

_KEY_FORMAT = 1
_LARGEST_EXPONENT = 300
_LARGEST = 1e100


def method(check: Check, file: str) -> dict[str, Any]:
    """Return all that decides a score, apart from the rows and the model."""
    how = meaning_of(check.model_copy(update={"max_rows": None, "rival": None}))
    how |= {check.file[0]: digest_bytes(file.encode())} if check.file else {}
    return how | ({"function": check.function} if check.scorer else {})


def measurement_key(check: Check, file: str, rows: str, model: str, adapter: str | None) -> str:
    return digest_json([method(check, file), _KEY_FORMAT, rows, model, adapter])


def stored(key: str, context: Context, locked: Container[Score] = ()) -> Iterator[Score]:
    """Find the scores that are trusted and whose evidence is intact, the earliest first.

    For those that are `locked` as this measurement, no builder need have said so too.
    """
    store = context.store
    for digest in store.listed(SCORES, key):
        try:
            score = Score.model_validate_json(store.read(digest))
        except BlobError:
            continue
        is_intact = store.condition(score.evidence)[0] is Condition.INTACT
        if is_intact and builders.is_trusted(digest, None if score in locked else key, context):
            yield score


def is_fresh(score: Score, check: Check, context: Context) -> bool:
    """Return whether nothing has been edited that decided it, beyond what its key holds."""
    # Unfinished answers were given the worst score, which depends on the direction.
    is_turned = score.unfinished and score.direction != check.direction
    return not (is_turned or loaded.changed(score.loaded, context))


def is_stored(store: Store, key: str, score: Score) -> bool:
    return store.is_listed(SCORES, key, digest_json(score.plain()))


def record(
    context: Context, key: str, task: Task, scored: Scored, pin: Pin, invocation: dict[str, Any]
) -> Score:
    score = summed_up(context.store, task, scored, pin.plain(), invocation)
    context.store.append(SCORES, key, digest := context.store.put(canonical(score.plain())))
    context.scored[digest] = key
    return score


def summed_up(
    store: Store,
    task: Task,
    scored: Scored,
    environment: dict[str, Any],
    invocation: dict[str, Any],
) -> Score:
    """Store the evidence, and return the score, which no gate will find unless it is recorded."""
    scale = METRICS[task.check.metric].scale
    _require_numbers(task, scored, scale)
    if unfinished := sum(row.unfinished for row in scored.rows):
        scored = _with_unfinished_as_worst(scored, task.check.direction)
    header = {
        "check": method(task.check, task.file),
        "decoding": scored.decoding,
        **({} if task.markers.are_plain else {"markers": asdict(task.markers)}),
        "environment": environment,
        **scored.header,
        **invocation,
    }
    lines = [
        {"row": number, "record": record, "score": row.score, "weight": row.weight, **row.shown}
        for (number, record), row in zip(scored.records or task.rows, scored.rows, strict=True)
    ]
    parts = defaultdict(list)
    for line, row in zip(lines, scored.rows, strict=True):
        for part, mark in row.parts.items():
            parts[part].append(line | {"score": mark})
    is_foreign = task.check.traits.runs_user_code
    return Score(
        **dict(summarise(task.check, lines)),
        parts={part: mean(task.check, marks) for part, marks in parts.items()} or None,
        evidence=store.put(Evidence(header, lines).encoded()),
        environment=digest_json(environment),
        loaded=(task.loads and task.loads.files) or None,
        shares=(is_foreign and all(0 <= row.score <= 1 for row in scored.rows)) or None,
        unfinished=unfinished or None,
        direction=task.check.direction if unfinished else None,
        **invocation,
    )


def _with_unfinished_as_worst(scored: Scored, way: int) -> Scored:
    """0, or 1 where lower is better, unless a finished answer did worse still."""
    finished = [row.score for row in scored.rows if not row.unfinished]
    worst = min([0.0, *finished]) if way > 0 else max([1.0, *finished])
    rows = [
        replace(row, score=worst, shown=row.shown | {"unfinished": True}) if row.unfinished else row
        for row in scored.rows
    ]
    return replace(scored, rows=rows)


def _require_numbers(task: Task, scored: Scored, scale: Scale) -> None:
    limit = _LARGEST_EXPONENT if scale is Scale.EXPONENTIAL else _LARGEST
    for row in scored.rows:
        for number in (row.score, *row.parts.values(), *row.shown.get("losses", {}).values()):
            if not abs(number) <= limit:
                message = f"check `{task.check.name}` gave {number:g}, which is no score"
                raise SoupError(message, "train with a lower `learningRate`, or `precision: fp32`")
