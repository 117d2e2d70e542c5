"""Fills in each check as far as its inputs, the lock and the store allow. It loads no model."""

import json
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import product

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_crds.identity import digest_json
from soupctl_reconcilers import migrations
from soupctl_reconcilers.bases.model_files import cannot_take
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.grading.constraints import Constraint, constraint_of
from soupctl_reconcilers.grading.workspace_files import read_text
from soupctl_reconcilers.kinds.gate import rivals, trials
from soupctl_reconcilers.kinds.gate.nodes import subject_of
from soupctl_reconcilers.kinds.gate.rows import Pool
from soupctl_reconcilers.kinds.gate.sealed import Gate, is_a_return
from soupctl_reconcilers.outputs import EnvironmentOutputs, ModelOutputs
from soupctl_reconcilers.outputs.gate import Baseline, CheckResult, Readings, Sample, Score
from soupctl_reconcilers.scoring import harness_tasks, scores
from soupctl_reconcilers.scoring.analysis import analyse
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.store.store import BlobError


@dataclass(frozen=True)
class Measurement:
    check: Check
    file: str
    """The text of the workspace file that the check names, if it names one."""
    baseline: Baseline | None
    """Only if this check compares with it."""
    constraint: Constraint | None = None
    """The adapter's `output`. Its base and its last release answer under that too."""
    pool: Pool | None = None
    sample: Sample | None = None
    key: str | None = None
    """Of the adapter's score."""
    commonest: str | None = None
    """What stands for the commonest answer in a key, if that is to be scored."""
    rival: str | None = None
    """What stands for the rival in a key, once that is known."""
    readings: Readings | None = None
    recorded: CheckResult | None = None
    """The verdict on record that the readings are from, unless they were taken anew."""

    def key_for(self, model: str, adapter: str | None) -> str:
        assert self.sample is not None
        key = scores.measurement_key(self.check, self.file, self.sample.digest, model, adapter)
        is_bound = self.is_constrained and model != rivals.GROUP
        return digest_json([key, json.dumps(self.constraint)]) if is_bound else key

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraint and METRICS[self.check.metric].score_answers)

    @property
    def rival_key(self) -> str:
        return self.key_for(rivals.GROUP, self.rival)

    def stored(self, key: str, context: Context, locked: Container[Score] = ()) -> list[Score]:
        found = scores.stored(key, context, locked)
        fresh = (score for score in found if scores.is_fresh(score, self.check, context))
        return [s for s in fresh if migrations.score_stands(s, self.check, self.file, context)]

    def release_scores(self, context: Context) -> list[Score]:
        if not (self.baseline and self.baseline.model):
            return []
        return self.stored(self.key_for(self.baseline.model, self.baseline.adapter), context)


def look_up(gate: Gate, check: Check, baseline: Baseline | None, context: Context) -> Measurement:
    """A verdict on record stands. What is about to be signed is taken anew, from the store."""
    file = read_text(context.root, check.file[1]) if check.file else ""
    constraint = constraint_of(gate.node.manifest("adapter", AdapterSpec), context.root)
    compared = None if check.max_drop_from_release is None else baseline
    found = Measurement(check, file, compared, constraint)
    if (pool := Pool.of(gate, check, context.store)) is None:
        return found
    for data, base in product(
        pool.scored, [gate.known("model", ModelOutputs), rivals.base_of(gate, check)]
    ):
        if words := cannot_take(base, data, context):
            raise SoupError(f"its rows have {data.media}, and {words}", "name a model that does")
    found = replace(
        found, pool=pool, sample=_of_a_task(gate, check, context), rival=rivals.key_of(gate, pool)
    )
    may_stand = not gate.needed or context.purpose is Purpose.OFFLINE
    if may_stand and not gate.replace and (standing := _on_record(gate, found, context)):
        return standing
    pool = replace(pool, is_for_a_sealed_version=is_a_return(gate))
    try:
        found = found if check.task else _surveyed(found, pool, context)
    except BlobError:  # A pinned source that was not read, or has drifted.
        return replace(found, sample=next((r.sample for r in _of_these_rows(gate, found)), None))
    adapter, model = subject_of(gate), gate.known("model", ModelOutputs)
    if not (found.sample and adapter and model):
        return found
    found = replace(found, key=found.key_for(model.digest, adapter.digest))
    if gate.replace or not (readings := next(_stored(gate, found, model.digest, context), None)):
        return found
    return with_readings(gate, found, readings, context)


def with_readings(gate: Gate, due: Measurement, found: Readings, context: Context) -> Measurement:
    assert due.pool is not None
    counted = {"trials": trials.count(gate, due.pool, context)}
    return replace(due, readings=found.model_copy(update=counted))


def setting_of(score: Score) -> tuple[str, str]:
    """Scores are compared only where this is the same."""
    return score.environment, score.precision


def _results(gate: Gate) -> list[CheckResult]:
    return gate.prior.outputs.checks if gate.prior else []


def _of_a_task(gate: Gate, check: Check, context: Context) -> Sample | None:
    """How many rows it has is known only once it has run."""
    if check.task is None:
        return None
    key = digest_json([check.task, check.max_rows])
    if digest := harness_tasks.digest(check.task, context):
        return Sample(
            chosen_from=key, digest=digest_json([digest, check.max_rows]), rows=0, overlap=0
        )
    return next((r.sample for r in _results(gate) if r.sample.chosen_from == key), None)


def _surveyed(due: Measurement, pool: Pool, context: Context) -> Measurement:
    survey, check = pool.survey(context), due.check
    is_asked = check.min_gain_over_base is not None or not METRICS[check.metric].is_paid_for
    if not (survey.has_a_stock_answer and is_asked and check.text is None):
        return replace(due, sample=survey.sample)
    commonest = digest_json(["commonest", pool.training_digests])
    return replace(due, sample=survey.sample, commonest=commonest)


def _of_these_rows(gate: Gate, due: Measurement) -> Iterator[CheckResult]:
    assert due.pool is not None
    for result in _results(gate):
        if due.check.task:
            is_of_them = due.sample and due.sample.digest == result.sample.digest
        else:
            pools = [due.pool]
            if not migrations.heeded_declared_data(result):
                pools.append(replace(due.pool, declared=[]))
            is_of_them = any(result.sample.chosen_from == pool.key for pool in pools)
        if is_of_them and result.metric == due.check.metric:
            yield result


def _on_record(gate: Gate, due: Measurement, context: Context) -> Measurement | None:
    adapter, model = subject_of(gate), gate.known("model", ModelOutputs)
    if not (adapter and model):
        return None
    alike = sorted(_of_these_rows(gate, due), key=lambda result: result.name != due.check.name)
    for result in alike:
        found = replace(due, sample=due.sample or result.sample, key=result.key, recorded=result)
        if (
            result.key == found.key_for(model.digest, adapter.digest)
            and all(scores.is_fresh(s, due.check, context) for s in result.scores.values())
            and _still_counts(result.adapter_score, gate)
            and (readings := _as_asked(result, gate, due))
        ):
            return replace(found, readings=readings)
    return None


def _stored(gate: Gate, due: Measurement, model: str, context: Context) -> Iterator[Readings]:
    """Yield the store's readings, those with the lock's own scores first."""
    assert due.key is not None
    results = [result for result in _results(gate) if result.key == due.key]
    locked = [score for result in results for score in result.scores.values()]

    def first_choice(found: list[Score], like: Score | None) -> Score | None:
        def fit(score: Score) -> tuple[bool, bool, int]:
            is_twin = like is not None and migrations.version_of(score) == migrations.version_of(
                like
            )
            return score in locked, is_twin, migrations.version_of(score)

        alike = [score for score in found if like is None or setting_of(score) == setting_of(like)]
        return max(alike, key=fit, default=None)

    bases = due.stored(due.key_for(model, None), context, [r.base_score for r in results])
    guesses = due.stored(due.key_for(model, due.commonest), context) if due.commonest else []
    releases, commonest = due.release_scores(context), first_choice(guesses, None)
    rival = first_choice(due.stored(due.rival_key, context), None) if due.rival else None
    if due.check.rival and not rival:
        return
    can_rescore_release = due.baseline and due.baseline.model == model
    for adapter in sorted(due.stored(due.key, context), key=lambda score: score not in locked):
        base = first_choice(bases, adapter)
        release = first_choice(releases, adapter if can_rescore_release else None)
        is_whole = base and (release or not due.baseline) and (commonest or not due.commonest)
        if is_whole and _still_counts(adapter, gate):
            found = {
                "base": base,
                "release": release,
                "rival": rival,
                "commonest answer": commonest,
            }
            yield analyse(due.check, context.store, {"adapter": adapter, **found})


def _as_asked(result: CheckResult, gate: Gate, due: Measurement) -> Readings | None:
    """Drop what the check no longer asks for, or return None if it asks for more."""
    assert gate.prior is not None
    check, dropped = due.check, dict[str, None]()
    if due.baseline is None:
        dropped |= {"release_score": None, "versus_release": None}
    elif not (
        result.release_score and gate.prior.outputs.baseline_in(check.against) == due.baseline
    ):
        return None
    if check.rival is None:
        dropped |= {"rival_score": None, "versus_rival": None}
    elif not (result.rival and result.rival.key == due.rival):
        return None
    if check.slice_by is None:
        dropped |= {"slice_by": None, "slices": None}
    elif result.slice_by != check.slice_by:
        return None
    asks_for_a_gain = "minGainOverBase" in check.thresholds.keys() - result.thresholds.keys()
    if asks_for_a_gain and METRICS[check.metric].is_paid_for and not result.commonest_score:
        return None
    return result.model_copy(update=dropped)


def _still_counts(score: Score, gate: Gate) -> bool:
    """After a new pin, a verdict that no release rests on yet is reached again."""
    failed = gate.prior is not None and not gate.prior.outputs.passed
    environment = gate.known("environment", EnvironmentOutputs)
    pins = {pin.digest for pin in environment.pins.values()} if environment else set()
    return score.environment in pins or not (gate.needed or failed)
