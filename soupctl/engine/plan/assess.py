"""Takes one resource through the reading steps of the contract."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from soupctl.engine.config.graph import Graph
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan import policy
from soupctl.engine.plan.reuse import Reuse
from soupctl.engine.plan.step import Locked, Step
from soupctl.engine.state import integrity
from soupctl.engine.state.lockfile import Lock
from soupctl.engine.state.stamps import Stamps
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import DriftError, SoupError
from soupctl_crds.identity import identity
from soupctl_reconcilers.contract import (
    AnyResource,
    Context,
    Finding,
    Node,
    Persistence,
    Proposal,
    Purpose,
    Resource,
    State,
    Work,
)
from soupctl_reconcilers.contract.protocols import (
    Detaching,
    Estimating,
    Live,
    Observing,
    Validating,
    Withdrawing,
)
from soupctl_reconcilers.outputs import Outputs, Withdrawal, Withdrawals
from soupctl_reconcilers.registry import reconciler_of


class Assessor:
    def __init__(self, workspace: Workspace, lock: Lock, context: Context, stamps: Stamps) -> None:
        self._stamps = stamps
        self._workspace, self._lock, self._context = workspace, lock, context
        self._context = replace(context, withdrawals=Withdrawals(self._withdrawals()))
        self._clean_only = {n.inputs[role] for n in workspace.graph for role in n.clean_inputs}
        self._reuse = Reuse(lock, self._context)
        self._sources: dict[Address, dict[object, Any]] = {}

    @property
    def context(self) -> Context:
        return self._context

    def detached(self, graph: Graph) -> Graph:
        """Without the edges that this run has no need of."""
        return graph.without(
            {
                node.address: tuple(
                    kind.settled(node, dict(self._locked(node.peers)), self._context)
                )
                for node in graph
                if node.inputs and isinstance(kind := reconciler_of(node.address), Detaching)
            }
        )

    def assess(
        self, node: Node[Any], locked: Locked | None, steps: Mapping[Address, Step], **flags: bool
    ) -> Step:
        """`steps` holds at least the node's inputs, and `flags` are those of a `Resource`."""
        address, context = node.address, self._context
        resource = Resource(
            node,
            {role: steps[source].as_upstream() for role, source in node.inputs.items()},
            integrity.read_prior(address, locked.entry, context.store, node.spec)
            if locked
            else None,
            dict(self._locked(node.peers))
            | {role: made for role, at in node.after.items() if (made := steps[at].outputs)},
            **flags,
        )
        step, clean_only = Step(resource, locked), address in self._clean_only
        try:
            if locked:
                step = replace(
                    step, findings=tuple(integrity.inspect(resource, locked.entry, context))
                )
            step = self._consult(step)
            step = self._as_the_newest(step)
            proposed = self._estimate(self._reuse.avoid_work(step, clean_only=clean_only))
            return policy.enforce(proposed, self._workspace, context, clean_only=clean_only)
        except DriftError as error:
            found = (Finding(State.DRIFTED, d.message, d.remedy) for d in error.diagnostics)
            return replace(step, findings=(*step.findings, *found))
        except (SoupError, OSError) as error:
            errors = self._workspace.diagnose(error, address)
            return replace(step, errors=errors, proposal=Proposal(), divergence=None)

    def read_again(self, address: Address) -> None:
        self._sources.pop(address, None)

    def _withdrawals(self) -> Iterator[Withdrawal]:
        for node in self._workspace.graph:
            if isinstance(kind := reconciler_of(node.address), Withdrawing):
                locked = dict(self._locked({**node.peers, "": node.address}))
                yield kind.withdrawal(node, locked.values(), self._context.store)

    def _locked(self, addresses: Mapping[str, Address]) -> Iterator[tuple[str, Outputs]]:
        for role, address in addresses.items():
            entry = self._lock.entries.get(address)
            if entry and (prior := integrity.read_prior(address, entry, self._context.store)):
                yield role, prior.outputs

    def _consult(self, step: Step) -> Step:
        resource, kind, context = step.resource, reconciler_of(step.address), self._context
        if isinstance(kind, Validating):
            kind.validate(resource.spec, context.root)
        facts = self._resolve(resource)
        inputs = kind.identify(resource, facts)
        found, findings, divergence = _identity_of(step, inputs), list(step.findings), None
        if resource.prior and isinstance(kind, Observing):
            findings += kind.observe(resource, facts, context)
        if (
            resource.prior
            and isinstance(kind, Live)
            and (divergence := kind.divergence(resource, facts))
        ):
            findings.append(
                Finding(State.DIVERGED, divergence.summary, "`soupctl apply` puts it back")
            )
        return replace(
            step,
            facts=facts,
            inputs=inputs,
            identity=found,
            findings=tuple(policy.weigh(findings, resource, context)),
            divergence=divergence,
            holding=kind.holding(resource, facts) if isinstance(kind, Live) else None,
            proposal=kind.check(resource, facts, found),
        )

    def _resolve(self, resource: AnyResource) -> Any:
        """A source is read once, so that what was planned is what is built, whatever is edited."""
        node = resource.node
        if node.persistence is not Persistence.PINNED:
            return reconciler_of(node.address).resolve(resource, self._context)
        known = self._sources.setdefault(node.address, {})
        key = (resource.needed, resource.prior.identity if resource.prior else None)
        if key not in known:
            known[key] = reconciler_of(node.address).resolve(resource, self._context)
        return known[key]

    def _as_the_newest(self, step: Step) -> Step:
        """Raise if the step would move live state back from where a newer commit has put it."""
        is_a_move = step.divergence or (step.action and not step.work.is_bookkeeping)
        may_act = self._context.purpose in (Purpose.PLAN, Purpose.APPLY) and not step.overrules
        if not (is_a_move and may_act and isinstance(reconciler_of(step.address), Live)):
            return step
        wanted = step.identity if step.action else step.locked_identity
        self._stamps.require_newest(step.address, wanted, step.locked_identity)
        if step.divergence and step.divergence.unknown:
            self._stamps.require_known(step.address, step.divergence.unknown)
        # If its own change is held up, a lock that is behind is nothing to go back to.
        is_behind = step.work is not Work.NONE and self._stamps.is_ahead(
            step.address, step.locked_identity
        )
        return replace(step, divergence=None) if is_behind else step

    def _estimate(self, step: Step) -> Step:
        kind = reconciler_of(step.address)
        if not (step.work.makes and isinstance(kind, Estimating)):
            return step
        return replace(step, proposal=kind.estimate(step.resource, step.proposal, self._context))


def _identity_of(step: Step, inputs: Mapping[str, str | None]) -> str | None:
    spec, prior = step.resource.spec, step.resource.prior
    if step.locked and prior and (prior.inputs, prior.spec) == (inputs, spec):
        return step.locked.entry.identity  # `read_prior` has just worked it out from these.
    known = {role: digest for role, digest in inputs.items() if digest}
    return identity(spec, known) if len(known) == len(inputs) else None
