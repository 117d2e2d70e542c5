"""Puts servers back to what an apply left, whatever has become of the working tree since."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planner import Planner
from soupctl.engine.state.lockfile import Lock
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Purpose, State
from soupctl_reconcilers.contract.protocols import Live
from soupctl_reconcilers.registry import SERVING, reconciler_of

_AT_ONCE = 16


@dataclass(frozen=True)
class Restored:
    address: Address
    found: str
    failure: str | None = None


@dataclass(frozen=True)
class Applied:
    workspace: Workspace
    lock: Lock

    def restore(self, scope: Scope) -> list[Restored]:
        """Restore each by itself, so that one that hangs holds up no other."""
        planner = self._planner(scope)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(filter(None, pool.map(partial(_restore, planner), self.servers(scope))))

    def servers(self, scope: Scope) -> tuple[Address, ...]:
        return tuple(a for a in self._planner(scope).watched() if a.kind in SERVING)

    def has_a_new_verdict(self, scope: Scope) -> bool:
        planner = self._planner(scope)
        steps = (planner.alone(a) for a in planner.watched() if a.kind not in SERVING)
        return any(found.state is State.DIVERGED for step in steps for found in step.findings)

    def _planner(self, scope: Scope) -> Planner:
        return Planner(self.workspace, self.lock, Purpose.APPLY, scope)


def _restore(planner: Planner, address: Address) -> Restored | None:
    step, kind = planner.alone(address), reconciler_of(address)
    assert isinstance(kind, Live)
    doubts = [
        *(e.message for e in step.errors),
        *(f.detail for f in step.findings if f.state is State.UNCHECKED),
    ]
    if step.divergence is None:
        return Restored(address, "it could not be checked", doubts[0]) if doubts else None
    try:
        kind.restore(step.resource, step.facts, planner.context)
    except (SoupError, OSError) as error:
        return Restored(address, step.divergence.summary, str(error))
    return Restored(address, step.divergence.summary)
