"""Scores an adapter, its base and its last release on each check, and judges the scores."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.gate import Check, GateSpec
from soupctl_crds.identity import digest_json
from soupctl_reconcilers import migrations
from soupctl_reconcilers.bases.model_files import model_folder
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
    State,
    Work,
)
from soupctl_reconcilers.contract.lineage import MERGED
from soupctl_reconcilers.contract.protocols import (
    Describing,
    Estimating,
    Grading,
    Observing,
    Preflighting,
    Reviewing,
    Validating,
)
from soupctl_reconcilers.grading.json_answers import schema_test
from soupctl_reconcilers.grading.user_functions import require_function
from soupctl_reconcilers.grading.workspace_files import read_text
from soupctl_reconcilers.kinds.gate import baseline, requests, review, rivals, sealed, trials
from soupctl_reconcilers.kinds.gate.evaluation import Evaluation
from soupctl_reconcilers.kinds.gate.lookup import Measurement, look_up, with_readings
from soupctl_reconcilers.kinds.gate.nodes import execution_of, nodes_for, subject_of
from soupctl_reconcilers.kinds.gate.sealed import Gate
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.outputs.gate import Baseline, GateOutputs
from soupctl_reconcilers.scoring import scores, verdict
from soupctl_reconcilers.scoring.analysis import failures, regressions
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store


@dataclass(frozen=True)
class Facts:
    baselines: dict[str | None, Baseline | None]
    """By channel, and under None the last release."""
    measurements: tuple[Measurement, ...]
    to_send: dict[str, requests.Due] = field(default_factory=dict)
    is_out: bool = False
    """The adapter is a trial that its race has stopped, and is not scored."""

    @property
    def due(self) -> list[Measurement]:
        return [] if self.is_out else [each for each in self.measurements if each.readings is None]


class GateReconciler(
    Reconciler[GateSpec, Facts, GateOutputs],
    Validating,
    Observing,
    Estimating,
    Preflighting,
    Reviewing,
    Describing,
    Grading,
):
    schema = GateSpec

    def expand(self, address: Address, spec: GateSpec, catalog: Catalog) -> list[Node[Any]]:
        adapters = catalog.referrers(address, AdapterSpec)
        return [node for each in adapters for node in nodes_for(address, spec, each, catalog)]

    def validate(self, spec: GateSpec, root: Path) -> None:
        for check in spec.checks:
            if check.file:
                key, path = check.file
                with _blamed_on(spec, check, key):
                    if check.scorer:
                        require_function(read_text(root, path), path, check.function)
                    else:
                        schema_test(read_text(root, path), path)

    def resolve(self, resource: Gate, context: Context) -> Facts:
        gate, spec = sealed.with_its_verdict(resource, context.store), resource.spec
        found = {channel: baseline.find(gate, channel, context) for channel in spec.baselines}
        measurements = []
        for check in spec.checks:
            with _blamed_on(spec, check):
                measurements.append(each := look_up(gate, check, found.get(check.against), context))
            is_settled = each.recorded and each.recorded.thresholds == check.thresholds
            if gate.needed or not is_settled:
                _require_in_range(spec, check)
        adapter = gate.known("adapter", AdapterOutputs)
        facts = Facts(found, tuple(measurements), is_out=bool(adapter and adapter.stop))
        return replace(facts, to_send=requests.to_be_sent(gate, facts.due, context))

    def identify(self, resource: Gate, facts: Facts) -> Mapping[str, str | None]:
        adapter = resource.known("adapter", AdapterOutputs)
        model = resource.known("model", ModelOutputs)
        rows = sorted(
            digest_json([scores.method(m.check, m.file), m.sample.digest])
            for m in facts.measurements
            if m.sample
        )
        whole = {MERGED: subject_of(resource)} if MERGED in resource.upstream else {}
        return {
            **{role: resource.upstream[role].digest for role in resource.roles(rivals.GROUP)},
            **{role: model.digest if model else None for role, model in whole.items()},
            "adapter": adapter.digest if adapter else None,
            "model": model.digest if model else None,
            "rows": digest_json(rows) if len(rows) == len(facts.measurements) else None,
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
        if facts.due:
            needs = tuple(role for role in resource.upstream if not role.startswith("imported/"))
            summary = "; ".join([_size(facts.due), *requests.in_words(facts.to_send)])
            known = [due.requests for due in facts.to_send.values() if not due.has_unknown_rows]
            estimate = {"requests": sum(known)} if known else {}
            return Proposal(Work.EVALUATE, summary, needs=needs, estimate=estimate)
        outputs, prior = _verdict(facts), resource.prior
        warned = (result for result in outputs.checks if result.status == "warned")
        notices = tuple(f"check `{result.name}` warns: {result.detail}" for result in warned)
        if (
            prior
            and resource.is_current(identity)
            and migrations.is_the_same_verdict(prior.outputs, outputs)
        ):
            return Proposal(notices=notices)
        summary = outputs.brief() if facts.is_out else f"from stored scores: {outputs.brief()}"
        return Proposal(Work.JUDGE, summary, outputs, notices=notices)

    def estimate(self, resource: Gate, proposal: Proposal, context: Context) -> Proposal:
        from soupctl_reconcilers.llm.memory.dimensions import read_dimensions
        from soupctl_reconcilers.llm.memory.footprint import Device, Scoring

        model = resource.known("model", ModelOutputs)
        if model is None or context.purpose is Purpose.OFFLINE:
            return proposal
        dims = read_dimensions(model_folder(model.source, model.commit, context.root))
        if dims is None:
            return proposal
        scoring = Scoring.of(dims, execution_of(resource), Device.here())
        return replace(proposal, estimate={**proposal.estimate, "peak_bytes": scoring.peak})

    def preflight(self, resource: Gate, facts: Facts, context: Context) -> None:
        for due in facts.due:
            if due.pool:
                with _blamed_on(resource.spec, due.check):
                    Evaluation(resource, context).preflight(due)

    def build(self, resource: Gate, facts: Facts, context: Context) -> Built:
        done = [each for each in facts.measurements if each.readings]
        if facts.due:
            evaluation = Evaluation(resource, context)
            for due in facts.due:
                with _blamed_on(resource.spec, due.check):
                    done.append(with_readings(resource, due, evaluation.measure(due), context))
        outputs = _verdict(replace(facts, measurements=tuple(done)))
        for pool in filter(
            None, (each.pool for each in (facts.measurements if facts.is_out else done))
        ):
            with suppress(BlobError):  # Its verdict stands in the lock, and its rows are gone.
                trials.register(resource, pool, context, passed=outputs.passed)
        return Built(outputs)

    def review(self, resource: Gate, facts: Facts, context: Context) -> Iterable[str]:
        return [text for each in facts.measurements for text in review.objections(each, context)]

    def describe(self, resource: Gate, facts: Facts, context: Context) -> dict[str, Any]:
        found = []
        for each in facts.measurements:
            with suppress(BlobError):  # The evidence is in another store, or was purged.
                if each.readings and (
                    rows := regressions(each.check, each.readings, context.store)
                ):
                    against = f"release {each.baseline.version}" if each.baseline else "the base"
                    found.append(
                        {
                            "check": each.check.name,
                            "baseline": against,
                            "count": len(rows),
                            "rows": rows,
                        }
                    )
        prompts = dict(_optimized_prompts(facts, context.store))
        return {"regressions": found} | ({"optimizedPrompts": prompts} if prompts else {})

    def failures(self, resource: Gate, facts: Facts, context: Context) -> list[dict[str, Any]]:
        if facts.due:
            raise SoupError(f"{resource.node.address} is still to be scored", "run `soupctl apply`")
        scored = ((m.check, m.readings.adapter_score) for m in facts.measurements if m.readings)
        return [row for check, score in scored for row in failures(check, score, context.store)]


def _optimized_prompts(facts: Facts, store: Store) -> Iterator[tuple[str, str]]:
    for each in facts.measurements:
        rival, score = each.check.rival, each.readings.rival_score if each.readings else None
        if rival and rival.optimize and score:
            with suppress(BlobError):
                yield each.check.name, Evidence.read(store, score.evidence).header["system"] or ""


@contextmanager
def _blamed_on(spec: GateSpec, check: Check, *key: str) -> Iterator[None]:
    try:
        yield
    except SoupError as error:
        raise error.at(("spec", "checks", spec.checks.index(check), *key)) from None


def _require_in_range(spec: GateSpec, check: Check) -> None:
    with _blamed_on(spec, check, *check.out_of_range[:1]):
        verdict.require_in_range(check)


def _verdict(facts: Facts) -> GateOutputs:
    if facts.is_out:
        return GateOutputs(passed=False, checks=[])
    results = [
        verdict.judge(m.check, m.file, m.sample, m.key, m.readings, m.baseline, m.rival)
        for m in sorted(facts.measurements, key=lambda m: m.check.name)
        if m.sample and m.key and m.readings
    ]
    assert len(results) == len(facts.measurements)
    passed = not any(result.blocks for result in results)
    in_channels = {
        channel: found for channel, found in facts.baselines.items() if channel and found
    }
    return GateOutputs(
        passed=passed,
        checks=results,
        baseline=facts.baselines.get(None),
        channel_baselines=in_channels or None,
    )


def _size(due: list[Measurement]) -> str:
    known = [each.sample for each in due if each.sample and each.sample.rows]
    if len(known) < len(due):
        return count(len(due), "check")
    distinct = {sample.digest: sample for sample in known}.values()  # Checks often share rows.
    overlap = sum(sample.overlap for sample in distinct)
    left_out = f" ({overlap:,} more are left out: the adapter has seen them)" if overlap else ""
    return count(sum(sample.rows for sample in distinct), "row") + left_out
