"""What there is of a withdrawn version: in the store, at each destination, and out of reach."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from soupctl_crds.diagnostics import Diagnostic, SoupError, some
from soupctl_crds.release import ReleaseSpec, WithdrawalSpec
from soupctl_reconcilers.contract import Context, Purpose, Resource
from soupctl_reconcilers.kinds.release import erasure
from soupctl_reconcilers.kinds.release.facts import declared_signer
from soupctl_reconcilers.outputs import (
    WEIGHTS,
    ReleaseOutputs,
    Seal,
    Withdrawal,
    WithdrawalOutputs,
)
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import copies, layout
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.layout import notice_names
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import Build

Entry = Resource[WithdrawalSpec, WithdrawalOutputs]

SUSPENDED = "suspended/"
"""Begins the role of each suspended Server among the peers."""


@dataclass
class Facts:
    signer: Signer
    notice: Withdrawal
    seal: Seal | None
    build: Build | None
    held: dict[str, dict[str, str]] = field(default_factory=dict)
    """By destination, the weight files of a copy that is signed as this version."""
    foreign: set[str] = field(default_factory=set)
    """The destinations at which another signer has other weights under this version."""
    undone: list[str] = field(default_factory=list)
    """Words for each thing that is not as a withdrawal leaves it."""
    unreachable: list[Diagnostic] = field(default_factory=list)
    siblings: list[Seal] = field(default_factory=list)
    descendants: list[Seal] = field(default_factory=list)
    unsealed: set[str] = field(default_factory=set)
    """The files of whole models that were built from its weights, and that no version has."""
    untouched: list[str] = field(default_factory=list)
    """Words for each copy that will be neither withdrawn nor erased."""
    beyond_reach: list[str] = field(default_factory=list)
    """Words for each other copy that an erasure will not try to delete."""
    remembering: list[str] = field(default_factory=list)
    """Words for each that may outlast the attempt."""

    def weight_files(self, place: Destination) -> dict[str, str]:
        sealed = self.seal.weight_files if self.seal else {WEIGHTS: str(self.notice.weights)}
        return self.held.get(place.url, sealed)

    @property
    def blobs(self) -> set[str]:
        """A converted version's weights are in the store as peft has them too.

        A merged model has the base's own bytes in each shard that the adapter left alone.
        """
        lists = [self.seal.weight_files] if self.seal else self.held.values()
        base = self.build.base.files if self.build else {}
        own = {digest for files in lists for digest in files.values()} - set(base.values())
        return {str(self.notice.weights), *own, *self.unsealed}


def gather_facts(entry: Entry, context: Context) -> Facts:
    spec, name, store = entry.spec, entry.node.address.name, context.store
    versions = Versions.seen_from(context, entry.peers.values())
    seal = versions.find(name, spec.version)
    facts = Facts(
        declared_signer(release_of(entry), context.root),
        versions.withdrawn(name)[spec.version],
        seal,
        versions.build_of(seal) if seal else None,
    )
    places = places_of(entry, context)
    if context.purpose is Purpose.OFFLINE:
        return facts
    for place in places:
        try:
            _look_at(place, facts)
            facts.undone += _undone_at(place, spec.erase, facts)
        except SoupError as error:
            facts.unreachable.append(error.diagnostics[0])
    if facts.notice.weights is None:
        known, listed = versions.numbers(name), [v.version for v in release_of(entry).withdrawn]
        raise SoupError(
            f"{name} has no version {spec.version} to withdraw",
            f"it has {some(known)}" if known else "nothing of it was published from this store",
            field=(
                "spec",
                "withdrawn",
                listed.index(spec.version),
                "version",
            ),
        )
    if spec.version not in Versions(store).withdrawn(name) and versions.stored(name, spec.version):
        facts.undone.append("the store has no mark of it")
    if spec.erase and (
        any(map(store.has, facts.blobs)) or erasure.cached_copies(facts.blobs, context.cache)
    ):
        facts.undone.append("the store or the cache has its weights")
    facts.remembering = [
        f"{place.label(spec.version)} may survive in {place.remembers}"
        for place in places
        if place.remembers and place.url not in facts.foreign
    ]
    if facts.undone or not is_on_record(entry, facts):
        _look_around(entry, facts, context)
    return facts


def release_of(entry: Entry) -> ReleaseSpec:
    return entry.node.manifest("release", ReleaseSpec)


def places_of(entry: Entry, context: Context) -> list[Destination]:
    return list(open_destinations(release_of(entry).publish, entry.node.address.name, context.root))


def is_on_record(entry: Entry, facts: Facts) -> bool:
    done, places = entry.prior.outputs if entry.prior else None, sorted(release_of(entry).publish)
    return bool(
        done
        and (done.withdrawal, done.destinations) == (facts.notice, places)
        and done.erased >= entry.spec.erase
    )


def lacking_notices(place: Destination, facts: Facts) -> list[str]:
    """The one that is filed under the weights may be that of another version which has them."""
    notice = facts.notice

    def is_there(name: str) -> bool:
        found = _notice_at(place, name, facts)
        is_own = name == notice.version
        return found == notice or bool(found and not is_own and found.version != notice.version)

    version = None if place.url in facts.foreign else notice.version
    return [name for name in notice_names(version, notice.weights) if not is_there(name)]


def _notice_at(place: Destination, name: str, facts: Facts) -> Withdrawal | None:
    from soupctl_reconcilers.releases.verification.notices import read_notice

    return read_notice(place.statement(layout.WITHDRAWN, name), [facts.signer])


def _look_at(place: Destination, facts: Facts) -> None:
    """Learn whose copy it holds, and from that or its notice whatever this machine lacks."""
    from soupctl_reconcilers.releases.verification.statements import signed_build

    version, weights = facts.notice.version, facts.notice.weights
    with place.open(version) as copy:
        listed = copies.listed_weights(copy)
        if listed and listed != facts.weight_files(place):
            signers = [facts.signer, *([facts.seal.signer] if facts.seal else [])]
            if build := signed_build(copy, signers, f"{place.name}@{version}"):
                facts.held[place.url], facts.build = listed, facts.build or build
                weights = weights or build.adapter.files[WEIGHTS]
            else:
                facts.foreign.add(place.url)
    if weights is None and (standing := _notice_at(place, version, facts)):
        weights = standing.weights
    facts.notice = facts.notice.model_copy(update={"weights": weights})


def _undone_at(place: Destination, erase: bool, facts: Facts) -> Iterator[str]:
    version = facts.notice.version
    listing = place.listing(version)
    if (place.shared or listing) and lacking_notices(place, facts):
        yield f"{place.label(version)} has no notice"
    if place.url in facts.foreign:
        return
    if place.current() == version:
        yield f"{place.label(layout.CURRENT)} names {version}"
    if erase and facts.weight_files(place).keys() & listing.keys():
        yield f"{place.label(version)} has its weights"


def _look_around(entry: Entry, facts: Facts, context: Context) -> None:
    notice, release, published = facts.notice, release_of(entry), entry.peers.get("release")
    facts.siblings, facts.descendants = erasure.relatives(notice, context.store)
    if entry.spec.erase:
        sealed = {digest for each in facts.siblings for digest in each.files.values()}
        facts.unsealed = {*erasure.merged_into(str(notice.weights), context.store)} - sealed
    earlier = {
        *Versions(context.store).destinations(notice.name, notice.version),
        *(published.destinations if isinstance(published, ReleaseOutputs) else ()),
    }
    facts.untouched = [
        *(
            f"a copy may survive in {url}, which has left `publish`"
            for url in sorted(earlier - set(release.publish))
        ),
        *(
            f"a copy may survive on {entry.node.peers[role].manifest}, which is suspended"
            for role in entry.peers
            if role.startswith(SUSPENDED)
        ),
        *(
            f"{notice.version} in {url} is another signer's, and stays"
            for url in sorted(facts.foreign)
        ),
    ]
    erased = {each.version for each in release.withdrawn if each.erase}
    kept = (s for s in facts.siblings if s.name != notice.name or s.version not in erased)
    source = facts.build.provenance.details.get("importedFrom") if facts.build else None
    facts.beyond_reach = [
        *(f"a copy survives in {s.name} {s.version}, unless that is erased too" for s in kept),
        *([f"a copy survives in {source}, from which it was imported"] if source else []),
    ]
