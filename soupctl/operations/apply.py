"""`apply`: load, plan, ask, and carry out."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from soupctl.engine.apply import delegation
from soupctl.engine.apply.repair import Repairer
from soupctl.engine.apply.run import Run
from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import find_root
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.saved import SavedPlan
from soupctl.engine.results import Change, Outcome, Plan, Remark, Report
from soupctl.engine.state.hold import hold
from soupctl.executors.executor import Executor, InProcess
from soupctl.operations.load import planner_for, salvage
from soupctl.operations.tracking.feed import Feed
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, distinct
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
    is_tip: bool = False,
    urgent_only: bool = False,
) -> Outcome:
    """`is_tip` says that the checkout is the branch as it was just fetched, which has the say."""
    if parallelism is not None and parallelism < 1:
        raise SoupError(f"the parallelism cannot be {parallelism}", "give 1 or more")
    if reviewed := SavedPlan.read(saved) if saved else None:
        if repair or replace(scope, exclude=()) != Scope():
            remedy = "leave out the options that choose resources"
            raise SoupError("a saved plan says what to do", remedy)
        scope = replace(reviewed.scope, exclude=(*reviewed.scope.exclude, *scope.exclude))
    with hold(find_root(directory), lock_timeout):
        run = partial(_run, listener=listener, cancel=cancel, parallelism=parallelism)
        try:
            planner = planner_for(directory, Purpose.APPLY, scope, is_tip=is_tip)
        except SoupError as error:
            if not (salvaged := salvage(directory, Purpose.APPLY, scope, is_tip=is_tip)):
                raise
            planner, urgent = salvaged
            if reviewed:
                urgent = reviewed.still_stands(urgent, reviewed.moved(planner, urgent))
            return _in_spite_of(Plan(errors=error.diagnostics), planner, urgent, approve, run)
        if urgent_only:
            return _in_spite_of(Plan(), planner, planner.urgent(), approve, run)
        taken, gone = _take_over(planner, approve) if repair else ((), ())
        repaired = (*taken, *_repair(planner, approve)) if repair else ()
        planned = planner.plan()
        urgent = planner.urgent(planned)
        if reviewed:
            moved = reviewed.moved(planner, planned)
            urgent = reviewed.still_stands(urgent, moved)
            if moved:
                return _in_spite_of(Plan(tuple(moved)), planner, urgent, approve, run)
        found = planned.plan_with(urgent)
        if not (planned.is_sound and found.resource_changes):
            outcome = _in_spite_of(found, planner, urgent, approve, run)
        else:
            _require(approve(found))
            outcome = run(planner, planned, urgent, (reviewed or found).resource_changes)
        return replace(outcome, repaired=repaired, notices=(*outcome.notices, *gone))


def _in_spite_of(
    found: Plan,
    planner: Planner,
    urgent: PlannedGraph,
    approve: Callable[[Plan], bool],
    run: Callable[..., Outcome],
) -> Outcome:
    """Carry out only the urgent work, and report it beside whatever was found."""
    outcome = Outcome(**{field.name: getattr(found, field.name) for field in fields(Report)})
    if not urgent.steps:
        if not (found.resource_drift or found.errors):
            planner.context.store.note_use(planner.lock.path)
        return outcome
    _require(approve(replace(found, resource_changes=urgent.changes)))
    done = run(planner, PlannedGraph({}, []), urgent, urgent.changes)
    return replace(
        outcome,
        resource_changes=done.resource_changes,
        resource_drift=(*found.resource_drift, *done.resource_drift),
        blocked=tuple(dict.fromkeys([*found.blocked, *done.blocked])),
        errors=distinct([*found.errors, *done.errors]),
    )


def _run(
    planner: Planner,
    planned: PlannedGraph,
    urgent: PlannedGraph,
    approved: Iterable[Change],
    *,
    listener: Listener | None,
    cancel: CancelToken | None,
    parallelism: int | None,
) -> Outcome:
    settings, store = planner.workspace.manifests.settings, planner.context.store
    width = delegation.width(settings, parallelism, planned.pending)
    feeds = [Feed(tracker, planner.workspace.root) for tracker in settings.trackers]

    def tell(event: Event) -> None:
        for each in filter(None, (listener, *feeds)):
            each(event)

    executor: Executor = InProcess()
    try:
        if not all(step.resource.node.stands_alone for step in planned.pending):
            executor = delegation.open_executor(settings, width)
    except SoupError as error:
        if not urgent.steps:
            raise
        here = partial(_run, listener=listener, cancel=cancel, parallelism=parallelism)
        return _in_spite_of(Plan(errors=error.diagnostics), planner, urgent, lambda _: True, here)
    try:
        with closing(executor), store.applying(planner.lock.path):
            run = Run(planner, executor, approved, tell, cancel or CancelToken())
            outcome = run.carry_out(planned, urgent, width)
    finally:
        missed = [remark for feed in feeds for remark in feed.close()]
    return replace(outcome, notices=(*outcome.notices, *missed))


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
