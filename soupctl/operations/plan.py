"""`plan`: what `apply` would do."""

from pathlib import Path

from soupctl.engine.config.scope import Scope
from soupctl.engine.results import Plan
from soupctl.operations.load import planner_for, salvage
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Purpose


def plan(
    directory: Path,
    scope: Scope,
    *,
    refresh: bool = True,
    out: Path | None = None,
    since: str | None = None,
) -> Plan:
    if out and not refresh:
        raise SoupError(
            "a plan made with `--no-refresh` cannot be saved", "leave out one of the two"
        )
    purpose = Purpose.PLAN if refresh else Purpose.OFFLINE
    try:
        planner = planner_for(directory, purpose, scope)
    except SoupError as error:
        if not (salvaged := salvage(directory, purpose, scope)):
            raise
        planner, urgent = salvaged
        planned, found = urgent, Plan(resource_changes=urgent.changes, errors=error.diagnostics)
    else:
        planned = planner.plan()
        found = planned.plan_with(urgent := planner.urgent(planned))
    if out and (planned.is_sound or urgent.steps):
        from soupctl.engine.plan.saved import SavedPlan

        SavedPlan.of(planner, planned, found if planned.is_sound else urgent.plan).write(out)
    if since:
        from soupctl.operations import since as branches

        return branches.since(since, planner.workspace, planned, found)
    return found
