"""What the engine asks of a place to compute, and the simplest such place."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from soupctl_reconcilers.contract import AnyResource, Context
from soupctl_reconcilers.registry import reconciler_of


@dataclass(frozen=True)
class Job:
    """One step of the contract for one resource, as plain data."""

    step: Literal["preflight", "build"]
    resource: AnyResource
    facts: Any
    context: Context
    processes: int = 1

    def run(self) -> Any:
        step = getattr(reconciler_of(self.resource.node.address), self.step)
        return step(self.resource, self.facts, self.context)


class Executor(Protocol):
    def run(self, job: Job) -> Any: ...

    def close(self) -> None: ...


class InProcess:
    """For debuggers and profilers. A trainer that the kernel kills takes soupctl with it."""

    def run(self, job: Job) -> Any:
        return job.run()

    def close(self) -> None:
        pass
