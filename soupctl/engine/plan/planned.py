"""The graph with a step for each resource, and the plan that they add up to."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from soupctl.engine.plan.step import Deletion, Step
from soupctl.engine.results import Blocked, Change, Plan, Remark, Scored
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import distinct
from soupctl_crds.refusals import Code
from soupctl_reconcilers.contract import State


@dataclass(frozen=True)
class PlannedGraph:
    steps: dict[Address, Step]
    orphans: list[Deletion]

    @cached_property
    def held(self) -> dict[Address, Address]:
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
    def restorations(self) -> list[Step]:
        """Live state goes back even while the resource's own change is held up."""
        pending = {step.address for step in self.pending}
        return [step for a, step in self.steps.items() if step.divergence and a not in pending]

    @cached_property
    def deletions(self) -> list[Deletion]:
        return [orphan for orphan in self.orphans if not orphan.entry.protected]

    @cached_property
    def plan(self) -> Plan:
        steps = self.steps.values()
        return Plan(
            resource_changes=(
                *(step.change() for step in self.pending),
                *(step.restoration() for step in self.restorations),
                *(deletion.change() for deletion in self.deletions),
            ),
            resource_drift=self.findings(State.DRIFTED),
            blocked=tuple(self._blocked()),
            waiting=tuple(
                Remark(a, f"{step.proposal.summary}, waiting {step.proposal.waiting}")
                for a, step in self.steps.items()
                if step.proposal.waiting and a not in self.held
            ),
            holdings=tuple(step.holding for step in steps if step.holding),
            unchecked=self.findings(State.NOT_HERE, State.UNCHECKED),
            notices=(
                *self.findings(State.NOTICE),
                *(Remark(step.address, text) for step in steps for text in step.notices),
                *(Remark(d.address, text) for d in self.deletions for text in d.removal.notices),
            ),
            errors=distinct(error for step in steps for error in step.errors),
            checks=self.scores(step.address for step in self.pending),
            up_to_date=sum(
                not (s.action or s.divergence or s.errors or s.objections or s.proposal.waiting)
                for s in steps
            ),
        )

    @property
    def is_sound(self) -> bool:
        return not (self.plan.resource_drift or self.plan.errors)

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.plan.resource_changes

    def is_settled(self, address: Address) -> bool:
        step = self.steps[address]
        return not (step.action or step.divergence or step.errors or step.proposal.waiting)

    def plan_with(self, urgent: "PlannedGraph") -> Plan:
        """Return the plan with the urgent changes too that it would otherwise hold back."""
        pending = {step.address for step in self.pending}
        further = {each.address: each for each in urgent.changes if each.address not in pending}
        own = (change for change in self.changes if change.address not in further)
        return replace(self.plan, resource_changes=(*own, *further.values()))

    def scores(self, changing: Iterable[Address]) -> tuple[Scored, ...]:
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

    def trials(self, addresses: Iterable[Address]) -> tuple[Remark, ...]:
        """The failures among these that block nothing."""
        steps = (self.steps[address] for address in addresses if address in self.steps)
        advisory = (step for step in steps if step.resource.node.is_advisory)
        return tuple(Remark(step.address, text) for step in advisory for text in step.notices)

    def findings(self, *states: State) -> tuple[Remark, ...]:
        return tuple(
            Remark(step.address, finding.detail, finding.remedy)
            for step in self.steps.values()
            for finding in step.findings
            if finding.state in states
        )

    def _blocked(self) -> Iterator[Blocked]:
        for address, step in self.steps.items():
            yield from (Blocked(address, why.detail, code=why.code) for why in step.objections)
            cause = self.held.get(address, address)
            if cause != address and (step.action or step.proposal.waiting):
                yield Blocked(address, f"held back by {cause}", code=Code.HELD_BACK)
            elif cause != address and cause in step.resource.node.inputs.values():
                detail = f"it stays as it is, but {cause} no longer passes"
                yield Blocked(address, detail, code=Code.HELD_BACK)
        for orphan in self.orphans:
            if orphan.entry.protected:
                yield Blocked(
                    orphan.address,
                    "its manifest is gone, and `lifecycle.preventDestroy` forbids forgetting it",
                    "restore the manifest, switch the protection off, apply, and then delete it",
                    code=Code.PROTECTED,
                )


def blocker(
    step: Step, steps: Mapping[Address, Step], held: Mapping[Address, Address]
) -> Address | None:
    """The resource whose verdict keeps this one from being built."""
    for source in step.resource.node.required:
        if source in held:
            return held[source]
        if steps[source].objections:
            return source
    return None
