"""`drift`: how the world differs from the lock, with every byte read again."""

from collections.abc import Iterable
from pathlib import Path

from soupctl.engine.config.scope import Scope, kinds
from soupctl.engine.plan.step import Step
from soupctl.engine.results import DriftReport
from soupctl.operations.load import planner_for
from soupctl_reconcilers.contract import Purpose, State


def drift(directory: Path, scope: Scope, skip: Iterable[str] = ()) -> DriftReport:
    waived = kinds(skip)
    planned = planner_for(directory, Purpose.DRIFT, scope).plan()
    return DriftReport(
        resource_drift=planned.findings(State.DRIFTED, State.DIVERGED),
        unchecked=tuple(r for r in planned.plan.unchecked if r.address.kind not in waived),
        notices=planned.findings(State.NOTICE),
        errors=planned.plan.errors,
        up_to_date=sum(map(_is_verified, planned.steps.values())),
    )


def _is_verified(step: Step) -> bool:
    doubts = (finding for finding in step.findings if finding.state is not State.NOTICE)
    return bool(step.locked) and not (step.errors or any(doubts))
