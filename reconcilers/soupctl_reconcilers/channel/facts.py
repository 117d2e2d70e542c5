"""What the journal and the destinations hold, beside what the manifests ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.diagnostics import Diagnostic, DriftError, SoupError, some
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.artifacts import copies, seals
from soupctl_reconcilers.artifacts.channels.journal import Entry, Journal
from soupctl_reconcilers.artifacts.destinations.destination import Destination, Presence
from soupctl_reconcilers.artifacts.destinations.schemes import open_destinations
from soupctl_reconcilers.artifacts.signing import signers
from soupctl_reconcilers.artifacts.withdrawals import Withdrawals, noticed
from soupctl_reconcilers.channel.admission import Admission, Channel, admit
from soupctl_reconcilers.channel.nodes import RELEASE, clash, pinned_version, release_of
from soupctl_reconcilers.channel.sightings import Sighting, sight
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.outputs import ReleaseOutputs, Seal
from soupctl_reconcilers.outputs.release import Signer


@dataclass
class Facts:
    signer: Signer
    version: str | None
    """What the manifests ask for. None while it depends on an adapter that is not known."""
    withdrawals: Withdrawals
    seal: Seal | None = None
    withdrawn: str | None = None
    """Words to say that that version is withdrawn."""
    head: Entry | None = None
    is_a_return: bool = False
    """The channel has held this version before."""
    admission: Admission = field(default_factory=Admission)
    sightings: dict[str, Sighting] = field(default_factory=dict)
    """By destination, but for a folder that is on another machine."""
    unreachable: dict[str, Diagnostic] = field(default_factory=dict)

    @property
    def target(self) -> Seal | None:
        """What the channel is to hold."""
        return None if self.withdrawn else self.seal

    def unless_withdrawn(self, seal: Seal | None) -> Seal | None:
        return None if self.withdrawals.of(seal) else seal


def gather_facts(channel: Channel, context: Context) -> Facts:
    node, prior, release = channel.node, channel.prior, release_of(channel.node)
    published = channel.known(RELEASE, ReleaseOutputs) if RELEASE in channel.upstream else None
    version = pinned_version(node) or release.version or (published and published.seal.version)
    withdrawals = Withdrawals(node, channel.peers.values(), context.store)
    facts = Facts(declared_signer(release, context.root), version or None, withdrawals)
    on_record = [published, channel.peers.get(RELEASE), prior.outputs if prior else None]
    if version:
        facts.seal = seals.find(context.store, node.address.key, version, on_record)
    weights = facts.seal.weights if facts.seal else None
    if withdrawal := withdrawals.covering(node.address.key, version or None, weights):
        facts.withdrawn = withdrawal.explain(node.address.key, version or None)
    journal = Journal(context.store, node.address)
    facts.head, is_locked = (
        journal.head,
        bool(prior and version and prior.outputs.version == version),
    )
    has_no_journal = bool(prior and not prior.here and not facts.head)
    facts.is_a_return = bool(version and journal.has_held(version)) or (
        is_locked and has_no_journal
    )
    if not (facts.is_a_return or facts.withdrawn):
        facts.admission = admit(channel, facts.version, context)
    if context.purpose is Purpose.OFFLINE:
        return facts
    if not is_locked and seals.sealed(context.store, node.address.key, node.address.name):
        raise clash(node.address.name, node.address.key)
    for place in open_destinations(release.publish, node.address.key, context.root):
        with _noting_failure(place, facts):
            _look_at_pointer(place, channel, facts, context)
            if version and not is_locked:
                facts.withdrawn = facts.withdrawn or noticed(place, version, weights)
            if version and not (is_locked or facts.withdrawn or RELEASE in channel.upstream):
                _look_at_version(place, version, facts, context)
    if version and not (facts.seal or facts.withdrawn or RELEASE in channel.upstream):
        facts.admission = Admission(_never_published(node.address.key, version, context))
    return facts


def declared_signer(release: ReleaseSpec, root: Path) -> Signer:
    try:
        return signers.read(release.sign, root)
    except SoupError as error:
        raise error.at(()) from None  # The field is in the Release's manifest.


def _look_at_pointer(place: Destination, channel: Channel, facts: Facts, context: Context) -> None:
    prior = channel.prior
    trusted = (facts.signer, *([prior.outputs.signer] if prior else []))
    found = sight(place, channel.node.address.name, facts.head, trusted)
    version = prior.outputs.version if prior else None
    is_absent = prior and not found.bundle and not (version and place.has(version))
    if not is_absent or (prior and copies.belongs_here(place, version, prior.here, context)):
        facts.sightings[place.url] = found


def _look_at_version(place: Destination, version: str, facts: Facts, context: Context) -> None:
    """A copy that is missing is made again from the store. One that is altered is drift."""
    if context.purpose is Purpose.DRIFT:
        return
    facts.seal = facts.seal or copies.signed_seal(place, version, facts.signer)
    if facts.seal and place.presence(facts.seal, context.cache) is Presence.OTHER:
        raise DriftError(place.occupied(version), "`soupctl apply --repair` puts its files back")


def _never_published(name: str, version: str, context: Context) -> str:
    known = seals.sealed_versions(context.store, name)
    return f"{name} has no version {version}" + (f"; it has {some(known)}" if known else "")


@contextmanager
def _noting_failure(place: Destination, facts: Facts) -> Iterator[None]:
    try:
        yield
    except DriftError:
        raise
    except SoupError as error:
        facts.unreachable[place.url] = error.diagnostics[0]
