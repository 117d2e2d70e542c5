"""Points a channel at one version of each release. It needs no model, data or training stack."""

from collections.abc import Iterator, Mapping
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.identity import digest_json
from soupctl_crds.refusals import Code
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import (
    RESTORE_LOCK,
    Built,
    Catalog,
    Context,
    Finding,
    Holding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    State,
    Work,
)
from soupctl_reconcilers.contract.protocols import (
    Describing,
    Detaching,
    Live,
    Observing,
    Preflighting,
    Repairing,
    Signing,
)
from soupctl_reconcilers.kinds.channel.admission import Channel
from soupctl_reconcilers.kinds.channel.facts import Facts, declared_signer, gather_facts
from soupctl_reconcilers.kinds.channel.moving import Move
from soupctl_reconcilers.kinds.channel.nodes import (
    AFTER,
    RELEASE,
    named_version,
    nodes_of,
    pinned_version,
    release_of,
)
from soupctl_reconcilers.kinds.channel.pointers import FoundPointer
from soupctl_reconcilers.outputs import ChannelOutputs, Outputs
from soupctl_reconcilers.outputs.channel import Approval
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import copies, publishing
from soupctl_reconcilers.releases.channels.journal import stamp
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Candidate, Versions


class ChannelReconciler(
    Reconciler[ChannelSpec, Facts, ChannelOutputs],
    Detaching,
    Observing,
    Live,
    Preflighting,
    Repairing,
    Describing,
    Signing,
):
    schema = ChannelSpec

    def expand(self, address: Address, spec: ChannelSpec, catalog: Catalog) -> list[Node[Any]]:
        return list(nodes_of(address, spec, catalog))

    def settled(
        self, node: Node[Any], peers: Mapping[str, Outputs], context: Context
    ) -> Iterator[str]:
        """Drop edges, so that a failing 1.2.0 never stands in the way of a return to 1.0.0."""
        name, pinned = node.address.key, pinned_version(node)
        version = named_version(node)
        versions = Versions.seen_from(context, peers.values())
        if versions.why_withdrawn(Candidate(name, version)):
            yield from node.inputs
            return
        if pinned and versions.find(name, pinned):
            yield RELEASE
        if AFTER in node.inputs and version:
            is_known = versions.journal(node.address).has_held(version)
            if is_known or versions.journal(node.inputs[AFTER]).since(version):
                yield AFTER

    def resolve(self, resource: Channel, context: Context) -> Facts:
        return gather_facts(resource, context)

    def identify(self, resource: Channel, facts: Facts) -> Mapping[str, str | None]:
        seal = facts.seal
        named = digest_json([resource.node.address.short, facts.version]) if facts.version else None
        if facts.withdrawn:
            return {"version": named}
        return {"adapter": seal.adapter if seal else None, "version": named}

    def observe(self, resource: Channel, facts: Facts, context: Context) -> Iterator[Finding]:
        prior, address = resource.prior, resource.node.address
        assert prior is not None
        if context.purpose is Purpose.OFFLINE:
            yield Finding(State.UNCHECKED, "its pointers were not looked at")
            return
        held = prior.outputs
        is_on_record = facts.is_a_return and held.version == facts.version
        if prior.here and not (
            is_on_record or facts.versions.journal(address).has_held(held.version)
        ):
            detail = (
                f"soupctl.lock says that it holds {held.brief()}, which by the store it never has"
            )
            yield Finding(State.DRIFTED, detail, RESTORE_LOCK)
        yield from (
            Finding(State.UNCHECKED, d.message, d.remedy) for d in facts.unreachable.values()
        )
        # Damage to the version that it is leaving must not stop it from leaving.
        seal = facts.versions.unless_withdrawn(held.seal)
        if seal and (held.version == facts.version or context.purpose is Purpose.DRIFT):
            reachable = (url for url in _kept(resource) if url not in facts.unreachable)
            for place in open_destinations(reachable, address.key, context.root):
                yield from copies.inspect(place, seal, prior.here, context)

    def divergence(self, resource: Channel, facts: Facts) -> Proposal | None:
        assert resource.prior is not None
        head, locked = facts.head, facts.versions.unless_withdrawn(resource.prior.outputs.seal)
        if facts.withdrawn and resource.prior.outputs.seal:
            return None  # It is about to be emptied, wherever it points.
        named = [locked, *([facts.target] if facts.seal else [])]
        is_under_way = head and facts.target != locked and head.pointer.names(facts.target)
        latest = head.pointer.sequence if head and not is_under_way else 0

        def is_sound(seen: FoundPointer) -> bool:
            pointer = None if seen.fault else seen.pointer
            return bool(pointer and any(map(pointer.names, named)) and pointer.sequence >= latest)

        seen = (facts.pointers[url] for url in _kept(resource) if url in facts.pointers)
        if not (moved := [each for each in seen if not is_sound(each)]):
            return None
        found = (each.pointer.version for each in moved if each.pointer)
        unknown = facts.versions.first_unknown(resource.node.address.key, found)
        is_a_recall = _is_recalled(facts)
        return Proposal(
            Work.PROMOTE,
            ", ".join(map(str, moved)),
            is_urgent=is_a_recall or (facts.target == locked and _is_urgent(resource, facts)),
            is_a_recall=is_a_recall,
            unknown=unknown,
        )

    def can_sign(self, facts: Facts, context: Context) -> bool:
        return signers.has_key(facts.signer, context.root)

    def restore(self, resource: Channel, facts: Facts, context: Context) -> None:
        assert resource.prior is not None
        locked, head = resource.prior.outputs, facts.head
        seal = facts.versions.unless_withdrawn(locked.seal)
        is_vouched_for = head and head.signer == locked.signer and head.pointer.names(seal)
        to = ChannelOutputs(
            seal=seal,
            destinations=_kept(resource),
            signer=locked.signer if is_vouched_for else facts.signer,
            withdrawn=head.pointer.withdrawn
            if head and is_vouched_for
            else _outputs(resource, facts).withdrawn,
        )
        move = Move(resource.node.address, to, context, [locked.signer])
        move.carry_out(is_a_break=True, is_urgent=_is_urgent(resource, facts))

    def holding(self, resource: Channel, facts: Facts) -> Holding:
        version = resource.prior.outputs.version if resource.prior else None
        since = facts.head.since if facts.head and facts.head.pointer.version == version else None
        return Holding(resource.node.address, version, stamp(since) if since else None)

    def check(self, resource: Channel, facts: Facts, identity: str | None) -> Proposal:
        prior, admission, outputs = resource.prior, facts.admission, _outputs(resource, facts)
        if prior and resource.is_current(identity) and prior.outputs == outputs:
            is_cut_short = facts.head and not facts.head.arrived and _is_in_place(resource, facts)
            return Proposal(Work.RECORD, outputs.brief(), outputs) if is_cut_short else Proposal()
        return Proposal(
            Work.RECORD if _is_in_place(resource, facts) else Work.PROMOTE,
            _summary(resource, facts) + _approved(admission.approval),
            outputs if facts.seal or facts.withdrawn else None,
            refusals=Code.NOT_ADMITTED.because(admission.refusal),
            is_urgent=_is_urgent(resource, facts),
            is_a_recall=_is_recalled(facts),
            waiting=admission.waiting,
            notices=(admission.notice,) if admission.notice else (),
            rests_on={
                "signer": digest_json(facts.signer.plain()),
                "destinations": digest_json(outputs.destinations),
            },
        )

    def preflight(self, resource: Channel, facts: Facts, context: Context) -> None:
        """A rollback is let through, so that servers go back even if the pointer cannot."""
        if not (facts.is_a_return or facts.withdrawn or _is_in_place(resource, facts)):
            signers.signer_for(facts.signer, context.root)

    def build(self, resource: Channel, facts: Facts, context: Context) -> Built:
        prior, to = resource.prior, _outputs(resource, facts)
        assert to.seal or to.emptied
        move = Move(resource.node.address, to, context, [prior.outputs.signer] if prior else [])
        is_a_break = bool(prior and self.divergence(resource, facts))
        is_urgent, approval = _is_urgent(resource, facts), facts.admission.approval
        move.carry_out(is_a_break=is_a_break, is_urgent=is_urgent, approval=approval)
        return Built(to)

    def removal(self, address: Address, outputs: ChannelOutputs, catalog: Catalog) -> Proposal:
        return (
            Proposal(Work.PROMOTE, f"{outputs.brief()} -> nothing") if outputs.seal else Proposal()
        )

    def remove(
        self, address: Address, outputs: ChannelOutputs, catalog: Catalog, context: Context
    ) -> None:
        """If the Release is gone too, the journal says where to write, and never the lock."""
        if (released := Address.of("release", address.key)) in catalog:
            release = catalog.spec(released, ReleaseSpec)
            signer, destinations = declared_signer(release, context.root), sorted(release.publish)
        elif head := Versions(context.store).journal(address).head:
            signer, destinations = head.signer, head.destinations
        else:
            message = f"neither a manifest nor this store says where {address.key} is published"
            raise SoupError(message, f"restore {released} until it has left the channel")
        empty = ChannelOutputs(destinations=destinations, signer=signer)
        Move(address, empty, context, [outputs.signer]).carry_out(is_a_break=False)

    def recover(self, node: Node[Any], outputs: ChannelOutputs, context: Context) -> dict[str, str]:
        return {}

    def repair(self, node: Node[Any], outputs: ChannelOutputs, context: Context) -> None:
        release, seal = release_of(node), outputs.seal
        if seal and not Versions.seen_from(context).why_withdrawn(seal):
            signer = declared_signer(release, context.root)
            kept = (url for url in outputs.destinations if url in release.publish)
            publishing.at_each(
                open_destinations(kept, seal.name, context.root),
                lambda place: publishing.supply(place, seal, signer, context, mend=True),
            )

    def describe(self, resource: Channel, facts: Facts, context: Context) -> dict[str, Any]:
        held, approval = self.holding(resource, facts), facts.head and facts.head.pointer.approval
        return {
            "version": held.version,
            "since": held.since,
            "sequence": facts.head.pointer.sequence if facts.head else None,
            **({"approval": approval.plain()} if approval else {}),
            "pointers": [seen.label for seen in facts.pointers.values()],
        }


def _kept(resource: Channel) -> list[str]:
    """Nothing is sent to a destination that only the lock names."""
    locked = resource.prior.outputs.destinations if resource.prior else ()
    return [url for url in locked if url in release_of(resource.node).publish]


def _withdrawn(resource: Channel, facts: Facts) -> list[str]:
    if facts.kept:
        return facts.kept.pointer.withdrawn
    return list(facts.versions.withdrawn(resource.node.address.key))


def _signer(facts: Facts) -> Signer:
    return facts.kept.signer if facts.kept else facts.signer


def _is_urgent(resource: Channel, facts: Facts) -> bool:
    """Return whether it goes back to a version that it has held, or loses a withdrawn one.

    After a `git revert` the lock has gone back already, and only the journal is ahead.
    """
    held, head = resource.prior.outputs if resource.prior else None, facts.head
    moves = held and (held.seal != facts.target or (head and not head.pointer.names(facts.target)))
    return bool(moves and (facts.is_a_return or facts.withdrawn))


def _is_recalled(facts: Facts) -> bool:
    """Return whether the version that it points to, whoever put it there, is withdrawn."""
    pointer = facts.head.pointer if facts.head else None
    return bool(pointer and facts.versions.why_withdrawn(Candidate(pointer.name, pointer.version)))


def _outputs(resource: Channel, facts: Facts) -> ChannelOutputs:
    return ChannelOutputs(
        seal=facts.target,
        destinations=sorted(release_of(resource.node).publish),
        signer=_signer(facts),
        withdrawn=_withdrawn(resource, facts),
        emptied=facts.withdrawn,
    )


def _is_in_place(resource: Channel, facts: Facts) -> bool:
    """Return whether every pointer is what the manifests ask for already."""
    if not (facts.seal or facts.withdrawn):
        return False
    latest = facts.head.pointer.sequence if facts.head else 0
    withdrawn = _withdrawn(resource, facts)

    def is_wanted(seen: FoundPointer | None) -> bool:
        if not (seen and seen.pointer) or seen.fault or seen.signer != _signer(facts):
            return False
        is_whole = seen.pointer.withdrawn == withdrawn and seen.pointer.sequence >= latest
        return is_whole and seen.pointer.names(facts.target)

    return all(is_wanted(facts.pointers.get(url)) for url in release_of(resource.node).publish)


def _approved(approval: Approval | None) -> str:
    return f", approved by {some(approval.approvers)}" if approval else ""


def _summary(resource: Channel, facts: Facts) -> str:
    wanted = "nothing" if facts.withdrawn else facts.version or "a new version"
    held = resource.prior.outputs if resource.prior else None
    if held is None:
        return wanted
    if held.brief() != wanted:
        return f"{held.brief()} -> {wanted}"
    if held.signer != _signer(facts):
        return f"{wanted}, signed by its new signer"
    if held.withdrawn != _withdrawn(resource, facts):
        return f"{wanted}, with word of what is withdrawn"
    return f"{wanted} in {', '.join(release_of(resource.node).publish)}"
