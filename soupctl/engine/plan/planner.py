"""Walks the graph, and gathers what each resource needs into a plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from soupctl.engine.config.graph import reading_order
from soupctl.engine.config.scope import Scope, match
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.assessor import Assessor
from soupctl.engine.plan.step import Locked, Step
from soupctl.engine.results import Action, Change, Plan, Remark, Scored
from soupctl.engine.state.lockfile import Lock, recorded_spec
from soupctl_crds.fields import Schema, Tier, declared
from soupctl_crds.identity import canonical
from soupctl_reconcilers.contract import Node, Proposal, Purpose, State, Work
from soupctl_reconcilers.registry import kind_of, reconciler_of


@dataclass(frozen=True)
class Survey:
    """A plan, with all that `apply` needs to carry it out."""

    steps: dict[str, Step]
    orphans: list[Locked]
    """Entries whose manifests are gone."""

    @cached_property
    def held(self) -> dict[str, str]:
        """The resources that must not be built, each with the one whose verdict stops it."""
        held = {}
        for step in self.steps.values():
            for role in step.proposal.holds:
                held[step.resource.node.inputs[role]] = step.address
        for address, step in self.steps.items():
            if step.proposal.refusals:
                held[address] = address
            elif address not in held and (cause := blocker(step, self.steps, held)):
                held[address] = cause
        return held

    @cached_property
    def pending(self) -> list[Step]:
        return [step for a, step in self.steps.items() if step.action and a not in self.held]

    @cached_property
    def deletions(self) -> list[str]:
        return [orphan.address for orphan in self.orphans if not orphan.entry.protected]

    @cached_property
    def plan(self) -> Plan:
        steps = self.steps.values()
        return Plan(
            resource_changes=(
                *(step.change() for step in self.pending),
                *(Change(address, Action.DELETE, Work.NONE) for address in self.deletions),
            ),
            resource_drift=self.findings(State.DRIFTED),
            blocked=tuple(self._blocked()),
            unchecked=self.findings(State.NOT_HERE, State.UNCHECKED),
            notices=(
                *self.findings(State.NOTICE),
                *(Remark(step.address, text) for step in steps for text in step.proposal.notices),
            ),
            errors=tuple(dict.fromkeys(error for step in steps for error in step.errors)),
            checks=self.scores(step.address for step in self.pending),
            up_to_date=sum(not (step.action or step.errors or step.objections) for step in steps),
        )

    def scores(self, changing: Iterable[str]) -> tuple[Scored, ...]:
        steps = self.steps
        near = {
            each
            for address in changing
            if address in steps
            for each in (address, *steps[address].sources)
        }
        return tuple(
            s for a, step in steps.items() if a in near or step.objections for s in step.scores()
        )

    def findings(self, *states: State) -> tuple[Remark, ...]:
        return tuple(
            Remark(step.address, finding.detail, finding.remedy)
            for step in self.steps.values()
            for finding in step.findings
            if finding.state in states
        )

    def _blocked(self) -> Iterator[Remark]:
        for address, step in self.steps.items():
            yield from (Remark(address, objection) for objection in step.objections)
            cause = self.held.get(address, address)
            if cause != address and step.action:
                yield Remark(address, f"held back by {cause}")
            elif cause != address and cause in step.resource.node.inputs.values():
                yield Remark(address, f"it stays as it is, but {cause} no longer passes")
        for orphan in self.orphans:
            if orphan.entry.protected:
                yield Remark(
                    orphan.address,
                    "its manifest is gone, and `lifecycle.preventDestroy` forbids forgetting it",
                    "restore the manifest, switch the protection off, apply, and then delete it",
                )


def blocker(step: Step, steps: Mapping[str, Step], held: Mapping[str, str]) -> str | None:
    """The resource whose verdict keeps this one from being built."""
    for source in step.resource.node.inputs.values():
        if source in held:
            return held[source]
        if steps[source].objections:
            return source
    return None


class Planner:
    def __init__(self, workspace: Workspace, lock: Lock, purpose: Purpose, scope: Scope) -> None:
        self.workspace = workspace
        self.lock = lock
        self.selected = scope.select(workspace, lock.entries)
        self.assessor = Assessor(
            workspace,
            workspace.context(purpose),
            lock,
            replace=frozenset(match(scope.replace, workspace.graph.nodes)),
            repin=frozenset(scope.repin),
        )
        self.assessor.context.store.reach()

    def survey(self) -> Survey:
        """Pending work may need an input that is merely on record, which can call for more work.

        So the walk is repeated until nothing more is needed. With no work pending, once is enough.
        """
        needed = self.assessor.needed = set()
        while True:
            survey = self._walk()
            inputs = {s.resource.node.inputs[r] for s in survey.pending for r in s.proposal.needs}
            if inputs <= needed or self.assessor.context.purpose is Purpose.DRIFT:
                return survey
            needed |= inputs

    def _walk(self) -> Survey:
        orphans = _Orphans(self.lock, self.workspace)
        steps: dict[str, Step] = {}
        for node in self.workspace.graph:
            if node.address not in self.selected:
                continue
            if entry := self.lock.entries.get(node.address):
                step = self.assessor.assess(node, Locked(node.address, entry), steps)
            else:
                step = self._assess_new(node, orphans, steps)
            steps[node.address] = step
        left = sorted(orphans.unclaimed.keys() & self.selected, key=reading_order)
        return _build_twins_once(Survey(steps, [orphans.unclaimed[address] for address in left]))

    def _assess_new(self, node: Node[Any], orphans: "_Orphans", steps: dict[str, Step]) -> Step:
        """An address that is not in the lock may be an old resource under a new name.

        One with the same spec is tried first, since a source's identity rests on its pin.
        """
        twin = orphans.with_spec(node)
        step = self.assessor.assess(node, twin, steps)
        if not (twin and twin.entry.identity == step.identity):
            same = orphans.with_identity(step.identity)
            if twin or same:
                step = self.assessor.assess(node, same, steps)
        if step.locked:
            del orphans.unclaimed[step.locked.address]
        return step


def _build_twins_once(survey: Survey) -> Survey:
    steps, builders = dict(survey.steps), dict[str, str]()
    for step in survey.pending:
        if step.work.makes and step.identity and reconciler_of(step.address).reusable:
            first = builders.setdefault(step.identity, step.address)
            if first != step.address and not step.resource.replace:
                reuse = Proposal(Work.REUSE, f"the same as {first}")
                steps[step.address] = replace(step, proposal=reuse)
    return Survey(steps, survey.orphans)


def _likeness(address: str, spec: dict[str, Any]) -> tuple[str, bytes]:
    """The kind, and the spec without its policy."""
    schema: type[Schema] = reconciler_of(address).schema
    fields = declared(schema)
    policy = {key for key, field in fields.items() if field.tag.tier is Tier.POLICY}
    return kind_of(address), canonical({k: v for k, v in spec.items() if k not in policy})


class _Orphans:
    def __init__(self, lock: Lock, workspace: Workspace) -> None:
        gone = sorted(lock.entries.keys() - workspace.graph.nodes.keys())
        self.unclaimed = {address: Locked(address, lock.entries[address]) for address in gone}
        self._index: dict[object, list[str]] = defaultdict(list)
        for address in gone:
            entry = lock.entries[address]
            self._index[entry.identity].append(address)
            self._index[_likeness(address, entry.spec)].append(address)

    def with_spec(self, node: Node[Any]) -> Locked | None:
        if not self.unclaimed:
            return None
        return self._first(_likeness(node.address, recorded_spec(node.spec)))

    def with_identity(self, identity: str | None) -> Locked | None:
        return self._first(identity)

    def _first(self, key: object) -> Locked | None:
        return next((self.unclaimed[a] for a in self._index[key] if a in self.unclaimed), None)
