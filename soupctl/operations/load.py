"""Loading a workspace, which every command begins with, and `validate`."""

from contextlib import suppress
from pathlib import Path

from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.planner import Planner
from soupctl.engine.results import Report
from soupctl.engine.state.lockfile import Lock
from soupctl_crds.diagnostics import Diagnostic, SoupError, distinct
from soupctl_reconcilers.contract import Purpose
from soupctl_reconcilers.contract.protocols import Validating
from soupctl_reconcilers.registry import reconciler_of


def load(directory: Path) -> Workspace:
    """Raises with every problem at once, the files that broken manifests name included."""
    workspace = Workspace.read(directory)
    if workspace.problems:
        raise SoupError.of(_with_local_problems(workspace))
    return workspace


def planner_for(
    directory: Path, purpose: Purpose, scope: Scope, *, is_tip: bool = False
) -> Planner:
    """Raise with every problem, unless none of them is within the scope."""
    workspace = Workspace.read(directory)
    lock = Lock.read(workspace.root)
    if workspace.problems and not scope.is_clear_of_problems(workspace, lock.entries):
        raise SoupError.of(_with_local_problems(workspace))
    return Planner(workspace, lock, purpose, scope, is_tip=is_tip)


def salvage(
    directory: Path, purpose: Purpose, scope: Scope, *, is_tip: bool = False
) -> tuple[Planner, PlannedGraph] | None:
    """Return the urgent work that can be planned while manifests are broken, if there is any."""
    with suppress(SoupError):
        workspace = Workspace.read(directory)
        if workspace.problems and workspace.manifests.has_settings:
            lock = Lock.read(workspace.root)
            planner = Planner(workspace.salvaged(), lock, purpose, scope, is_tip=is_tip)
            if (urgent := planner.urgent()).steps:
                return planner, urgent
    return None


def validate(directory: Path) -> Report:
    workspace = Workspace.read(directory)
    if workspace.problems:
        return Report(errors=_with_local_problems(workspace))
    planned = _plan_locally(workspace)
    sources = {address for address, step in planned.steps.items() if not step.sources}
    blocked = tuple(remark for remark in planned.plan.blocked if remark.address in sources)
    return Report(errors=planned.plan.errors, blocked=blocked, up_to_date=len(planned.steps))


def _plan_locally(workspace: Workspace) -> PlannedGraph:
    return Planner(
        workspace, Lock(workspace.root), Purpose.OFFLINE, Scope(), validating=True
    ).plan()


def _with_local_problems(workspace: Workspace) -> tuple[Diagnostic, ...]:
    problems = [*workspace.problems, *_plan_locally(workspace).plan.errors]
    for address, manifest in workspace.manifests.valid.items():
        try:
            if isinstance(kind := reconciler_of(address), Validating):
                kind.validate(manifest.spec, workspace.root)
        except SoupError as error:
            problems += workspace.diagnose(error, address)

    def place(found: Diagnostic) -> tuple[str, int]:
        return (found.location.file, found.location.line or 0) if found.location else ("", 0)

    return tuple(sorted(distinct(problems), key=place))
