"""Fills in each check as far as its inputs, the lock and the store allow. It loads no model."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_crds.identity import digest_json
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.gate import scores, tasks, versions
from soupctl_reconcilers.gate.analysis import analyse
from soupctl_reconcilers.gate.baseline import Gate
from soupctl_reconcilers.gate.nodes import subject_of
from soupctl_reconcilers.gate.rows import Pool
from soupctl_reconcilers.grading.answers import read_text
from soupctl_reconcilers.outputs import (
    DatasetOutputs,
    EnvironmentOutputs,
    ModelOutputs,
)
from soupctl_reconcilers.outputs.gate import Baseline, CheckResult, Readings, Sample, Score
from soupctl_reconcilers.store.store import BlobError


@dataclass(frozen=True)
class Measurement:
    check: Check
    file: str
    """The text of the workspace file that the check names, if it names one."""
    baseline: Baseline | None
    """Only if this check compares with it."""
    pool: Pool | None = None
    sample: Sample | None = None
    key: str | None = None
    """Of the adapter's score."""
    readings: Readings | None = None
    corrected: bool = False
    """The lock has a score that today's metric would not give."""

    def key_for(self, model: str, adapter: str | None) -> str:
        assert self.sample is not None
        return scores.measurement_key(self.check, self.file, self.sample.digest, model, adapter)

    def stored(self, key: str, context: Context, locked: Container[Score] = ()) -> list[Score]:
        found = scores.stored(key, context, locked)
        return [score for score in found if versions.stands(score, self.check, context)]

    def release_scores(self, context: Context) -> list[Score]:
        if not (self.baseline and self.baseline.model):
            return []
        return self.stored(self.key_for(self.baseline.model, self.baseline.adapter), context)


def look_up(gate: Gate, check: Check, baseline: Baseline | None, context: Context) -> Measurement:
    file = read_text(context.root, check.file[1]) if check.file else ""
    found = Measurement(check, file, None if check.max_drop_from_release is None else baseline)
    if check.task:
        found = replace(
            found, pool=Pool([], "all", [], None), sample=_of_a_task(gate, check, context)
        )
    elif pool := _pool(gate, check):
        found = replace(found, pool=pool, sample=_sample(gate, check, pool, context))
    adapter, model = subject_of(gate), gate.known("model", ModelOutputs)
    if not (found.sample and adapter and model):
        return found
    found = replace(found, key=found.key_for(model.digest, adapter.digest))
    locked = [r for r in (gate.prior.outputs.checks if gate.prior else []) if r.key == found.key]
    standing = [
        result
        for result in locked
        if all(versions.stands(score, check, context) for score in result.scores.values())
    ]
    usable = () if gate.replace else _usable(gate, found, standing, model.digest, context)
    corrected = any(r.adapter_score.metric_version is None for r in locked if r not in standing)
    return replace(found, readings=next(iter(usable), None), corrected=corrected)


def _of_a_task(gate: Gate, check: Check, context: Context) -> Sample | None:
    """How many rows it has is known only once it has run."""
    key = digest_json([check.task, check.max_rows])
    if digest := tasks.digest(str(check.task), context):
        return Sample(
            chosen_from=key, digest=digest_json([digest, check.max_rows]), rows=0, overlap=0
        )
    results = gate.prior.outputs.checks if gate.prior else []
    return next((result.sample for result in results if result.sample.chosen_from == key), None)


def _pool(gate: Gate, check: Check) -> Pool | None:
    scored = [f"dataset/{check.dataset}"] if check.dataset else gate.roles("holdout")
    if not all(gate.upstream[role].outputs for role in (*scored, *gate.roles("trained"))):
        return None
    trained = list(gate.inputs("trained", DatasetOutputs).values())
    if check.scores_training_rows:
        return Pool(trained, "train", [], check.max_rows)
    datasets = [gate.input(role, DatasetOutputs) for role in scored]
    if any(data.layout == "prompts" for data in datasets):
        raise SoupError(f"dataset/{check.dataset} has no answers", "score on one that has")
    return Pool(datasets, "all" if check.dataset else "holdout", trained, check.max_rows)


def _sample(gate: Gate, check: Check, pool: Pool, context: Context) -> Sample | None:
    results = gate.prior.outputs.checks if gate.prior else []
    locked = next((r.sample for r in results if r.sample.chosen_from == pool.key), None)
    if locked and not gate.needed:
        return locked
    try:
        sample = pool.sample(context)
    except BlobError:  # A pinned source that was not read, or has drifted.
        return locked
    if not sample.rows:
        why = (
            f"the adapter trains on all {sample.overlap:,}" if sample.overlap else "there are none"
        )
        raise SoupError(
            f"check `{check.name}` is left with no rows: {why}",
            "raise the dataset's `holdout`, or name a `dataset` with other prompts",
        )
    return sample


def _usable(
    gate: Gate, due: Measurement, results: list[CheckResult], model: str, context: Context
) -> Iterator[Readings]:
    """The lock's readings, then the store's. What is about to be signed must be the store's."""
    assert due.key is not None
    if not gate.needed or context.purpose is Purpose.OFFLINE:
        current = (result for result in results if _still_counts(result.adapter_score, gate))
        yield from filter(None, (_as_asked(result, gate, due) for result in current))

    store, locked = context.store, [score for r in results for score in r.scores.values()]

    def first_choice(found: list[Score], like: Score | None) -> Score | None:
        alike = [score for score in found if like is None or setting_of(score) == setting_of(like)]
        return min(alike, key=lambda score: score not in locked, default=None)

    bases = due.stored(due.key_for(model, None), context, [r.base_score for r in results])
    releases = due.release_scores(context)
    can_rescore_release = due.baseline and due.baseline.model == model
    for adapter in sorted(due.stored(due.key, context), key=lambda score: score not in locked):
        base = first_choice(bases, adapter)
        release = first_choice(releases, adapter if can_rescore_release else None)
        if base and (release or not due.baseline) and _still_counts(adapter, gate):
            yield analyse(due.check, store, adapter, base, release)


def _as_asked(locked: Readings, gate: Gate, due: Measurement) -> Readings | None:
    """Without what the check no longer asks for; None if it asks for more."""
    assert gate.prior is not None
    if due.baseline is None:
        locked = locked.model_copy(update={"release_score": None, "versus_release": None})
    elif not (
        locked.release_score and gate.prior.outputs.baseline_in(due.check.against) == due.baseline
    ):
        return None
    if due.check.slice_by is None:
        return locked.model_copy(update={"slice_by": None, "slices": None})
    return locked if locked.slice_by == due.check.slice_by else None


def setting_of(score: Score) -> tuple[str, str, int]:
    """Scores are compared only where this is the same."""
    return score.environment, score.precision, score.metric_version or 1


def _still_counts(score: Score, gate: Gate) -> bool:
    """After a new pin, a verdict that no release rests on yet is reached again."""
    failed = gate.prior is not None and not gate.prior.outputs.passed
    environment = gate.known("environment", EnvironmentOutputs)
    pins = {pin.digest for pin in environment.pins.values()} if environment else set()
    return score.environment in pins or not (gate.needed or failed)
