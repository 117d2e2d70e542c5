"""`release/NAME/VERSION`: one entry of `withdrawn`.

It depends on nothing, so that no failing gate or missing dataset stands in the way of a recall.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, SoupError, some
from soupctl_crds.identity import digest_json
from soupctl_crds.release import ReleaseSpec, WithdrawalSpec
from soupctl_reconcilers.artifacts import copies, layout, publishing, seals
from soupctl_reconcilers.artifacts.destinations.destination import Destination
from soupctl_reconcilers.artifacts.destinations.schemes import open_destinations
from soupctl_reconcilers.artifacts.signing import signers
from soupctl_reconcilers.artifacts.withdrawals import notice_names
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    Resource,
    State,
    Work,
)
from soupctl_reconcilers.contract.protocols import Live, Observing
from soupctl_reconcilers.outputs import (
    WEIGHTS,
    AdapterOutputs,
    ReleaseOutputs,
    Seal,
    Withdrawal,
    WithdrawalOutputs,
)
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.release import erasure
from soupctl_reconcilers.release.facts import declared_signer

Entry = Resource[WithdrawalSpec, WithdrawalOutputs]


@dataclass
class Facts:
    signer: Signer
    notice: Withdrawal
    seal: Seal | None
    undone: list[str] = field(default_factory=list)
    """Words for each thing that is not as a withdrawal leaves it."""
    unreachable: list[Diagnostic] = field(default_factory=list)
    siblings: list[Seal] = field(default_factory=list)
    descendants: list[Seal] = field(default_factory=list)
    beyond_reach: list[str] = field(default_factory=list)
    """Words for each copy that an erasure will not try to delete."""
    remembering: list[str] = field(default_factory=list)
    """Words for each that may outlast the attempt."""
    of_the_base: set[str] = field(default_factory=set)
    """A merged model has the base's own bytes in each shard that the adapter left alone."""

    @property
    def weight_files(self) -> dict[str, str]:
        return self.seal.weight_files if self.seal else {WEIGHTS: str(self.notice.weights)}

    @property
    def blobs(self) -> set[str]:
        """A converted version's weights are in the store as peft has them too."""
        return {str(self.notice.weights), *self.weight_files.values()} - self.of_the_base


class WithdrawalReconciler(Reconciler[WithdrawalSpec, Facts, WithdrawalOutputs], Observing, Live):
    schema = WithdrawalSpec
    outputs = WithdrawalOutputs

    def expand(self, address: Address, spec: Any, catalog: Catalog) -> Iterator[Node[Any]]:
        """`spec` is the Release's."""
        adapter = Address.of("adapter", spec.adapter)
        for entry in spec.withdrawn:
            yield Node(
                Address.of("release", address.name, entry.version),
                WithdrawalSpec(**dict(entry)),
                peers={"release": address, "adapter": adapter},
                manifests={"release": spec, "adapter": catalog.spec(adapter, AdapterSpec)},
            )

    def resolve(self, resource: Entry, context: Context) -> Facts:
        spec, name, store = resource.spec, resource.node.address.name, context.store
        signer, places = (
            declared_signer(_release(resource), context.root),
            _places(resource, context),
        )
        seal = seals.find(store, name, spec.version, resource.peers.values())
        facts = Facts(signer, _notice(resource, seal), seal)
        if context.purpose is Purpose.OFFLINE:
            return facts
        for place in places:
            try:
                if facts.notice.weights is None:
                    facts.seal = copies.signed_seal(place, spec.version, signer)
                    facts.notice = _notice(resource, facts.seal)
                facts.undone += _undone_at(place, spec.erase, facts)
            except SoupError as error:
                facts.unreachable.append(error.diagnostics[0])
        if facts.notice.weights is None:
            known = seals.sealed_versions(store, name)
            raise SoupError(
                f"{name} has no version {spec.version} to withdraw",
                f"it has {some(known)}" if known else "nothing of it was published from this store",
                field=("spec", "withdrawn", _index(resource), "version"),
            )
        if facts.seal and facts.seal.format and (build := seals.build_of(store, facts.seal)):
            facts.of_the_base = set(build.provenance.materials["model"].outputs["files"].values())
        is_marked = any(mark.covers(name, spec.version, None) for mark in store.withdrawn)
        if not is_marked and seals.sealed(store, name, spec.version):
            facts.undone.append("the store has no mark of it")
        if spec.erase and (
            any(map(store.has, facts.blobs)) or erasure.cached_copies(facts.blobs, context.cache)
        ):
            facts.undone.append("the store or the cache has its weights")
        facts.remembering = [
            f"{p.label(spec.version)} may survive in {p.remembers}" for p in places if p.remembers
        ]
        if facts.undone or not _is_on_record(resource, facts):
            _look_around(resource, facts, context)
        return facts

    def identify(self, resource: Entry, facts: Facts) -> Mapping[str, str | None]:
        return {"version": digest_json([facts.notice.name, facts.notice.version])}

    def observe(self, resource: Entry, facts: Facts, context: Context) -> Iterator[Finding]:
        if context.purpose is Purpose.OFFLINE:
            yield Finding(State.UNCHECKED, "its notices were not looked at")
        yield from (Finding(State.UNCHECKED, d.message, d.remedy) for d in facts.unreachable)

    def divergence(self, resource: Entry, facts: Facts) -> Proposal | None:
        is_off = facts.undone and _is_on_record(resource, facts)
        return Proposal(Work.WITHDRAW, ", ".join(facts.undone)) if is_off else None

    def restore(self, resource: Entry, facts: Facts, context: Context) -> None:
        self.build(resource, facts, context)

    def check(self, resource: Entry, facts: Facts, identity: str | None) -> Proposal:
        if _is_on_record(resource, facts) and not resource.replace:
            return Proposal()
        spec, places = resource.spec, ", ".join(_release(resource).publish)
        erasing = ", and erase its weights there, in the store and in the cache" * spec.erase
        return Proposal(
            Work.WITHDRAW,
            f"from {places}{erasing}",
            refusals=tuple(_protections(resource, facts)) if spec.erase else (),
            notices=(
                *(f"{s.name} {s.version} has the same weights" for s in facts.siblings),
                *(f"{s.name} {s.version} was built on it, and stays" for s in facts.descendants),
                *([*facts.beyond_reach, *facts.remembering] if spec.erase else ()),
                *(each.message for each in facts.unreachable),
            ),
            rests_on={"destinations": digest_json(places), "erase": digest_json(spec.erase)},
        )

    def build(self, resource: Entry, facts: Facts, context: Context) -> Built:
        """The store's mark comes first, so that from then on nothing brings the version back."""
        notice, erase, places = facts.notice, resource.spec.erase, _places(resource, context)
        context.store.initialise()
        context.store.withdraw(notice)
        if erase:
            erasure.erase_stored(facts.blobs, facts.seal, context.store)
        survivors = [*facts.beyond_reach] if erase else []
        signed: list[bytes] = []

        def withdraw(place: Destination) -> None:
            if lacking := _lacking_notices(place, facts):
                place.prepare()
                signed[:] = signed or [_signed(facts, context)]
                for name in lacking:
                    place.put_statement(layout.WITHDRAWN, name, signed[0])
            if place.current() == notice.version:
                place.clear_current(notice.version)
            if erase:
                same = (
                    s
                    for s in facts.siblings
                    if (s.name, s.weight_files) == (notice.name, facts.weight_files)
                )
                is_shared = any(
                    facts.weight_files.keys() & place.listing(s.version).keys() for s in same
                )
                left = place.erase(notice.version, facts.weight_files, is_shared=is_shared)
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


def _release(entry: Entry) -> ReleaseSpec:
    return entry.node.manifest("release", ReleaseSpec)


def _index(entry: Entry) -> int:
    return [each.version for each in _release(entry).withdrawn].index(entry.spec.version)


def _places(entry: Entry, context: Context) -> list[Destination]:
    return list(open_destinations(_release(entry).publish, entry.node.address.name, context.root))


def _notice(entry: Entry, seal: Seal | None) -> Withdrawal:
    locked = entry.prior.outputs.withdrawal.weights if entry.prior else None
    return Withdrawal(
        name=entry.node.address.name,
        version=entry.spec.version,
        reason=entry.spec.reason,
        weights=seal.weights if seal else locked,
    )


def _is_on_record(entry: Entry, facts: Facts) -> bool:
    done = entry.prior.outputs if entry.prior else None
    return bool(
        done
        and (done.withdrawal, done.destinations) == (facts.notice, sorted(_release(entry).publish))
        and done.erased >= entry.spec.erase
    )


def _undone_at(place: Destination, erase: bool, facts: Facts) -> Iterator[str]:
    version = facts.notice.version
    listing = place.listing(version)
    if (place.shared or listing) and _lacking_notices(place, facts):
        yield f"{place.label(version)} has no notice"
    if place.current() == version:
        yield f"{place.label(layout.CURRENT)} names {version}"
    if erase and facts.weight_files.keys() & listing.keys():
        yield f"{place.label(version)} has its weights"


def _lacking_notices(place: Destination, facts: Facts) -> list[str]:
    """The one that is filed under the weights may be that of another version which has them."""
    from soupctl_reconcilers.artifacts.verification.notices import read_notice

    def is_there(name: str) -> bool:
        found = read_notice(place.statement(layout.WITHDRAWN, name), [facts.signer])
        is_own = name == facts.notice.version
        return found == facts.notice or bool(
            found and not is_own and found.version != facts.notice.version
        )

    return [
        name
        for name in notice_names(facts.notice.version, facts.notice.weights)
        if not is_there(name)
    ]


def _signed(facts: Facts, context: Context) -> bytes:
    from soupctl_reconcilers.artifacts.signing import bundles

    about = {WEIGHTS: str(facts.notice.weights)}
    statement = bundles.statement(layout.NOTICE_TYPE, about, facts.notice.plain())
    return signers.signer_for(facts.signer, context.root)(statement)


def _look_around(entry: Entry, facts: Facts, context: Context) -> None:
    if facts.seal is None:
        return
    facts.siblings, facts.descendants = erasure.relatives(facts.seal, context.store)
    published, release = entry.peers.get("release"), _release(entry)
    earlier = published.destinations if isinstance(published, ReleaseOutputs) else ()
    erased = {each.version for each in release.withdrawn if each.erase}
    kept = (s for s in facts.siblings if s.name != facts.seal.name or s.version not in erased)
    build = seals.build_of(context.store, facts.seal)
    source = build.provenance.details.get("importedFrom") if build else None
    facts.beyond_reach = [
        *(f"a copy survives in {s.name} {s.version}, unless that is erased too" for s in kept),
        *(
            f"a copy may survive in {url}, which has left `publish`"
            for url in earlier
            if url not in release.publish
        ),
        *([f"a copy survives in {source}, from which it was imported"] if source else []),
    ]


def _protections(entry: Entry, facts: Facts) -> Iterator[str]:
    adapter = entry.peers.get("adapter")
    holds_them = (
        isinstance(adapter, AdapterOutputs) and adapter.files[WEIGHTS] == facts.notice.weights
    )
    for role in ("release", "adapter") if holds_them else ("release",):
        if entry.node.manifests[role].lifecycle.prevent_destroy:
            yield f"`lifecycle.preventDestroy` of {entry.node.peers[role]} forbids `erase`"
