"""The Dataset kind's side of the contract."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import count
from soupctl_crds.refusals import Code
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Persistence,
    Proposal,
    Purpose,
    Reconciler,
    State,
    Work,
)
from soupctl_reconcilers.contract.protocols import Describing, Observing, Preflighting, Reviewing
from soupctl_reconcilers.kinds.dataset.facts import LEARNER, Dataset, Facts, gather, is_learnt
from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.store import media
from soupctl_reconcilers.store.store import BlobError, Condition, Store

if TYPE_CHECKING:  # Most datasets are only read, and a plan should not wait for the other ways.
    from soupctl_reconcilers.kinds.dataset import generated, prepared

AnyFacts: TypeAlias = "Facts | generated.Facts | prepared.Facts"


class DatasetReconciler(
    Reconciler[DatasetSpec, AnyFacts, DatasetOutputs],
    Observing,
    Preflighting,
    Reviewing,
    Describing,
):
    schema = DatasetSpec

    def expand(self, address: Address, spec: DatasetSpec, catalog: Catalog) -> list[Node[Any]]:
        if spec.generate:
            from soupctl_reconcilers.kinds.dataset import generated

            return [generated.node_for(address, spec, catalog)]
        learner = next(iter(catalog.referrers(address, AdapterSpec).values()), None)
        manifests = {LEARNER: learner} if learner else {}
        if spec.prepare:
            node = Node(address, spec, manifests=manifests, persistence=Persistence.REUSABLE)
            return [replace(node, is_renewable=True, is_volatile=not spec.source)]
        return [Node(address, spec, manifests=manifests, persistence=Persistence.PINNED)]

    def resolve(self, resource: Dataset, context: Context) -> AnyFacts:
        if not (resource.spec.prepare or resource.spec.generate):
            return gather(resource, context)
        from soupctl_reconcilers.kinds.dataset import generated, prepared

        return (prepared.gather if resource.spec.prepare else generated.gather)(resource, context)

    def identify(self, resource: Dataset, facts: AnyFacts) -> Mapping[str, str | None]:
        if not isinstance(facts, Facts):
            return facts.inputs
        return {"records": facts.outputs.digest if facts.outputs else None}

    def observe(self, resource: Dataset, facts: AnyFacts, context: Context) -> Iterable[Finding]:
        yield from facts.findings
        if (prior := resource.prior) and prior.here and context.purpose is Purpose.DRIFT:
            yield from _lost_media(resource.node.address, prior.outputs, context.store)

    def check(self, resource: Dataset, facts: AnyFacts, identity: str | None) -> Proposal:
        if not isinstance(facts, Facts):
            return _for_a_built_one(resource, facts, identity)
        if facts.outputs is None:
            return Proposal(Work.FETCH, f"read {', '.join(resource.spec.source)}")
        refusals = _refusals(resource, facts, identity)
        left_out = tuple(facts.scan.left_out) if facts.scan else ()
        is_current = resource.is_current(identity) and not facts.was_misread
        if is_current and not _needs_recording(resource, facts.outputs):
            return Proposal(refusals=Code.BAD_DATA.because(*refusals), notices=left_out)
        summary = _summary(resource, facts.outputs, facts.difference)
        outputs, flaws = facts.outputs, facts.outputs.flaws or ()
        if is_learnt(resource):
            is_recorded = resource.prior is not None and resource.prior.identity == identity
            if not (is_recorded or facts.was_accepted):  # A secret must not reach the store.
                outputs, refusals = outputs.model_copy(update={"flaws": None}), (*refusals, *flaws)
            flaws = ()
        return Proposal(
            Work.RECORD,
            f"{summary}, as the same bytes are now read differently"
            if facts.was_misread
            else summary,
            outputs,
            refusals=Code.BAD_DATA.because(*refusals),
            notices=(*flaws, *facts.scan.notices, *left_out) if facts.scan else (),
        )

    def preflight(self, resource: Dataset, facts: AnyFacts, context: Context) -> None:
        if resource.spec.prepare and (resource.repin or resource.replace or not facts.scan):
            from soupctl_reconcilers.kinds.dataset import prepared

            prepared.preflight(resource)

    def build(self, resource: Dataset, facts: AnyFacts, context: Context) -> Built:
        from soupctl_reconcilers.kinds.dataset import generated, prepared

        if isinstance(facts, generated.Facts):
            return generated.build(resource, facts, context)
        if isinstance(facts, prepared.Facts):
            return prepared.build(resource, facts, context)
        assert facts.outputs is not None
        media.put_rows(facts.outputs, context.store)
        return Built(facts.outputs)

    def review(self, resource: Dataset, facts: AnyFacts, context: Context) -> Iterable[str]:
        scan = facts.scan if isinstance(facts, Facts) else None
        found = (
            filter(
                None, [*scan.failures, scan.bad_split, *(scan.flaws if is_learnt(resource) else ())]
            )
            if scan
            else ()
        )
        return [f"in {resource.node.address}, {text}" for text in found]

    def describe(self, resource: Dataset, facts: AnyFacts, context: Context) -> dict[str, Any]:
        if not isinstance(facts, Facts):
            return facts.scan.model_dump(include={"lengths", "labels"}) if facts.scan else {}
        described = facts.outputs.plain() if facts.outputs else {}
        if facts.scan:
            described |= facts.scan.model_dump(include={"columns", "lengths"})
            described["notices"] = [*facts.scan.flaws, *facts.scan.notices, *facts.scan.left_out]
        if facts.outputs and facts.scan and facts.scan.labels:
            described |= _about_labels(facts.scan.labels, facts.outputs, context)
        return described


def _lost_media(address: Address, data: DatasetOutputs, store: Store) -> Iterator[Finding]:
    with suppress(BlobError):  # The engine tells of a list that is gone.
        listed = media.listed(data, store)
        if lost := sum(store.condition(d, reread=True)[0] is not Condition.INTACT for d in listed):
            detail = f"{lost:,} of its media are gone from the store, or altered"
            yield Finding(State.DRIFTED, detail, f"`soupctl apply --replace {address}`")


def _for_a_built_one(
    resource: Dataset, facts: "generated.Facts | prepared.Facts", identity: str | None
) -> Proposal:
    """Rows that were built before stand, but only while they meet the `checks` as they are now."""
    from soupctl_reconcilers.kinds.dataset import generated, prepared

    if isinstance(facts, generated.Facts):
        proposal = generated.propose(resource, facts, identity)
    else:
        proposal = prepared.propose(resource, facts, identity)
    flaws = facts.scan.flaws if facts.scan and resource.needed and is_learnt(resource) else ()
    failures = (*facts.scan.failures, *flaws) if facts.scan else ()
    return replace(proposal, refusals=Code.BAD_DATA.because(*failures), binds_reuse=True)


def _about_labels(counts: dict[str, int], data: DatasetOutputs, context: Context) -> dict[str, Any]:
    from soupctl_reconcilers.records.labels import Conflicts, spellings
    from soupctl_reconcilers.records.snapshot import read_rows

    conflicts = Conflicts()
    if data.layout == "conversation":
        conflicts.add(row for _, row in read_rows(context.store.path(data.digest), data, "all"))
    return {"labels": counts, "spellings": spellings(counts), "conflicts": list(conflicts.rows())}


def _refusals(resource: Dataset, facts: Facts, identity: str | None) -> tuple[str, ...]:
    """Rows that were accepted stand, until something trains or scores on them."""
    if facts.scan is None:
        return ()
    failures, bad_split, prior = facts.scan.failures, facts.scan.bad_split, resource.prior
    if not resource.needed:
        is_recorded = prior is not None and prior.identity == identity
        if prior and is_recorded and prior.spec.checks == resource.spec.checks:
            return ()
        if is_recorded or facts.was_accepted:
            return tuple(failures)
    return (*failures, *filter(None, [bad_split]))


def _needs_recording(resource: Dataset, outputs: DatasetOutputs) -> bool:
    """Other bytes for the same records are worth recording only when a build will attest them."""
    assert resource.prior is not None
    recorded = resource.prior.outputs
    if resource.replace and outputs.media:
        return True
    if resource.needed or resource.repin:
        return outputs != recorded or not resource.prior.here
    # A pin holds only for the spec that it was recorded with.
    repointed = resource.spec.is_pinned and resource.spec != resource.prior.spec
    is_mended = bool(recorded.flaws) and outputs.flaws != recorded.flaws
    return repointed or is_mended or outputs.license != recorded.license


def _summary(resource: Dataset, outputs: DatasetOutputs, difference: tuple[int, int] | None) -> str:
    if resource.prior is None or resource.prior.outputs.digest == outputs.digest:
        return outputs.brief()
    if difference == (0, 0) and resource.prior.spec.holdout != resource.spec.holdout:
        return outputs.brief()
    if difference is None:
        return f"{count(outputs.rows, 'row')} (was {resource.prior.outputs.rows:,})"
    changes = [
        sign + count(rows, "row") for sign, rows in zip("+-", difference, strict=True) if rows
    ]
    return f"{', '.join(changes) or 'the same rows in another order'} ({outputs.rows:,} in all)"
