"""`status` and `show`: what exists, and in what state."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soupctl.engine.config.graph import reading_order
from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.step import Step
from soupctl.engine.state.lockfile import recorded_spec
from soupctl.operations.load import load, planner_for
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_crds.manifest import API_VERSION
from soupctl_crds.manifest_set import ManifestSetSpec
from soupctl_reconcilers.contract import Context, Holding, Purpose, State
from soupctl_reconcilers.contract.protocols import Describing, Grading, Reviewing, Tokenizing
from soupctl_reconcilers.registry import KINDS, reconciler_of
from soupctl_reconcilers.store.builds import read_build


@dataclass(frozen=True)
class Status:
    address: Address
    state: str
    identity: str | None
    detail: str
    inputs: tuple[Address, ...] = ()
    holding: Holding | None = None
    objections: tuple[str, ...] = ()
    """Why today's rules would refuse what was accepted under earlier ones."""


def status(directory: Path, scope: Scope) -> list[Status]:
    planner = planner_for(directory, Purpose.PLAN, scope)
    return statuses(planner.plan(), planner.context)


def statuses(planned: PlannedGraph, context: Context) -> list[Status]:
    rows = [_status(step, planned) for step in planned.steps.values()]
    objections = _reviews(planned, context)
    rows = [_objected_to(row, objections.get(row.address, ())) for row in rows]
    rows += [
        Status(o.address, "orphaned", o.entry.identity, "its manifest is gone")
        for o in planned.orphans
    ]
    return sorted(rows, key=lambda row: reading_order(row.address))


def find(directory: Path, address: Address) -> tuple[Step, PlannedGraph, Context]:
    planner = planner_for(directory, Purpose.PLAN, Scope((address,)))
    planned = planner.plan()
    if address not in planned.steps:
        if within := [a for a in planned.steps if a.is_within(address)]:
            raise SoupError(
                f"{address} stands for several resources", f"name one of {some(within)}"
            )
        raise SoupError(f"{address} has no manifest any more", f"try `soupctl history {address}`")
    if errors := planned.steps[address].errors:
        raise SoupError.of(errors)
    return planned.steps[address], planned, planner.context


def with_failures(directory: Path, address: Address) -> dict[str, Any]:
    kind = reconciler_of(address) if address.kind in KINDS else None
    if not isinstance(kind, Grading):
        raise SoupError("`--failures` shows a gate's wrong rows", "name `gate/GATE/ADAPTER`")
    step, planned, context = find(directory, address)
    failures = kind.failures(step.resource, step.facts, context)
    return describe(step, planned, context) | {"failures": failures}


def tokens(directory: Path, address: Address, rows: int) -> list[dict[str, Any]]:
    kind = reconciler_of(address) if address.kind in KINDS else None
    if not isinstance(kind, Tokenizing):
        raise SoupError("`--tokens` shows what an adapter trains on", "name `adapter/NAME`")
    step, planned, context = find(directory, address)
    if errors := planned.plan.errors:
        raise SoupError.of(errors)
    return kind.tokens(step.resource, context, rows)


def is_a_set(address: Address) -> bool:
    return address.kind == ManifestSetSpec.kind.lower()


def yielded(directory: Path, address: Address) -> list[dict[str, Any]]:
    """The manifests of a ManifestSet, as short as they could be written out."""
    manifests = load(directory).manifests
    if address not in manifests.sets:
        raise SoupError(f"there is no set at `{address}`", suggest(address, manifests.sets))
    return [
        {
            "apiVersion": API_VERSION,
            "kind": spec.kind,
            "metadata": {"name": member.name, **({"labels": labels} if labels else {})},
            "spec": spec.written(),
        }
        for member, labels, spec, _ in map(manifests.valid.__getitem__, manifests.sets[address])
    ]


def describe(step: Step, planned: PlannedGraph, context: Context) -> dict[str, Any]:
    """What is declared if that is known without building anything, and else what was last built."""
    prior, state = step.resource.prior, _status(step, planned)
    outputs = step.outputs or (prior.outputs if prior else None)
    entry = step.ready or (step.locked.entry if step.locked and not step.outputs else None)
    shown: dict[str, Any] = {
        "address": step.address,
        "state": state.state,
        "identity": entry.identity if entry else step.identity,
        "spec": recorded_spec(step.resource.spec),
        **(outputs.plain() if outputs else {}),
    }
    if (
        entry
        and entry.build.record
        and context.store.has(entry.build.record)
        and state.state != "drifted"
    ):
        provenance = read_build(context.store, entry.build.record).provenance
        shown["provenance"] = {k: v for k, v in provenance.plain().items() if k != "materials"}
    if entry and entry.build.update:
        shown["update"] = entry.build.update.plain()
    if state.state != "drifted" and isinstance(kind := reconciler_of(step.address), Describing):
        shown |= kind.describe(step.resource, step.facts, context)
    return shown


def _reviews(planned: PlannedGraph, context: Context) -> dict[Address, tuple[str, ...]]:
    """What is held against an input is held against the version that rests on it too."""
    found: dict[Address, tuple[str, ...]] = {}
    for address, step in planned.steps.items():
        kind = reconciler_of(address)
        if isinstance(kind, Reviewing) and step.outputs and not (step.action or step.objections):
            inherited = (text for source in step.sources for text in found.get(source, ()))
            own = kind.review(step.resource, step.facts, context)
            found[address] = tuple(dict.fromkeys([*own, *inherited]))
    return found


def _objected_to(row: Status, objections: tuple[str, ...]) -> Status:
    if not objections:
        return row
    detail = f"{row.detail}; today's rules would refuse it: {objections[0]}"
    return replace(row, detail=detail, objections=objections)


def _status(step: Step, planned: PlannedGraph) -> Status:
    found = {finding.state: finding.detail for finding in reversed(step.findings)}
    identity = step.locked.entry.identity if step.locked else None
    brief = step.outputs.brief() if step.outputs and not step.holding else ""
    if State.DRIFTED in found:
        state, detail = "drifted", found[State.DRIFTED]
    elif step.errors:
        state, detail = "error", step.errors[0].message
    elif step.proposal.refusals:
        state, detail = "blocked", step.proposal.refusals[0].detail
    elif step.failure:
        state, detail = "failed", step.failure.detail
    elif step.action and step.address in planned.held:
        state, detail = "blocked", f"held back by {planned.held[step.address]}"
    elif step.action:
        state, detail = "pending", f"{step.action}: {step.work} {step.proposal.summary}".strip()
    elif step.proposal.waiting:
        state, detail = "waiting", f"{step.proposal.summary}, {step.proposal.waiting}"
    elif step.divergence:
        state, detail = "diverged", step.divergence.summary
    else:
        state, detail = ("not here" if State.NOT_HERE in found else "ready"), brief
    if step.holding and step.locked:
        detail = "; ".join(filter(None, (f"holds {step.holding}", detail)))
    return Status(step.address, state, identity, detail, step.sources, step.holding)
