"""Puts servers back to what an apply left, whatever has become of the working tree since."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.assess import Assessor
from soupctl.engine.plan.step import Locked, Step
from soupctl.engine.state.lockfile import Lock
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Node, Purpose, State
from soupctl_reconcilers.contract.protocols import Live
from soupctl_reconcilers.registry import reconciler_of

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
        """Each by itself, so that one that hangs holds up no other."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(filter(None, pool.map(self._restore, self._nodes("server", scope))))

    def servers(self, scope: Scope) -> tuple[Address, ...]:
        return tuple(node.address for node in self._nodes("server", scope))

    def has_a_new_verdict(self, scope: Scope) -> bool:
        steps = map(self._assess, self._nodes("monitor", scope))
        return any(found.state is State.DIVERGED for step in steps for found in step.findings)

    def _nodes(self, kind: str, scope: Scope) -> Iterator[Node[Any]]:
        graph, manifests = self.workspace.graph, self.workspace.manifests
        chosen = (
            scope.of_members(manifests).select(graph, manifests, self.lock.entries)
            & self.lock.entries.keys()
        )
        return (node for node in graph if node.address.kind == kind and node.address in chosen)

    def _assess(self, node: Node[Any]) -> Step:
        assessor = Assessor(self.workspace, self.lock, self.workspace.context(Purpose.APPLY))
        return assessor.assess(
            replace(node, inputs={}), Locked(node.address, self.lock.entries[node.address]), {}
        )

    def _restore(self, node: Node[Any]) -> Restored | None:
        step, kind = self._assess(node), reconciler_of(node.address)
        assert isinstance(kind, Live)
        doubts = [
            *(e.message for e in step.errors),
            *(f.detail for f in step.findings if f.state is State.UNCHECKED),
        ]
        if step.divergence is None:
            return Restored(node.address, "it could not be checked", doubts[0]) if doubts else None
        try:
            kind.restore(step.resource, step.facts, self.workspace.context(Purpose.APPLY))
        except (SoupError, OSError) as error:
            return Restored(node.address, step.divergence.summary, str(error))
        return Restored(node.address, step.divergence.summary)
