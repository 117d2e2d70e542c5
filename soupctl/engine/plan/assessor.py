"""Takes one resource through the reading steps of the contract. It writes only to the cache."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.step import Locked, Step
from soupctl.engine.state import integrity
from soupctl.engine.state.lockfile import Entry, Lock
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_crds.identity import digest_json, hex_of, identity, policy_of
from soupctl_reconcilers.contract import (
    AnyResource,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Resource,
    State,
    Work,
)
from soupctl_reconcilers.outputs import Outputs
from soupctl_reconcilers.registry import reconciler_of

if TYPE_CHECKING:
    from soupctl.engine.config.git import Checkout
    from soupctl_reconcilers.store.builds import Origin


@dataclass
class Assessor:
    workspace: Workspace
    context: Context
    lock: Lock
    replace: frozenset[str] = frozenset()
    repin: frozenset[str] = frozenset()
    needed: set[str] = field(default_factory=set)
    _sources: dict[str, dict[object, Any]] = field(default_factory=dict)

    def assess(self, node: Node[Any], locked: Locked | None, steps: Mapping[str, Step]) -> Step:
        """`steps` holds at least the node's inputs."""
        address, store = node.address, self.context.store
        resource = Resource(
            node,
            {role: steps[source].as_upstream() for role, source in node.inputs.items()},
            integrity.read_prior(address, locked.entry, store, node.spec) if locked else None,
            peers=dict(self._peers(node)),
            needed=address in self.needed,
            replace=address in self.replace,
            repin=address in self.repin,
        )
        step = Step(resource, locked)
        try:
            step = replace(step, findings=tuple(self._inspect(step)))
            step = self._consult(step)
            return self._apply_policy(self._estimate(self._avoid_work(step)))
        except (SoupError, OSError) as error:
            return replace(step, errors=self.diagnose(error, node), proposal=Proposal())

    def read_again(self, address: str) -> None:
        self._sources.pop(address, None)

    def diagnose(self, error: SoupError | OSError, node: Node[Any]) -> tuple[Diagnostic, ...]:
        found = SoupError.from_any(error)
        place = self.workspace.manifests.place
        return tuple(place(each, node.manifest, node.address) for each in found.diagnostics)

    def origin(self, address: str) -> tuple["Origin", bytes]:
        """The git state of the manifests and the data that a build of this resource uses."""
        graph, files = self.workspace.graph, set[str]()
        for node in (graph.nodes[used] for used in graph.with_inputs([address])):
            files.update(node.spec.committed_files())
            if position := self.workspace.manifests.valid[node.manifest].position:
                files.add(position.source.name)
        return self._checkout.origin(files)

    def _peers(self, node: Node[Any]) -> Iterator[tuple[str, Outputs]]:
        for role, address in node.peers.items():
            entry = self.lock.entries.get(address)
            if entry and (prior := integrity.read_prior(address, entry, self.context.store)):
                yield role, prior.outputs

    def _inspect(self, step: Step) -> Iterable[Finding]:
        if step.locked is None:
            return ()
        prior, reread = step.resource.prior, self.context.rereads(step.resource)
        return integrity.inspect(
            step.address, step.locked.entry, prior, self.context, reread=reread
        )

    def _consult(self, step: Step) -> Step:
        resource, reconciler = step.resource, reconciler_of(step.address)
        reconciler.validate(resource.spec, self.context.root)
        facts = self._resolve(resource)
        inputs = reconciler.identify(resource, facts)
        found = _identity_of(step, inputs)
        observed = reconciler.observe(resource, facts, self.context) if resource.prior else ()
        return replace(
            step,
            facts=facts,
            inputs=inputs,
            identity=found,
            findings=tuple(
                self._weigh(finding, resource)
                for finding in (*step.findings, *observed)
                if not (resource.replace and finding.repairable)
            ),
            proposal=reconciler.check(resource, facts, found),
        )

    def _resolve(self, resource: AnyResource) -> Any:
        """A source is read once, so that what was planned is what is built, whatever is edited."""
        reconciler = reconciler_of(resource.node.address)
        if resource.node.inputs:
            return reconciler.resolve(resource, self.context)
        known = self._sources.setdefault(resource.node.address, {})
        key = (resource.needed, resource.prior.identity if resource.prior else None)
        if key not in known:
            known[key] = reconciler.resolve(resource, self.context)
        return known[key]

    def _weigh(self, finding: Finding, resource: AnyResource) -> Finding:
        """A lock reverted past a `lock --update` need not stop a rollback that reads no source."""
        lenient = not (resource.needed or resource.repin or self.context.purpose is Purpose.DRIFT)
        if finding.moved and lenient and self.context.store.named(accepted_name(finding.moved)):
            detail = f"{finding.detail}; it was pinned anew later, and no pending work reads it"
            return replace(finding, state=State.NOTICE, detail=detail)
        return finding

    def _avoid_work(self, step: Step) -> Step:
        """Puts the lock's entry, or a build from the store, in the place of work."""
        resource, reconciler = step.resource, reconciler_of(step.address)
        prior, proposal = resource.prior, step.proposal
        if reconciler.reusable and step.identity and not resource.replace:
            standing = step.locked.entry if step.locked and proposal.work is Work.NONE else None
            if standing is None or step.address in self._clean_only:
                found = self._find_build(step, step.identity, standing)
                if found and not (standing and found.build.record == standing.build.record):
                    outputs = reconciler.outputs.model_validate(found.outputs)
                    reuse = Proposal(Work.REUSE, "take an earlier build from the store", outputs)
                    return replace(step, proposal=reuse, ready=found)
        if proposal.work is not Work.NONE or not (step.locked and prior):
            return step
        proposal = replace(proposal, outputs=prior.outputs)
        if reconciler.reusable and resource.needed and not prior.here:
            proposal = replace(proposal, work=Work.FETCH, summary="take it from a verified release")
        elif prior.spec != resource.spec and policy_of(prior.spec) != policy_of(resource.spec):
            proposal = replace(proposal, work=Work.RECORD)
        entry = step.locked.entry
        ready = entry if prior.spec is resource.spec else entry.declared_as(resource.spec)
        return replace(step, proposal=proposal, ready=ready)

    def _find_build(self, step: Step, found: str, standing: Entry | None) -> Entry | None:
        from soupctl.engine.plan.reuse import find_build

        locked = standing or self._by_identity.get(found)
        clean_only = step.address in self._clean_only
        spec, store = step.resource.spec, self.context.store
        return find_build(step.address, spec, found, locked, store, clean_only=clean_only)

    def _estimate(self, step: Step) -> Step:
        if not step.work.makes:
            return step
        proposal = reconciler_of(step.address).estimate(step.resource, step.proposal, self.context)
        return replace(step, proposal=proposal)

    def _apply_policy(self, step: Step) -> Step:
        refusals = []
        resource, store = step.resource, self.context.store
        replaced = resource.prior and not resource.is_current(step.identity)
        if replaced and resource.spec.lifecycle.prevent_destroy and step.work is not Work.FETCH:
            refusals.append("it would be replaced, and `lifecycle.preventDestroy` forbids that")
        if (digest := getattr(step.outputs, "digest", "")) in store.purged:
            self.context.cache.blob(digest).unlink(missing_ok=True)  # Reading them made a copy.
            refusals.append("these very records were purged, and cannot be used again: edit them")
        must_be_clean = step.work.makes and step.address in self._clean_only
        if must_be_clean and not self.origin(step.address)[0].clean:
            refusals.append("its release has `requireCleanTree`: commit its manifests and data")
        if not refusals:
            return step
        proposal = replace(step.proposal, refusals=(*step.proposal.refusals, *refusals))
        return replace(step, proposal=proposal)

    @cached_property
    def _clean_only(self) -> set[str]:
        return {node.inputs[role] for node in self.workspace.graph for role in node.clean_inputs}

    @cached_property
    def _by_identity(self) -> dict[str, Entry]:
        return {entry.identity: entry for entry in self.lock.entries.values()}

    @cached_property
    def _checkout(self) -> "Checkout":
        from soupctl.engine.config.git import Checkout

        return Checkout(self.workspace.root)


def _identity_of(step: Step, inputs: Mapping[str, str | None]) -> str | None:
    spec, prior = step.resource.spec, step.resource.prior
    if step.locked and prior and (prior.inputs, prior.spec) == (inputs, spec):
        return step.locked.entry.identity  # `read_prior` has just worked it out from these.
    known = {role: digest for role, digest in inputs.items() if digest}
    return identity(spec, known) if len(known) == len(inputs) else None


def accepted_name(moved: tuple[str, str]) -> str:
    """The store's name for the fact that `lock --update` once went from one digest to the other."""
    return f"accepted/{hex_of(digest_json(list(moved)))}"
