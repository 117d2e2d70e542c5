"""Walks the graph, and gathers what each resource needs into a plan."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from soupctl.engine.config.graph import reading_order
from soupctl.engine.config.scope import Scope, match
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.assess import Assessor
from soupctl.engine.plan.moves import Orphans
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.reviews import GitReviews
from soupctl.engine.plan.step import Deletion, Locked, Step
from soupctl.engine.state.integrity import read_prior
from soupctl.engine.state.lockfile import Lock
from soupctl.engine.state.stamps import Stamps
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import Node, Proposal, Purpose, Work
from soupctl_reconcilers.contract.protocols import Live
from soupctl_reconcilers.registry import reconciler_of

log = logging.getLogger(__name__)


class Planner:
    def __init__(
        self,
        workspace: Workspace,
        lock: Lock,
        purpose: Purpose,
        scope: Scope,
        *,
        validating: bool = False,
        is_tip: bool = False,
    ) -> None:
        self.workspace, self.lock, self.scope = workspace, lock, scope
        context = replace(
            workspace.context(purpose), validating=validating, reviews=GitReviews(workspace, lock)
        )
        context.store.reach()
        self.stamps = Stamps(workspace, context.store, is_tip=is_tip)
        self._assessor = Assessor(workspace, lock, context, self.stamps)
        self.context, self.needed = self._assessor.context, set[Address]()
        self._graph = graph = self._assessor.detached(workspace.graph)
        spelt_out = scope.of_members(workspace.manifests, lock.entries)
        self.excluded = spelt_out.excluded(graph, graph.nodes.keys() | lock.entries.keys())
        self._selected = spelt_out.select(graph, workspace.manifests, lock.entries)
        self._replace = match(scope.replace, graph.nodes)

    def plan(self) -> PlannedGraph:
        """Pending work may need an input that is merely on record, which can call for more work.

        So the walk is repeated until nothing more is needed. With no work pending, once is enough.
        """
        self.needed = set()
        while True:
            planned = self._walk()
            inputs = {s.resource.node.inputs[r] for s in planned.pending for r in s.proposal.needs}
            if inputs <= self.needed or self.context.purpose is Purpose.DRIFT:
                return planned
            self.needed |= inputs

    def step(self, node: Node[Any], locked: Locked | None, steps: Mapping[Address, Step]) -> Step:
        """One resource, given the steps of its inputs."""
        address = node.address
        flags = {"needed": self.needed, "replace": self._replace, "repin": self.scope.repin}
        step = self._assessor.assess(
            node, locked, steps, **{f: address in at for f, at in flags.items()}
        )
        log.debug("%s: identity %s, work %s", address, step.identity, step.work)
        return step

    def watched(self) -> list[Address]:
        """Return those in scope and on record that change between commits."""
        known = self._selected & self.lock.entries.keys()
        return [node.address for node in self._graph if node.is_watched and node.address in known]

    def alone(self, address: Address) -> Step:
        """Plan one resource, taking the word of the lock and the store for all its inputs."""
        node, entry = replace(self._graph.nodes[address], inputs={}), self.lock.entries.get(address)
        step = self.step(node, Locked(address, entry) if entry else None, {})
        if step.proposal.refusals and (lesser := step.proposal.fallback):
            return self.step(replace(node, spec=lesser), step.locked, {})
        return step

    def urgent(self, planned: PlannedGraph | None = None) -> PlannedGraph:
        """Return the recalls, rollbacks and canaries' stops, each planned alone.

        What is settled in the whole plan, if there is one, is not looked at again.
        """
        chosen = (n.address for n in self._graph if n.stands_alone and n.address in self._selected)
        due = (address for address in chosen if planned is None or not planned.is_settled(address))
        steps = filter(None, (self.alone(address).urgent_part() for address in due))
        return PlannedGraph({step.address: step for step in steps}, [])

    def read_again(self, address: Address) -> None:
        self._assessor.read_again(address)

    def _walk(self) -> PlannedGraph:
        orphans = Orphans(self.lock, self._graph)
        steps: dict[Address, Step] = {}
        for address, node in self._graph.nodes.items():
            entry = self.lock.entries.get(address)
            if address in self._selected:
                steps[address] = (
                    self.step(node, Locked(address, entry), steps)
                    if entry
                    else self._new(node, orphans, steps)
                )
            elif address in self.excluded and not entry and (twin := orphans.with_spec(node)):
                del orphans.unclaimed[twin.address]  # Its move waits, and its entry with it.
        left = sorted(orphans.unclaimed.keys() & self._selected, key=reading_order)
        deletions = [self._deletion(orphans.unclaimed[address]) for address in left]
        return _build_twins_once(PlannedGraph(steps, deletions))

    def _new(self, node: Node[Any], orphans: Orphans, steps: dict[Address, Step]) -> Step:
        """An orphan with the same spec is tried first: a source's identity rests on its pin."""
        twin = orphans.with_spec(node)
        step = self.step(node, twin, steps)
        if not (twin and twin.entry.identity == step.identity):
            same = orphans.with_identity(step.identity)
            if twin or same:
                step = self.step(node, same, steps)
        if step.locked:
            del orphans.unclaimed[step.locked.address]
        return step

    def _deletion(self, orphan: Locked) -> Deletion:
        kind = reconciler_of(orphan.address)
        if isinstance(kind, Live) and (prior := read_prior(*orphan, self.context.store)):
            return Deletion(
                *orphan, kind.removal(orphan.address, prior.outputs, self.workspace.manifests)
            )
        return Deletion(*orphan)


def _build_twins_once(planned: PlannedGraph) -> PlannedGraph:
    steps, builders = dict(planned.steps), dict[str, Address]()
    for step in planned.pending:
        if step.work.makes and step.identity and step.resource.node.is_reusable:
            first = builders.setdefault(step.identity, step.address)
            if first != step.address and not step.resource.replace:
                steps[step.address] = replace(
                    step, proposal=Proposal(Work.REUSE, f"the same as {first}")
                )
    return PlannedGraph(steps, planned.orphans)
