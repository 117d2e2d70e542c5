"""Puts servers back to what an apply left, whatever has become of the working tree since."""

from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from itertools import chain
from threading import BoundedSemaphore, Thread

from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planner import Planner
from soupctl.engine.state.lockfile import Lock
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Purpose, State
from soupctl_reconcilers.contract.protocols import Live
from soupctl_reconcilers.registry import reconciler_of

_AT_ONCE = 16
_UNCHECKED = "it could not be checked"


@dataclass(frozen=True)
class Applied:
    workspace: Workspace
    lock: Lock


@dataclass(frozen=True)
class Restored:
    address: Address
    found: str
    failure: str | None = None


class Restorer:
    """Each resource has a thread, so that one that hangs holds up no other, nor an exit."""

    def __init__(self) -> None:
        self._running: dict[Address, Future[Restored | None]] = {}
        self._slots = BoundedSemaphore(_AT_ONCE)

    def restore(self, applied: Applied, scope: Scope, patience: float) -> list[Restored]:
        """Return what was found amiss. One that takes longer than `patience` is left running."""
        fresh = replace(applied.workspace)  # It reads the store anew, for others' withdrawals.
        planner = Planner(fresh, applied.lock, Purpose.APPLY, scope)
        for address in set(planner.watched()) - self._running.keys():
            self._running[address] = result = Future[Restored | None]()
            Thread(target=self._settle, args=(result, planner, address), daemon=True).start()
        wait(self._running.values(), patience)
        found: list[Restored] = []
        for address, result in sorted(self._running.items()):
            if result.done():
                found += filter(None, [self._running.pop(address).result()])
            else:
                found.append(Restored(address, _UNCHECKED, "it is slow to answer"))
        return found

    def _settle(self, result: Future[Restored | None], planner: Planner, address: Address) -> None:
        with self._slots:
            try:
                result.set_result(_restore(planner, address))
            except BaseException as error:
                result.set_exception(error)


def _restore(planner: Planner, address: Address) -> Restored | None:
    step, kind, context = planner.alone(address), reconciler_of(address), planner.context
    assert isinstance(kind, Live)
    if step.divergence is None:
        unchecked = (found.detail for found in step.findings if found.state is State.UNCHECKED)
        doubt = next(chain((error.message for error in step.errors), unchecked), None)
        return Restored(address, _UNCHECKED, doubt) if doubt and not step.proposal.waiting else None
    try:
        with kind.exclusive(step.resource, context):
            if planner.stamps.is_ahead(address, step.locked_identity):
                raise SoupError("another run has moved it since this controller last applied")
            kind.restore(step.resource, step.facts, context)
    except (SoupError, OSError) as error:
        return Restored(address, step.divergence.summary, str(error))
    return Restored(address, step.divergence.summary)
