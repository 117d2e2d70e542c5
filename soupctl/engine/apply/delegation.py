"""Which work is handed to an executor, to which executor, and how much of it at once."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from soupctl.engine.plan.step import Step
from soupctl.executors.executor import Executor, Job
from soupctl.executors.pool import Pool
from soupctl.executors.provenance import Invocation
from soupctl_crds.workspace import WorkspaceSpec
from soupctl_reconcilers.contract import Context, Site

_JOBS_AT_ONCE = 10


def width(settings: WorkspaceSpec, asked: int | None, pending: Iterable[Step]) -> int:
    """No more than can be kept busy, since each gets only its share of the cores."""
    alike = Counter(step.work for step in pending if step.work.computes)
    default = _JOBS_AT_ONCE if settings.executor.remote else 1
    return min(asked or default, max(alike.values(), default=1))


def open_executor(settings: WorkspaceSpec, width: int = 1) -> Executor:
    if remote := settings.executor.remote:
        from soupctl.executors.remote.executor import RemoteExecutor

        return RemoteExecutor(*remote)
    return Pool(width)


def is_delegated(step: Step, context: Context) -> bool:
    elsewhere = context.site is Site.CLIENT
    return step.work.computes or (elsewhere and step.resource.node.on_worker)


def job_for(
    name: Literal["preflight", "build"],
    step: Step,
    context: Context,
    invocation: Invocation | None = None,
) -> Job:
    return Job(
        name,
        step.resource,
        step.facts,
        context,
        processes=step.proposal.processes,
        peak_bytes=step.proposal.estimate.get("peak_bytes"),
        identity=step.identity,
        invocation=invocation,
    )
