"""`status` and `show`: what exists, and in what state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soupctl.engine.config.graph import reading_order
from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.planner import Planner, Survey
from soupctl.engine.plan.step import Step
from soupctl.engine.state.lockfile import Lock, recorded_spec
from soupctl.operations.loop import load
from soupctl_crds.diagnostics import SoupError, some
from soupctl_reconcilers.contract import Context, Purpose, State
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.builds import read_build


@dataclass(frozen=True)
class Status:
    address: str
    state: str
    identity: str | None
    detail: str
    inputs: tuple[str, ...] = ()


def status(directory: Path, scope: Scope) -> list[Status]:
    workspace = load(directory)
    return statuses(Planner(workspace, Lock.read(workspace.root), Purpose.PLAN, scope).survey())


def statuses(survey: Survey) -> list[Status]:
    rows = [_status(step, survey) for step in survey.steps.values()]
    rows += [
        Status(o.address, "orphaned", o.entry.identity, "its manifest is gone")
        for o in survey.orphans
    ]
    return sorted(rows, key=lambda row: reading_order(row.address))


def find(directory: Path, address: str) -> tuple[Step, Survey, Context]:
    workspace = load(directory)
    planner = Planner(workspace, Lock.read(workspace.root), Purpose.PLAN, Scope((address,)))
    survey = planner.survey()
    if address not in survey.steps:
        if within := [a for a in survey.steps if a.startswith(f"{address}/")]:
            raise SoupError(f"{address} runs once for each adapter", f"name one of {some(within)}")
        raise SoupError(f"{address} has no manifest any more", f"try `soupctl history {address}`")
    if errors := survey.steps[address].errors:
        raise SoupError.of(errors)
    return survey.steps[address], survey, planner.assessor.context


def describe(step: Step, survey: Survey, context: Context) -> dict[str, Any]:
    """What is declared if that is known without building anything, and else what was last built."""
    prior, state = step.resource.prior, _status(step, survey)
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
    if state.state != "drifted":
        shown |= reconciler_of(step.address).describe(step.resource, step.facts, context)
    return shown


def _status(step: Step, survey: Survey) -> Status:
    found = {finding.state: finding.detail for finding in reversed(step.findings)}
    identity = step.locked.entry.identity if step.locked else None
    brief = step.outputs.brief() if step.outputs else ""
    if State.DRIFTED in found:
        state, detail = "drifted", found[State.DRIFTED]
    elif step.errors:
        state, detail = "error", step.errors[0].message
    elif step.objections:
        state, detail = ("blocked" if step.proposal.refusals else "failed"), step.objections[0]
    elif step.action and step.address in survey.held:
        state, detail = "blocked", f"held back by {survey.held[step.address]}"
    elif step.action:
        state, detail = "pending", f"{step.action}: {step.work} {step.proposal.summary}".strip()
    else:
        state, detail = ("not here" if State.NOT_HERE in found else "ready"), brief
    return Status(step.address, state, identity, detail, step.sources)
