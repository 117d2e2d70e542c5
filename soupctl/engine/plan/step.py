"""One resource, as the planner finds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from soupctl.engine.plan.reasons import explain
from soupctl.engine.results import Action, Change, Scored, Weak
from soupctl.engine.state.lockfile import Entry
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic
from soupctl_crds.refusals import Refusal
from soupctl_reconcilers.contract import (
    AnyResource,
    Finding,
    Holding,
    Proposal,
    State,
    Upstream,
    Work,
)
from soupctl_reconcilers.outputs import Outputs, verdicts

_WEAKEST = 5


class Locked(NamedTuple):
    """A lock entry and the address that it is under, which differs from the node's in a move."""

    address: Address
    entry: Entry


@dataclass(frozen=True)
class Deletion:
    """An entry that is no longer declared."""

    address: Address
    entry: Entry
    removal: Proposal = field(default_factory=Proposal)
    """What of it is taken down before it is forgotten."""

    def change(self) -> Change:
        return Change(self.address, Action.DELETE, self.removal.work, self.removal.summary)


@dataclass(frozen=True)
class Step:
    resource: AnyResource
    locked: Locked | None
    facts: Any = None
    inputs: Mapping[str, str | None] = field(default_factory=dict)
    identity: str | None = None
    proposal: Proposal = field(default_factory=Proposal)
    findings: tuple[Finding, ...] = ()
    errors: tuple[Diagnostic, ...] = ()
    ready: Entry | None = None
    """The entry to write, where it takes no build to make one."""
    divergence: Proposal | None = None
    """What puts its live state back."""
    holding: Holding | None = None

    @property
    def address(self) -> Address:
        return self.resource.node.address

    @property
    def work(self) -> Work:
        return self.proposal.work

    @property
    def outputs(self) -> Outputs | None:
        return self.proposal.outputs

    @property
    def sources(self) -> tuple[Address, ...]:
        return tuple(dict.fromkeys(self.resource.node.inputs.values()))

    @property
    def locked_identity(self) -> str | None:
        return self.locked.entry.identity if self.locked else None

    @property
    def moved_from(self) -> Address | None:
        return self.locked.address if self.locked and self.locked.address != self.address else None

    @property
    def action(self) -> Action | None:
        if self.moved_from:
            return Action.MOVE
        if self.work is Work.NONE or self.proposal.waiting:
            return None
        if self.locked is None:
            return Action.CREATE
        return Action.UPDATE if self.resource.is_current(self.identity) else Action.REPLACE

    @property
    def failure(self) -> Refusal | None:
        """What its own outputs object to."""
        return self.outputs.objection() if self.outputs else None

    @property
    def objections(self) -> tuple[Refusal, ...]:
        """Every reason why nothing may be built on this resource."""
        failure = None if self.resource.node.is_advisory else self.failure
        return (*self.proposal.refusals, *([failure] if failure else []))

    @property
    def notices(self) -> tuple[str, ...]:
        failure = self.failure if self.resource.node.is_advisory else None
        return (*self.proposal.notices, *([f"in a trial, {failure}"] if failure else []))

    @property
    def overrules(self) -> bool:
        """It may move live state even from where a newer commit has put it."""
        moves = (self.proposal, self.divergence)
        return self.resource.replace or any(move and move.is_a_recall for move in moves)

    def urgent_part(self) -> "Step | None":
        """Return it with only the work that may not wait, unless it has trouble of its own."""
        if self.errors or any(found.state is State.DRIFTED for found in self.findings):
            return None
        if self.action and self.proposal.is_urgent and not self.proposal.refusals:
            return self
        is_urgent = self.divergence and self.divergence.is_urgent
        return replace(self, proposal=Proposal()) if is_urgent else None

    def refused(self, *refusals: Refusal) -> "Step":
        return replace(self, proposal=replace(self.proposal, refusals=refusals))

    def change(self) -> Change:
        assert self.action is not None
        reasons = explain(self.resource, self.inputs)
        found = f" ({self.divergence.summary})" if self.divergence else ""
        return Change(
            self.address,
            self.action,
            self.work,
            self.proposal.summary + found,
            reasons,
            self.moved_from,
            dict(self.proposal.estimate),
            self.sources,
        )

    def restoration(self) -> Change:
        assert self.divergence is not None
        summary = f"put back what the lockfile says ({self.divergence.summary})"
        return Change(self.address, Action.UPDATE, self.divergence.work, summary)

    def scores(self) -> Iterator[Scored]:
        """Those that stand or, while it waits to be scored, the last ones."""
        prior = self.resource.prior
        outputs = self.outputs or (prior.outputs if prior else None)
        for check in outputs.results() if outputs else ():
            weakest = verdicts.weakest_first(check)[:_WEAKEST]
            yield Scored(
                self.address,
                check.name,
                check.status,
                is_current=self.outputs is not None,
                value=check.value,
                interval=check.interval,
                base=check.base_value,
                release=check.release_score.value if check.release_score else None,
                rival=check.rival_score.value if check.rival_score else None,
                highlights=tuple(verdicts.highlights(check)),
                weakest=tuple(Weak(n, g.value, g.rows, verdicts.mistakes(g)) for n, g in weakest),
            )

    def as_upstream(self) -> Upstream:
        record = self.ready.build.record if self.ready else None
        sources = self.resource.upstream.values()
        remade = self.work.makes and bool(self.identity or any(s.remade for s in sources))
        return Upstream(
            self.address,
            self.identity,
            self.outputs,
            record,
            remade,
            bool(self.proposal.waiting),
            self.resource.spec,
        )
