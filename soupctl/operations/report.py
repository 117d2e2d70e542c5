"""All that `report` shows: each resource as `show` has it, with its past and its signatures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.assessor import Assessor
from soupctl.engine.plan.planner import Planner
from soupctl.engine.state.lockfile import Lock
from soupctl.operations import history, inspection
from soupctl.operations.loop import load
from soupctl_reconcilers.contract import Finding, Purpose
from soupctl_reconcilers.registry import kind_of


@dataclass(frozen=True)
class ResourceReport:
    status: inspection.Status
    shown: dict[str, Any]
    past: list[history.Version]
    doubts: tuple[Finding, ...] | None
    """What `drift` finds of it. None if it was not examined."""


def overview(directory: Path, examined_kind: str) -> dict[str, ResourceReport]:
    """Resources of one kind also get their history, and have every byte and signature checked."""
    workspace = load(directory)
    lock = Lock.read(workspace.root)
    planner = Planner(workspace, lock, Purpose.PLAN, Scope())
    survey, locks = planner.survey(), history.past_locks(workspace.root)
    examiner = Assessor(workspace, workspace.context(Purpose.DRIFT), lock)
    resources = {}
    for status in inspection.statuses(survey):
        step = survey.steps.get(status.address)
        shown, past, doubts = {}, [], None
        if step and not step.errors:
            shown = inspection.describe(step, survey, planner.assessor.context)
            if step.locked and kind_of(step.address) == examined_kind:
                past = history.versions(step.locked.address, locks)
                again = examiner.assess(step.resource.node, step.locked, survey.steps)
                doubts = None if again.errors else again.findings
        resources[status.address] = ResourceReport(status, shown, past, doubts)
    return resources
