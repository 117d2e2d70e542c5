"""What the engine asks of a place to compute, and the simplest such place."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal

from soupctl.executors.provenance import Invocation
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import AnyResource, Context
from soupctl_reconcilers.contract.protocols import Preflighting
from soupctl_reconcilers.registry import reconciler_of


@dataclass(frozen=True)
class Job:
    """One step of the contract for one resource, as plain data."""

    step: Literal["preflight", "build"]
    resource: AnyResource
    facts: Any
    context: Context
    processes: int = 1
    peak_bytes: float | None = None
    identity: str | None = None
    invocation: Invocation | None = None
    """For a worker that may outlive this run, and so must put its build on record itself."""

    @property
    def address(self) -> Address:
        return self.resource.node.address

    def run(self) -> Any:
        kind, context = reconciler_of(self.address), replace(self.context, scored={})
        given = self.resource, self.facts, context
        if self.step == "build":
            return replace(kind.build(*given), scored=context.scored)
        return kind.preflight(*given) if isinstance(kind, Preflighting) else None


class Executor(ABC):
    @abstractmethod
    def run(self, job: Job) -> Any: ...

    def attach(self, job: Job) -> None:
        """Sees out the same work, if a run that died has left it going."""
        return

    def close(self) -> None:
        return


class InProcess(Executor):
    """For debuggers and profilers. A trainer that the kernel kills takes soupctl with it."""

    def run(self, job: Job) -> Any:
        return job.run()
