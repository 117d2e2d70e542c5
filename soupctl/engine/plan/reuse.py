"""Puts the lock's entry, or a build from the store, in the place of work."""

from collections.abc import Iterator
from dataclasses import replace

from soupctl.engine.plan.step import Step
from soupctl.engine.state.integrity import blobs_of
from soupctl.engine.state.lockfile import BuildRef, Entry, Lock, new_entry
from soupctl_crds.identity import policy_of
from soupctl_reconcilers.contract import Context, Proposal, Work
from soupctl_reconcilers.outputs import parse_outputs
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.store.store import BlobError, Condition


class Reuse:
    def __init__(self, lock: Lock, context: Context) -> None:
        self._context, self._store = context, context.store
        self._locked = {entry.identity: entry for entry in lock.entries.values()}

    def avoid_work(self, step: Step, *, clean_only: bool) -> Step:
        resource, proposal, prior = step.resource, step.proposal, step.resource.prior
        if proposal.waiting:
            return replace(
                step, proposal=replace(proposal, outputs=prior.outputs if prior else None)
            )
        standing = step.locked.entry if step.locked and proposal.work is Work.NONE else None
        is_anew = resource.replace or resource.repin
        is_open = not is_anew and (standing is None or clean_only)
        if resource.node.is_reusable and step.identity and is_open:
            found = self._find(step, step.identity, standing, clean_only)
            if found and not (standing and found.build.record == standing.build.record):
                outputs = parse_outputs(step.address, found.outputs)
                reuse = Proposal(
                    Work.REUSE,
                    "take an earlier build from the store",
                    outputs,
                    refusals=proposal.refusals if proposal.binds_reuse else (),
                )
                return replace(step, proposal=reuse, ready=found)
        if not (standing and prior):
            return step
        proposal = replace(proposal, outputs=prior.outputs)
        if resource.node.is_reusable and resource.needed and not prior.here:
            proposal = replace(proposal, work=Work.FETCH, summary="take it from a verified release")
        elif prior.spec != resource.spec and policy_of(prior.spec) != policy_of(resource.spec):
            proposal = replace(proposal, work=Work.RECORD)
        ready = standing if prior.spec is resource.spec else standing.declared_as(resource.spec)
        return replace(step, proposal=proposal, ready=ready)

    def _find(
        self, step: Step, identity: str, standing: Entry | None, clean_only: bool
    ) -> Entry | None:
        from soupctl_reconcilers.store.builds import read_build

        store = self._store
        for record in self._candidates(step, identity, standing or self._locked.get(identity)):
            try:
                build = read_build(store, record)
            except BlobError:
                continue
            reference = BuildRef(store=store.id or "", record=record)
            entry = new_entry(step.resource.spec, identity, build.inputs, build.outputs, reference)
            allowed = record not in store.purged and (
                build.provenance.origin.clean or not clean_only
            )
            conditions = (
                store.condition(blob)[0] for blob in blobs_of(step.address, entry).values()
            )
            is_whole = build.identity == identity and set(conditions) == {Condition.INTACT}
            if allowed and is_whole and builders.is_trusted(record, identity, self._context):
                return entry
        return None

    def _candidates(self, step: Step, identity: str, locked: Entry | None) -> Iterator[str]:
        """Released builds come before earlier ones, so that a rollback finds the very bytes that
        its version was sealed from, even on hardware where two builds differ."""
        from soupctl_reconcilers.store.builds import BUILDS, RELEASED

        if locked and locked.build.record:
            yield locked.build.record
        if not step.resource.node.is_volatile:
            yield from self._store.listed(RELEASED, identity)
            yield from self._store.listed(BUILDS, identity)
