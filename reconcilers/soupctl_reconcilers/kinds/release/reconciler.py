"""Seals a version once, and afterwards only copies it and points `current` at it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_crds.model import ModelSpec
from soupctl_crds.refusals import Code, Refusal
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import (
    RESTORE_LOCK,
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    State,
    Work,
    grouped,
    lineage,
)
from soupctl_reconcilers.contract.lineage import MERGED
from soupctl_reconcilers.contract.protocols import (
    Describing,
    Live,
    Observing,
    Preflighting,
    Repairing,
    Reviewing,
    Signing,
    Validating,
)
from soupctl_reconcilers.formats.load_check import require_releasable
from soupctl_reconcilers.kinds.release import converting, drift, gating, sealing, vouching
from soupctl_reconcilers.kinds.release.documents.contents import gather
from soupctl_reconcilers.kinds.release.facts import Facts, Release, declared_signer, gather_facts
from soupctl_reconcilers.kinds.release.license_review import is_licensed, review, source_of
from soupctl_reconcilers.outputs import WEIGHTS, AdapterOutputs, ModelOutputs, ReleaseOutputs, Seal
from soupctl_reconcilers.releases import copies, publishing
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.layout import SPDX
from soupctl_reconcilers.releases.licenses.terms import require_exact_denials
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Candidate, Versions

_RAISE = "raise the version"


class ReleaseReconciler(
    Reconciler[ReleaseSpec, Facts, ReleaseOutputs],
    Validating,
    Observing,
    Live,
    Preflighting,
    Repairing,
    Reviewing,
    Signing,
    Describing,
):
    schema = ReleaseSpec

    def expand(self, address: Address, spec: ReleaseSpec, catalog: Catalog) -> list[Node[Any]]:
        released = Address.of("adapter", spec.adapter)
        adapter = catalog.spec(released, AdapterSpec)
        if adapter.trial:
            remedy = "remove its `trial: true` to keep it; nothing is trained or scored again"
            raise SoupError(f"{released} is a trial", remedy, field=("spec", "adapter"))
        gates = [Address.of("gate", gate, spec.adapter) for gate in adapter.gates]
        checks = [c for gate in gates for c in catalog.spec(gate.manifest, GateSpec).checks]
        gating.require_declared(released, spec, checks)
        behind, model = partial(lineage.behind, catalog, released), adapter.inputs["model"]
        inputs = {
            "adapter": released,
            "model": model,
            **grouped("gate", gates),
            **grouped("trained", behind(DatasetSpec)),
            **grouped("teacher", (each for each in behind(ModelSpec) if each != model)),
            **grouped("imported", (a for a, made in behind(AdapterSpec).items() if made.import_)),
            **grouped("ancestor", lineage.ancestors(catalog, released)),
            **grouped("dataset", (Address.of("dataset", c.dataset) for c in checks if c.dataset)),
        }
        if form := spec.whole:
            inputs[MERGED] = Address.of("adapter", spec.adapter, form)
            inputs |= {f"gate/{gate.name}/{form}": Address.of(gate, form) for gate in gates}
        require_exact_denials(spec.licenses, ("spec", "licenses"))
        _require_known_waivers(spec, [inputs[role] for role in inputs if is_licensed(role)])
        clean = ("adapter",) if spec.require_clean_tree else ()
        if (origin := lineage.origin(catalog, released)) != released:
            inputs["origin"] = origin
        return [Node(address, spec, inputs, clean, tracked_under=released)]

    def validate(self, spec: ReleaseSpec, root: Path) -> None:
        declared_signer(spec, root)

    def resolve(self, resource: Release, context: Context) -> Facts:
        return gather_facts(resource, context)

    def identify(self, resource: Release, facts: Facts) -> Mapping[str, str | None]:
        adapter = resource.known("adapter", AdapterOutputs)
        named = digest_json([resource.node.address.name, facts.version]) if facts.version else None
        return {"adapter": adapter.digest if adapter else None, "version": named}

    def observe(self, resource: Release, facts: Facts, context: Context) -> Iterable[Finding]:
        prior = resource.prior
        assert prior is not None
        if context.purpose is Purpose.OFFLINE:
            yield Finding(State.UNCHECKED, "its destinations were not looked at")
            return
        locked = prior.outputs.seal
        # Machines that share no store may each have sealed it. Then each goes by its own.
        seal = facts.versions.stored(locked.name, locked.version) or locked
        if seal != locked and prior.here:
            detail = f"soupctl.lock disagrees with the store on what version {seal.version} holds"
            yield Finding(State.DRIFTED, detail, RESTORE_LOCK)
            return
        if facts.versions.why_withdrawn(seal):
            return
        wanted = [place for place in prior.outputs.destinations if place in resource.spec.publish]
        for destination in open_destinations(wanted, seal.name, context.root):
            if not (failure := facts.unreachable.get(destination.url)):
                try:
                    yield from drift.inspect_destination(
                        destination, seal, facts.version, prior.here, context
                    )
                except SoupError as error:
                    failure = error.diagnostics[0]
            if failure:
                yield Finding(State.UNCHECKED, failure.message, failure.remedy)

    def divergence(self, resource: Release, facts: Facts) -> Proposal | None:
        found = [f"{pointer} names {version}" for pointer, version in facts.moved.values()]
        if resource.prior and resource.prior.spec.vouch_for == resource.spec.vouch_for:
            found += (f"{url} lacks a voucher" for url in facts.to_vouch)
        named = (version for _, version in facts.moved.values())
        unknown = facts.versions.first_unknown(resource.node.address.name, named)
        return Proposal(Work.PROMOTE, ", ".join(found), unknown=unknown) if found else None

    def restore(self, resource: Release, facts: Facts, context: Context) -> None:
        assert resource.prior is not None
        seal = resource.prior.outputs.seal
        places = open_destinations(facts.moved, seal.name, context.root)
        publishing.at_each(places, lambda place: publishing.point(place, seal.version, context))
        vouching.vouch(facts.to_vouch, seal.name, facts.signer, context.root)

    def check(self, resource: Release, facts: Facts, identity: str | None) -> Proposal:
        proposal = self._propose(resource, facts, identity)
        due = sorted({seal.version for seals in facts.to_vouch.values() for seal in seals})
        if not (due and facts.seal) or proposal.work is Work.PUBLISH:
            return proposal
        summary = "; ".join(filter(None, [proposal.summary, f"vouch for {some(due)}"]))
        outputs = _outputs(facts.seal, resource.spec)
        return replace(proposal, work=Work.PUBLISH, summary=summary, outputs=outputs)

    def _propose(self, resource: Release, facts: Facts, identity: str | None) -> Proposal:
        seal = facts.seal
        if facts.withdrawn:
            return _when_withdrawn(resource, facts, identity)
        licenses = review(resource, sealing=facts.planning and seal is None)
        notices = [
            *licenses.notices,
            *(
                f"{seal.version} was sealed without the waiver for {waived}: {_RAISE} to attest it"
                for waived in licenses.waived
                if seal and waived not in seal.waived
            ),
            *(
                f"{seal.version} was sealed without {SPDX}: {_RAISE} to add it"
                for seal in filter(None, [seal])
                if resource.spec.spdx and SPDX not in seal.files
            ),
            *(
                f"{seal.version} was sealed with another `output`: {_RAISE} to serve it so"
                for seal in filter(None, [seal])
                if facts.has_another_output
            ),
            *(why.message for place, why in facts.unreachable.items() if place in facts.to_copy),
        ]
        proposal = _work(resource, facts, identity)
        due = {"destinations": digest_json([facts.to_copy, facts.to_promote])} if seal else {}
        proposal = replace(proposal, notices=tuple(notices), rests_on={**proposal.rests_on, **due})
        if refusals := (*_refusals(resource, facts), *Code.LICENSE.because(*licenses.refusals)):
            made = (role for role in ("adapter", MERGED) if role in resource.upstream)
            holds = tuple(role for role in made if resource.upstream[role].outputs is None)
            return replace(proposal, refusals=refusals, holds=holds, needs=(), outputs=None)
        if seal is None and (vacuous := gating.objection(resource)):
            remedy = "add one, such as `minGainOverBase`, or set `ungated: true` here"
            refusals = Code.UNGATED.because(f"{vacuous}: {remedy}")
            return replace(proposal, refusals=refusals, needs=(), outputs=None)
        return proposal

    def preflight(self, resource: Release, facts: Facts, context: Context) -> None:
        due = [*facts.to_copy, *facts.to_promote] if facts.seal else resource.spec.publish
        places = open_destinations(due, resource.node.address.name, context.root)
        if facts.seal is None:
            signers.signer_for(facts.signer, context.root)
        elif any(
            destination.packages and destination.url in facts.to_copy for destination in places
        ):
            from soupctl_reconcilers.releases.referrers import attester

            signers.signer_for(attester(facts.seal, facts.signer), context.root)
        publishing.at_each(places, lambda destination: destination.prepare())

    def can_sign(self, facts: Facts, context: Context) -> bool:
        return signers.has_key(facts.signer, context.root)

    def build(self, resource: Release, facts: Facts, context: Context) -> Built:
        assert facts.version is not None
        store, spec = context.store, resource.spec
        vouching.vouch(facts.to_vouch, resource.node.address.name, facts.signer, context.root)
        if facts.seal and facts.withdrawn:
            return Built(_outputs(facts.seal, spec))
        if (seal := facts.seal) is None:
            adapter, model = (
                resource.input("adapter", AdapterOutputs),
                resource.input("model", ModelOutputs),
            )
            require_releasable(resource.node.inputs["adapter"], adapter, model, context)
            contents = gather(resource, facts.version, facts.signer, facts.output, store)
            payload = converting.files_of(resource, contents, context)
            seal = sealing.seal(contents, payload, model, context)
        if facts.seal and (facts.to_copy or resource.replace):
            self._take_in(resource.node, seal, context)
        if resource.replace:
            store.put(seal.encoded())
            for digest in seal.files.values():
                store.put_file(store.path(digest))
        ours = resource.prior.outputs if resource.prior and resource.replace else None

        def deliver(destination: Destination) -> None:
            if destination.url in facts.to_copy:
                mend = (
                    ours is not None and ours.seal == seal and destination.url in ours.destinations
                )
                publishing.copy(destination, seal, facts.signer, context, mend=mend)
            publishing.point(destination, seal.version, context)

        due = [place for place in spec.publish if place in (*facts.to_copy, *facts.to_promote)]
        publishing.at_each(open_destinations(due, seal.name, context.root), deliver)
        return Built(_outputs(seal, spec))

    def _take_in(self, node: Node[ReleaseSpec], seal: Seal, context: Context) -> None:
        """Make sure that an earlier seal's files are at hand, if only in the cache."""
        if not all(map(context.store.is_at_hand, seal.files.values())):
            self.recover(node, _outputs(seal, node.spec), context)
        if not all(map(context.store.is_at_hand, seal.files.values())):
            raise SoupError(
                f"no intact copy of version {seal.version} is at hand, and none is sealed twice",
                f"fetch one into a destination, or {_RAISE}",
                field=("spec", "version"),
            )

    def recover(
        self, node: Node[ReleaseSpec], outputs: ReleaseOutputs, context: Context
    ) -> Mapping[str, str]:
        spec, seal = node.spec, outputs.seal
        context.cache.put(seal.encoded())
        places = open_destinations(
            dict.fromkeys([*spec.publish, *outputs.destinations]), seal.name, context.root
        )
        # The manifest's signer decides, and not the lock's: the lock is not trusted on its own.
        return publishing.take_in(places, seal, declared_signer(spec, context.root), context)

    def repair(self, node: Node[ReleaseSpec], outputs: ReleaseOutputs, context: Context) -> None:
        spec, locked, versions = node.spec, outputs.seal, Versions.seen_from(context)
        others = [s for s in versions.newest_first(locked.name) if s.version != locked.version]
        signer = declared_signer(spec, context.root)

        def mend(destination: Destination) -> None:
            there = (s for s in others if destination.has(s.version))
            ours = (
                s for s in there if not copies.is_anothers(destination, s, locked, context.cache)
            )
            for seal in (locked, *ours):
                is_withdrawn = versions.why_withdrawn(seal, destination)
                if not is_withdrawn and copies.faults(
                    destination, seal, context.cache, thorough=True
                ):
                    publishing.copy(destination, seal, signer, context, mend=True)
            publishing.point(destination, locked.version, context)

        wanted = [place for place in outputs.destinations if place in spec.publish]
        publishing.at_each(open_destinations(wanted, locked.name, context.root), mend)

    def review(self, resource: Release, facts: Facts, context: Context) -> Iterable[str]:
        return filter(None, [gating.objection(resource) if facts.seal else None])

    def describe(self, resource: Release, facts: Facts, context: Context) -> dict[str, Any]:
        if resource.prior is None:
            return {}
        seal = resource.prior.outputs.seal
        places = open_destinations(resource.prior.outputs.destinations, seal.name, context.root)
        folders = [
            destination
            for destination in places
            if not destination.shared and destination.has(seal.version)
        ]
        return {
            "version": seal.version,
            "locations": [destination.label(seal.version) for destination in places],
            **({"path": folders[0].location(seal.version)} if folders else {}),
        }


def _work(resource: Release, facts: Facts, identity: str | None) -> Proposal:
    spec, seal = resource.spec, facts.seal
    summary = f"{facts.version or 'a new version'} to {', '.join(facts.to_copy or spec.publish)}"
    signer = "public key" if facts.signer.public_key else "keyless signer"
    publish = Proposal(Work.PUBLISH, summary, rests_on={signer: digest_json(facts.signer.plain())})
    if seal is None:
        whole = [MERGED] * (MERGED in resource.upstream)
        return replace(publish, needs=("adapter", *whole, *resource.roles("gate")))
    outputs = _outputs(seal, spec)
    if facts.to_copy or identity is None or resource.replace:
        return publish
    if facts.to_promote:
        return Proposal(Work.PROMOTE, f"{seal.version} in {', '.join(facts.to_promote)}", outputs)
    if resource.prior and resource.is_current(identity) and resource.prior.outputs == outputs:
        return Proposal()
    return Proposal(Work.RECORD, f"{seal.version} is published already", outputs)


def _when_withdrawn(resource: Release, facts: Facts, identity: str | None) -> Proposal:
    """A manifest may go on naming a version that it withdraws. Nothing is then in force."""
    seal, spec, words = facts.seal, resource.spec, str(facts.withdrawn)
    if seal and (refusals := tuple(_refusals(resource, facts))):
        return Proposal(refusals=refusals, holds=("adapter",))
    is_declared = any(entry.version == facts.version for entry in spec.withdrawn)
    is_marked = facts.version in facts.versions.withdrawn(resource.node.address.name)
    if resource.is_current(identity) and (is_declared or not (is_marked or facts.to_copy)):
        return Proposal(notices=() if is_declared else (words,))
    if seal and is_declared:
        return Proposal(Work.RECORD, f"{seal.version} is withdrawn", _outputs(seal, spec))
    remedy = "list it under `withdrawn`, or " if seal else ""
    detail = f"{words}; {remedy}release other weights under a new version"
    return Proposal(refusals=Code.WITHDRAWN.because(detail))


def _refusals(resource: Release, facts: Facts) -> Iterator[Refusal]:
    adapter, seal = resource.upstream["adapter"], facts.seal
    conflicts = _conflicts(resource, seal) if seal else ()
    yield from Code.VERSION_TAKEN.because(*(f"{each}: {_RAISE}" for each in conflicts))
    yield from Code.INCOMPATIBLE.because(*facts.inexpressible)
    yield from Code.CHECK_FAILED.because(*(() if seal else gating.lost_in_rounding(resource)))
    yield from Code.WITHDRAWN.because(*(() if seal else _withdrawn_ancestors(resource, facts)))
    for place in facts.occupied:
        yield Refusal(Code.OCCUPIED, f"{place}: {_RAISE}, or remove that one")
    if facts.dirty and seal is None:
        yield Refusal(
            Code.DIRTY_TREE,
            f"{adapter.address} was not built from a clean tree, as `requireCleanTree` demands: "
            f"commit, then run `soupctl apply --replace {adapter.address}`",
        )


def _withdrawn_ancestors(resource: Release, facts: Facts) -> Iterator[str]:
    for role in resource.roles("ancestor"):
        weights = found.files[WEIGHTS] if (found := resource.known(role, AdapterOutputs)) else None
        if words := facts.versions.why_withdrawn(Candidate(weights=weights)):
            yield f"it is made from {resource.node.inputs[role]}, and {words}; make it from others"


def _conflicts(resource: Release, seal: Seal) -> Iterator[str]:
    """Yield the ways in which the manifests ask for something else than the version holds."""
    adapter = resource.upstream["adapter"]
    if adapter.digest and seal.adapter != adapter.digest:
        yield f"version {seal.version} was already released with other content"
    elif adapter.remade and not adapter.digest:
        yield f"{adapter.address} would be trained again, but {seal.version} is published"
    if (seal.format or "peft") != resource.spec.format:
        yield f"version {seal.version} was released as `{seal.format or 'peft'}`"
    elif seal.quantization and seal.quantization != resource.spec.whole:
        yield f"version {seal.version} was released as `{seal.quantization}`"


def _outputs(seal: Seal, spec: ReleaseSpec) -> ReleaseOutputs:
    return ReleaseOutputs(
        digest=digest_bytes(seal.encoded()), seal=seal, destinations=sorted(spec.publish)
    )


def _require_known_waivers(spec: ReleaseSpec, licensed: list[Address]) -> None:
    for index, waiver in enumerate(spec.licenses.waivers):
        if source_of(waiver.resource) not in licensed:
            raise SoupError(
                f"{waiver.resource} is not among the licensed sources of this release",
                suggest(waiver.resource, licensed),
                field=("spec", "licenses", "waivers", index, "resource"),
            )
