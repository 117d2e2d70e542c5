"""Scores an adapter and its base on each check, and judges the scores."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.gate import Check, GateSpec
from soupctl_crds.identity import digest_json, meaning_of
from soupctl_reconcilers import host, lineage
from soupctl_reconcilers.bases import open_base
from soupctl_reconcilers.contract import (
    RESTORE_LOCK,
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    Resource,
    State,
    Work,
    grouped,
)
from soupctl_reconcilers.gate import scores
from soupctl_reconcilers.gate.metrics import METRICS
from soupctl_reconcilers.gate.rows import Pool
from soupctl_reconcilers.gate.verdict import judge, verdict
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    DatasetOutputs,
    EnvironmentOutputs,
    GateOutputs,
    ModelOutputs,
    Sample,
    Score,
)
from soupctl_reconcilers.store.store import BlobError

Gate = Resource[GateSpec, GateOutputs]


@dataclass(frozen=True)
class Measurement:
    """One check, filled in as far as its inputs and the store allow."""

    check: Check
    pool: Pool | None = None
    sample: Sample | None = None
    key: str | None = None
    base_key: str | None = None
    scores: tuple[Score, Score] | None = None
    """The adapter's and the base's."""


Facts = tuple[Measurement, ...]


class GateReconciler(Reconciler[GateSpec, Facts, GateOutputs]):
    schema = GateSpec
    outputs = GateOutputs
    lives_in_store = True

    def expand(self, address: str, spec: GateSpec, catalog: Catalog) -> Iterable[Node[GateSpec]]:
        named = [f"dataset/{check.dataset}" for check in spec.checks if check.dataset]
        on_holdout = [index for index, check in enumerate(spec.checks) if not check.dataset]
        for adapter in catalog.referrers(address):
            own = lineage.holdouts(catalog, adapter)
            held = [dataset for dataset in own if catalog.spec(dataset, DatasetSpec).holdout]
            if on_holdout and not held:
                raise SoupError(
                    f"this check has no rows for {adapter}, whose training data has no holdout",
                    "give that dataset a `holdout`, or this check a `dataset`",
                    field=("spec", "checks", on_holdout[0]),
                )
            built_from = catalog.spec(adapter, AdapterSpec).inputs
            inputs = {
                "adapter": adapter,
                **{role: built_from[role] for role in ("model", "environment")},
                **grouped("trained", lineage.training_data(catalog, adapter)),
                **grouped("holdout", held),
                **grouped("dataset", named),
            }
            yield Node(f"{address}/{adapter.removeprefix('adapter/')}", spec, inputs)

    def resolve(self, resource: Gate, context: Context) -> Facts:
        return tuple(_look_up(resource, check, context) for check in resource.spec.checks)

    def identify(self, resource: Gate, facts: Facts) -> Mapping[str, str | None]:
        adapter = resource.known("adapter", AdapterOutputs)
        model = resource.known("model", ModelOutputs)
        rows = sorted(
            digest_json([meaning_of(m.check), m.sample.digest]) for m in facts if m.sample
        )
        return {
            "adapter": adapter.digest if adapter else None,
            "model": model.digest if model else None,
            "rows": digest_json(rows) if len(rows) == len(facts) else None,
        }

    def observe(self, resource: Gate, facts: Facts, context: Context) -> Iterable[Finding]:
        prior = resource.prior
        assert prior is not None
        for result in prior.outputs.checks if prior.here else ():
            score = result.adapter_score
            measured = score.value == result.value and scores.is_stored(
                context.store, result.key, score
            )
            if not measured and context.store.has(score.evidence):
                detail = (
                    f"the score of `{result.name}` in soupctl.lock is not one that the store has"
                )
                yield Finding(State.DRIFTED, detail, RESTORE_LOCK)

    def check(self, resource: Gate, facts: Facts, identity: str | None) -> Proposal:
        if (outputs := _verdict(facts)) is None:
            due = [m.sample for m in facts if m.scores is None]
            return Proposal(Work.EVALUATE, _size(due), needs=tuple(resource.upstream))
        prior = resource.prior
        if prior and resource.is_current(identity) and prior.outputs == outputs:
            return Proposal()
        return Proposal(Work.JUDGE, f"from stored scores: {outputs.brief()}", outputs)

    def preflight(self, resource: Gate, facts: Facts, context: Context) -> None:
        for due in facts:
            if due.pool and due.scores is None:
                base = open_base(resource.input("model", ModelOutputs), context)
                METRICS[due.check.metric].admit(base, due.pool.choose(context).rows)

    def build(self, resource: Gate, facts: Facts, context: Context) -> Built:
        done = (m if m.scores else replace(m, scores=_measure(resource, m, context)) for m in facts)
        outputs = _verdict(tuple(done))
        assert outputs is not None
        return Built(outputs)


def _look_up(resource: Gate, check: Check, context: Context) -> Measurement:
    scored = [f"dataset/{check.dataset}"] if check.dataset else resource.roles("holdout")
    if not all(resource.upstream[role].outputs for role in (*scored, *resource.roles("trained"))):
        return Measurement(check)
    pool = Pool(
        [resource.input(role, DatasetOutputs) for role in scored],
        "all" if check.dataset else "holdout",
        list(resource.inputs("trained", DatasetOutputs).values()),
        check.max_rows,
    )
    sample = _sample(resource, pool, context)
    if sample and not sample.rows:
        overlap = (
            f"the adapter trains on all {sample.overlap:,}" if sample.overlap else "there are none"
        )
        raise SoupError(
            f"check `{check.name}` is left with no rows: {overlap}",
            "raise the dataset's `holdout`, or name a `dataset` with other prompts",
            field=("spec", "checks", resource.spec.checks.index(check)),
        )
    adapter, model = (
        resource.known("adapter", AdapterOutputs),
        resource.known("model", ModelOutputs),
    )
    if not (sample and adapter and model):
        return Measurement(check, pool, sample)
    key = scores.measurement_key(check, sample.digest, model.digest, adapter.digest)
    base_key = scores.measurement_key(check, sample.digest, model.digest, None)
    usable = () if resource.replace else _usable_scores(resource, key, base_key, context)
    found = next((pair for pair in usable if _still_counts(pair[0], resource)), None)
    return Measurement(check, pool, sample, key, base_key, found)


def _sample(resource: Gate, pool: Pool, context: Context) -> Sample | None:
    results = resource.prior.outputs.checks if resource.prior else []
    locked = next((r.sample for r in results if r.sample.chosen_from == pool.key), None)
    if locked and not resource.needed:
        return locked
    try:
        return pool.sample(context)
    except BlobError:  # A pinned source that was not read, or has drifted.
        return locked


def _usable_scores(
    resource: Gate, key: str, base_key: str, context: Context
) -> Iterator[tuple[Score, Score]]:
    """The lock's scores, then the store's. What is about to be signed must be the store's."""
    results = resource.prior.outputs.checks if resource.prior else []
    locked = [(r.adapter_score, r.base_score) for r in results if r.key == key]
    if not resource.needed or context.purpose is Purpose.OFFLINE:
        yield from locked
    stored = [
        (adapter, base)
        for adapter in scores.stored(context.store, key)
        for base in scores.stored(context.store, base_key)
        if (base.environment, base.precision) == (adapter.environment, adapter.precision)
    ]
    yield from sorted(stored, key=lambda pair: pair not in locked)


def _still_counts(score: Score, resource: Gate) -> bool:
    """After a new pin, a verdict that no release rests on yet is reached again."""
    failed = resource.prior is not None and not resource.prior.outputs.passed
    environment = resource.known("environment", EnvironmentOutputs)
    pins = {pin.digest for pin in environment.pins.values()} if environment else set()
    return score.environment in pins or not (resource.needed or failed)


def _measure(resource: Gate, due: Measurement, context: Context) -> tuple[Score, Score]:
    from soupctl_reconcilers.llm.scoring import Scorer

    assert due.pool is not None
    assert due.key is not None
    assert due.base_key is not None
    base = open_base(resource.input("model", ModelOutputs), context)
    adapter = resource.input("adapter", AdapterOutputs)
    pin = resource.input("environment", EnvironmentOutputs).pins[host.platform_name()]
    rows = due.pool.choose(context, reread=True).rows
    snapshots = [dataset.digest for dataset in due.pool.scored]

    def score(key: str, scorer: Scorer, who: str, derived_from: list[str]) -> Score:
        for known in () if resource.replace else scores.stored(context.store, key):
            if (known.environment, known.precision) == (pin.digest, scorer.precision):
                return known
        context.progress.note(f"{due.check.name}: scoring the {who} on {count(len(rows), 'row')}")
        with scorer:
            scored = METRICS[due.check.metric].score(scorer, rows, due.check, context.progress)
        circumstances = {
            "environment": pin.digest,
            "device": scorer.device,
            "precision": scorer.precision,
            "derivedFrom": derived_from,
        }
        return scores.record(context.store, key, due.check, rows, scored, circumstances)

    adapted = Scorer(base, context.store.checkout(adapter.files))
    return (
        score(due.key, adapted, "adapter", [*snapshots, adapter.digest]),
        score(due.base_key, Scorer(base, None), "base", snapshots),
    )


def _verdict(facts: Facts) -> GateOutputs | None:
    results = [
        judge(m.check, m.sample, m.key, *m.scores) for m in facts if m.sample and m.key and m.scores
    ]
    return verdict(results) if len(results) == len(facts) else None


def _size(due: list[Sample | None]) -> str:
    known = [sample for sample in due if sample]
    if len(known) < len(due):
        return count(len(due), "check")
    overlap = sum(sample.overlap for sample in known)
    left_out = f" ({overlap:,} more are left out: they are in the training data)" if overlap else ""
    return count(sum(sample.rows for sample in known), "row") + left_out
