"""`release/NAME/VERSION`: one entry of `withdrawn`.

It depends on nothing, so that no failing gate or missing dataset stands in the way of a recall.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.identity import digest_json
from soupctl_crds.refusals import Code
from soupctl_crds.release import ReleaseSpec, WithdrawalSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.contract import (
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
)
from soupctl_reconcilers.contract.protocols import Live, Observing, Withdrawing
from soupctl_reconcilers.kinds.release import erasure
from soupctl_reconcilers.kinds.release.withdrawal_facts import (
    SUSPENDED,
    Entry,
    Facts,
    gather_facts,
    is_on_record,
    lacking_notices,
    places_of,
    release_of,
)
from soupctl_reconcilers.outputs import (
    WEIGHTS,
    Outputs,
    ReleaseOutputs,
    Withdrawal,
    WithdrawalOutputs,
)
from soupctl_reconcilers.releases import layout, publishing
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.store import Store

_PROTECTED, _UNREAD = "protected/", "unread"


class WithdrawalReconciler(
    Reconciler[WithdrawalSpec, Facts, WithdrawalOutputs], Withdrawing, Observing, Live
):
    schema = WithdrawalSpec

    def expand(self, address: Address, spec: Any, catalog: Catalog) -> Iterator[Node[Any]]:
        """`spec` is the Release's."""
        if not spec.withdrawn:
            return
        suspended = {
            SUSPENDED + server.name: Address.of("server", server.name, address.name)
            for server, settings in catalog.specs(ServerSpec).items()
            if settings.suspend
        }
        protected = {_PROTECTED + each: each for each in _protected(catalog) if each != address}
        protected |= {} if catalog.is_whole else {_UNREAD: address}
        for entry in spec.withdrawn:
            yield Node(
                Address.of("release", address.name, entry.version),
                WithdrawalSpec(**dict(entry)),
                peers={"release": address, **suspended, **(protected if entry.erase else {})},
                manifests={"release": spec},
                stands_alone=True,
            )

    def withdrawal(self, node: Node[Any], locked: Iterable[Outputs], store: Store) -> Withdrawal:
        name, version, locked = node.address.name, node.spec.version, list(locked)
        versions = Versions(store, locked=locked)
        known = (
            versions.find(name, version),
            *(each.withdrawal for each in locked if isinstance(each, WithdrawalOutputs)),
            versions.withdrawn(name).get(version),
        )
        weights = next((each.weights for each in known if each), None)
        return Withdrawal(name=name, version=version, reason=node.spec.reason, weights=weights)

    def resolve(self, resource: Entry, context: Context) -> Facts:
        return gather_facts(resource, context)

    def identify(self, resource: Entry, facts: Facts) -> Mapping[str, str | None]:
        return {"version": digest_json([facts.notice.name, facts.notice.version])}

    def observe(self, resource: Entry, facts: Facts, context: Context) -> Iterator[Finding]:
        if context.purpose is Purpose.OFFLINE:
            yield Finding(State.UNCHECKED, "its notices were not looked at")
        yield from (Finding(State.UNCHECKED, d.message, d.remedy) for d in facts.unreachable)

    def divergence(self, resource: Entry, facts: Facts) -> Proposal | None:
        is_off = facts.undone and is_on_record(resource, facts)
        return Proposal(Work.WITHDRAW, ", ".join(facts.undone), is_urgent=True) if is_off else None

    def restore(self, resource: Entry, facts: Facts, context: Context) -> None:
        self.build(resource, facts, context)

    def check(self, resource: Entry, facts: Facts, identity: str | None) -> Proposal:
        if is_on_record(resource, facts) and not resource.replace:
            return Proposal()
        spec, places = resource.spec, ", ".join(release_of(resource).publish)
        erasing = ", and erase its weights there, in the store and in the cache" * spec.erase
        return Proposal(
            Work.WITHDRAW,
            f"from {places}{erasing}",
            is_urgent=True,
            refusals=Code.PROTECTED.because(*_protections(resource, facts)) if spec.erase else (),
            fallback=spec.model_copy(update={"erase": False}) if spec.erase else None,
            notices=(
                *(f"{s.name} {s.version} has the same weights" for s in facts.siblings),
                *(f"{s.name} {s.version} was built on it, and stays" for s in facts.descendants),
                *facts.untouched,
                *([*facts.beyond_reach, *facts.remembering] if spec.erase else ()),
                *(each.message for each in facts.unreachable),
            ),
            rests_on={"destinations": digest_json(places), "erase": digest_json(spec.erase)},
        )

    def build(self, resource: Entry, facts: Facts, context: Context) -> Built:
        """The store's mark comes first, so that from then on nothing brings the version back."""
        notice, erase, places = facts.notice, resource.spec.erase, places_of(resource, context)
        context.store.initialise()
        Versions(context.store).withdraw(notice)
        if erase:
            erasure.erase_stored(facts.blobs, facts.build, context.store)
        survivors = [*facts.untouched, *facts.beyond_reach] if erase else []
        signed: list[bytes] = []

        def withdraw(place: Destination) -> None:
            if lacking := lacking_notices(place, facts):
                place.prepare()
                signed[:] = signed or [_signed(facts, context)]
                for name in lacking:
                    place.put_statement(layout.WITHDRAWN, name, signed[0])
            if place.url in facts.foreign:
                return
            if place.current() == notice.version:
                place.clear_current(notice.version)
            if erase:
                files = facts.weight_files(place)
                same = (
                    s for s in facts.siblings if (s.name, s.weight_files) == (notice.name, files)
                )
                is_shared = any(files.keys() & place.listing(s.version).keys() for s in same)
                left = place.erase(notice.version, files, is_shared=is_shared)
                survivors.extend(filter(None, [left]))

        publishing.at_each(places, withdraw)
        was_erased = bool(resource.prior and resource.prior.outputs.erased)
        outputs = WithdrawalOutputs(
            withdrawal=notice,
            destinations=sorted(place.url for place in places),
            erased=erase or was_erased,
            survivors=survivors,
        )
        return Built(outputs)


@lru_cache(1)
def _protected(catalog: Catalog) -> list[Address]:
    holders = {**catalog.specs(AdapterSpec), **catalog.specs(ReleaseSpec)}
    return [address for address, spec in holders.items() if spec.lifecycle.prevent_destroy]


def _signed(facts: Facts, context: Context) -> bytes:
    from soupctl_reconcilers.releases.signing import bundles

    about = {WEIGHTS: str(facts.notice.weights)}
    statement = bundles.statement(layout.NOTICE_TYPE, about, facts.notice.plain())
    return signers.signer_for(facts.signer, context.root)(statement)


def _protections(entry: Entry, facts: Facts) -> Iterator[str]:
    """Yield a refusal for the Release itself, and for whatever else has the same weights."""
    holders = [entry.node.peers["release"]] * release_of(entry).lifecycle.prevent_destroy
    for role, peer in entry.peers.items():
        if role.startswith(_PROTECTED):
            files = (
                peer.seal.adapter_files if isinstance(peer, ReleaseOutputs) else peer.artifacts()
            )
            holders += [entry.node.peers[role]] * (facts.notice.weights in files.values())
    yield from (f"`lifecycle.preventDestroy` of {holder} forbids `erase`" for holder in holders)
    if _UNREAD in entry.node.peers:
        yield "`erase` waits until every manifest is valid, since one may protect these weights"
