"""`apply`: load, plan, ask, and carry out."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import fields, replace
from pathlib import Path

from soupctl.engine.apply import delegation
from soupctl.engine.apply.repair import Repairer
from soupctl.engine.apply.run import Run
from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import find_root
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.saved import SavedPlan
from soupctl.engine.results import Outcome, Plan, Remark, Report
from soupctl.engine.state.hold import hold
from soupctl.operations.load import planner_for
from soupctl.operations.tracking.feed import Feed
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Purpose, State
from soupctl_reconcilers.events import CancelToken, Event, Listener


def apply(
    directory: Path,
    scope: Scope,
    *,
    approve: Callable[[Plan], bool],
    listener: Listener | None = None,
    cancel: CancelToken | None = None,
    saved: Path | None = None,
    repair: bool = False,
    lock_timeout: float = 0,
    parallelism: int | None = None,
) -> Outcome:
    if parallelism is not None and parallelism < 1:
        raise SoupError(f"the parallelism cannot be {parallelism}", "give 1 or more")
    if reviewed := SavedPlan.read(saved) if saved else None:
        if repair or replace(scope, exclude=()) != Scope():
            remedy = "leave out the options that choose resources"
            raise SoupError("a saved plan says what to do", remedy)
        scope = replace(reviewed.scope, exclude=(*reviewed.scope.exclude, *scope.exclude))
    with hold(find_root(directory), lock_timeout):
        planner = planner_for(directory, Purpose.APPLY, scope)
        taken, gone = _take_over(planner, approve) if repair else ((), ())
        repaired = (*taken, *_repair(planner, approve)) if repair else ()
        planned = planner.plan()
        if reviewed and (moved := reviewed.moved(planner, planned)):
            return Outcome(resource_drift=tuple(moved))
        found = planned.plan
        if found.resource_drift or found.errors or not found.resource_changes:
            shared = {field.name: getattr(found, field.name) for field in fields(Report)}
            return replace(Outcome(**shared), repaired=repaired, notices=(*found.notices, *gone))
        _require(approve(found))
        settings = planner.workspace.manifests.settings
        width = delegation.width(settings, parallelism, planned.pending)
        feeds = [Feed(tracker, planner.workspace.root) for tracker in settings.trackers]

        def tell(event: Event) -> None:
            for each in filter(None, (listener, *feeds)):
                each(event)

        try:
            with (
                closing(delegation.open_executor(settings, width)) as executor,
                planner.context.store.applying(),
            ):
                approved = (reviewed or found).resource_changes
                run = Run(planner, executor, approved, tell, cancel or CancelToken())
                outcome = run.carry_out(planned, width)
        finally:
            missed = [remark for feed in feeds for remark in feed.close()]
        return replace(outcome, repaired=repaired, notices=(*outcome.notices, *gone, *missed))


def _take_over(
    planner: Planner, approve: Callable[[Plan], bool]
) -> tuple[tuple[Address, ...], tuple[Remark, ...]]:
    """For a store that was lost. Returns what came back from releases, and what cannot."""
    steps = planner.plan().steps.values()
    absent = [
        s for s in steps if any(f.state is State.NOT_HERE and not f.repairable for f in s.findings)
    ]
    if not absent:
        return (), ()
    _require(
        approve(Plan(unchecked=tuple(Remark(s.address, "it is not in this store") for s in absent)))
    )
    repairer, taken, gone = Repairer(planner.workspace, planner.lock, planner.context), [], []
    for step in absent:
        with suppress(SoupError):
            if step.locked and step.resource.node.is_reusable:
                planner.lock.update(
                    {step.locked.address: repairer.take_over(step.address, step.locked.entry)}
                )
                taken.append(step.address)
                continue
        lost = (
            "no verified release holds it"
            if step.resource.node.is_reusable
            else "its evidence is in no release"
        )
        gone.append(
            Remark(
                step.address,
                f"not here, and {lost}: make it again with `--replace {step.address}`",
            )
        )
    return tuple(taken), tuple(gone)


def _repair(planner: Planner, approve: Callable[[Plan], bool]) -> tuple[Address, ...]:
    """Looks as closely as `drift` does. Returns the addresses that were mended."""

    def damaged(planned: PlannedGraph) -> list[Address]:
        return [a for a, step in planned.steps.items() if any(f.repairable for f in step.findings)]

    examiner = Planner(planner.workspace, planner.lock, Purpose.DRIFT, planner.scope)
    planned = examiner.plan()
    if not (before := damaged(planned)):
        return ()
    _require(approve(Plan(planned.plan.resource_drift, unchecked=planned.plan.unchecked)))
    Repairer(planner.workspace, planner.lock, examiner.context).repair(
        planned.steps[a] for a in before
    )
    after = damaged(examiner.plan())
    return tuple(address for address in before if address not in after)


def _require(approved: bool) -> None:
    if not approved:
        raise SoupError("not approved, so nothing was changed")
