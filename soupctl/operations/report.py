"""All that `report` shows: each resource as `show` has it, with its past and its signatures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.planner import Planner
from soupctl.operations import history, inspection
from soupctl.operations.load import planner_for
from soupctl_crds.address import Address
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Finding, Purpose


@dataclass(frozen=True)
class ResourceReport:
    status: inspection.Status
    shown: dict[str, Any]
    past: list[history.Version]
    doubts: tuple[Finding, ...] | None
    """What `drift` finds of it. None if it was not examined."""


def overview(directory: Path, *, rows: bool) -> dict[Address, ResourceReport]:
    """Releases also get their history, and have every byte and signature checked."""
    planner = planner_for(directory, Purpose.PLAN, Scope())
    workspace = planner.workspace
    planned, releases = planner.plan(), workspace.graph.of(ReleaseSpec)
    examined = (
        s.locked.address for s in planned.steps.values() if s.locked and s.address in releases
    )
    versions = history.versions(examined, workspace.root)
    examiner = Planner(workspace, planner.lock, Purpose.DRIFT, Scope())
    resources = {}
    for status in inspection.statuses(planned, planner.context):
        step = planned.steps.get(status.address)
        shown, past, doubts = {}, [], None
        if step and not step.errors:
            shown = inspection.describe(step, planned, planner.context)
            if not rows:
                shown = _without_rows(shown)
            if step.locked and step.address in releases:
                past = versions[step.locked.address]
                again = examiner.step(step.resource.node, step.locked, planned.steps)
                doubts = None if again.errors else again.findings
        resources[status.address] = ResourceReport(status, shown, past, doubts)
    return resources


def _without_rows(shown: dict[str, Any]) -> dict[str, Any]:
    """A page is passed around, so it only counts the rows that `show` quotes."""
    counted = [each | {"rows": []} for each in shown.get("regressions", ())]
    return shown | {"regressions": counted} if counted else shown
