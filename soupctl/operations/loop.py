"""Plan, apply and drift, from a folder to a result."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planner import Planner, Survey
from soupctl.engine.plan.step import Step
from soupctl.engine.results import DriftReport, Outcome, Plan, Report
from soupctl.engine.state.lockfile import Lock
from soupctl_crds.diagnostics import Diagnostic, SoupError, suggest
from soupctl_reconcilers.contract import Purpose, State
from soupctl_reconcilers.registry import KINDS, kind_of, reconciler_of

if TYPE_CHECKING:
    from soupctl.engine.reporting import Reporter


def load(directory: Path) -> Workspace:
    """Raises with every problem at once, the files that broken manifests name included."""
    workspace = Workspace.read(directory)
    if workspace.problems:
        raise SoupError.of(_with_local_problems(workspace))
    return workspace


def validate(directory: Path) -> Report:
    workspace = Workspace.read(directory)
    if workspace.problems:
        return Report(errors=_with_local_problems(workspace))
    survey = _survey_locally(workspace)
    refused = {address for address, step in survey.steps.items() if not step.resource.node.inputs}
    blocked = tuple(remark for remark in survey.plan.blocked if remark.address in refused)
    return Report(errors=survey.plan.errors, blocked=blocked, up_to_date=len(survey.steps))


def plan(
    directory: Path,
    scope: Scope,
    *,
    refresh: bool = True,
    out: Path | None = None,
    since: str | None = None,
) -> Plan:
    workspace = load(directory)
    planner = Planner(
        workspace, Lock.read(workspace.root), Purpose.PLAN if refresh else Purpose.OFFLINE, scope
    )
    if out and not refresh:
        raise SoupError(
            "a plan made with `--no-refresh` cannot be saved", "leave out one of the two"
        )
    survey = planner.survey()
    if out and not (survey.plan.resource_drift or survey.plan.errors):
        from soupctl.engine.plan.saved import SavedPlan

        SavedPlan.of(planner, survey, scope).write(out)
    if since:
        from soupctl.operations import since as branches

        return branches.since(since, workspace, survey)
    return survey.plan


def drift(directory: Path, scope: Scope, skip: Iterable[str] = ()) -> DriftReport:
    waived = {kind.lower() for kind in skip}
    if unknown := waived - KINDS.keys():
        raise SoupError(f"there is no kind `{min(unknown)}`", suggest(min(unknown), KINDS))
    workspace = load(directory)
    survey = Planner(workspace, Lock.read(workspace.root), Purpose.DRIFT, scope).survey()
    found = survey.plan
    return DriftReport(
        resource_drift=found.resource_drift,
        unchecked=tuple(r for r in found.unchecked if kind_of(r.address) not in waived),
        notices=survey.findings(State.NOTICE),
        errors=found.errors,
        up_to_date=sum(map(_is_verified, survey.steps.values())),
    )


def apply(
    directory: Path,
    scope: Scope,
    *,
    approve: Callable[[Plan], bool],
    reporter: "Reporter",
    saved: Path | None = None,
    repair: bool = False,
    lock_timeout: float = 0,
    parallelism: int | None = None,
) -> Outcome:
    from soupctl.engine.apply import delegation
    from soupctl.engine.apply.run import Run
    from soupctl.engine.config.workspace import find_root
    from soupctl.engine.plan.saved import SavedPlan
    from soupctl.engine.state.hold import hold

    if parallelism is not None and parallelism < 1:
        raise SoupError(f"the parallelism cannot be {parallelism}", "give 1 or more")
    reviewed = SavedPlan.read(saved) if saved else None
    if reviewed and (repair or replace(scope, without_kinds=()) != Scope()):
        raise SoupError(
            "a saved plan says what to do", "leave out the options that choose resources"
        )
    with hold(find_root(directory), lock_timeout):
        workspace = load(directory)
        lock = Lock.read(workspace.root)
        if reviewed:
            planner = Planner(workspace, lock, Purpose.APPLY, reviewed.scope)
            if moved := tuple(reviewed.moved(planner, planner.survey())):
                return Outcome(resource_drift=moved)
            scope = replace(reviewed.scope, without_kinds=scope.without_kinds)
        if not reviewed or scope != reviewed.scope:
            planner = Planner(workspace, lock, Purpose.APPLY, scope)
        repaired = _repair(workspace, lock, scope, approve) if repair else ()
        survey = planner.survey()
        found = survey.plan
        if found.resource_drift or found.errors or not found.resource_changes:
            shared = {field.name: getattr(found, field.name) for field in fields(Report)}
            return Outcome(**shared, repaired=repaired)
        _require(approve(found))
        settings = workspace.manifests.settings
        width = delegation.width(settings, parallelism, survey.pending)
        with closing(delegation.open_executor(settings, width)) as executor:
            approved = (reviewed or found).resource_changes
            outcome = Run(planner, executor, reporter, approved).carry_out(survey, width)
        return replace(outcome, repaired=repaired)


def _repair(
    workspace: Workspace, lock: Lock, scope: Scope, approve: Callable[[Plan], bool]
) -> tuple[str, ...]:
    """Looks as closely as `drift` does. Returns the addresses that were mended."""
    from soupctl.engine.apply.repair import Repairer

    def damaged(survey: Survey) -> list[str]:
        return [a for a, step in survey.steps.items() if any(f.repairable for f in step.findings)]

    examiner = Planner(workspace, lock, Purpose.DRIFT, scope)
    survey = examiner.survey()
    if not (before := damaged(survey)):
        return ()
    _require(approve(Plan(survey.plan.resource_drift, unchecked=survey.plan.unchecked)))
    Repairer(workspace, lock, examiner.assessor.context).repair(survey.steps[a] for a in before)
    after = damaged(examiner.survey())
    return tuple(address for address in before if address not in after)


def _is_verified(step: Step) -> bool:
    doubts = (finding for finding in step.findings if finding.state is not State.NOTICE)
    return bool(step.locked) and not (step.errors or any(doubts))


def _require(approved: bool) -> None:
    if not approved:
        raise SoupError("not approved, so nothing was changed")


def _survey_locally(workspace: Workspace) -> Survey:
    planner = Planner(workspace, Lock(workspace.root), Purpose.OFFLINE, Scope())
    planner.assessor.context = replace(planner.assessor.context, validating=True)
    return planner.survey()


def _with_local_problems(workspace: Workspace) -> tuple[Diagnostic, ...]:
    problems = [*workspace.problems, *_survey_locally(workspace).plan.errors]
    for address, manifest in workspace.manifests.valid.items():
        try:
            reconciler_of(address).validate(manifest.spec, workspace.root)
        except SoupError as error:
            problems += [workspace.manifests.place(found, address) for found in error.diagnostics]

    def place(found: Diagnostic) -> tuple[str, int]:
        return (found.location.file, found.location.line or 0) if found.location else ("", 0)

    return tuple(sorted(dict.fromkeys(problems), key=place))
