"""What the journal and the destinations hold, beside what the manifests ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.diagnostics import Diagnostic, DriftError, SoupError, some
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.kinds.channel import requirements
from soupctl_reconcilers.kinds.channel.admission import Admission, Channel, admit
from soupctl_reconcilers.kinds.channel.nodes import RELEASE, clash, named_version, release_of
from soupctl_reconcilers.kinds.channel.pointers import FoundPointer, look_up
from soupctl_reconcilers.outputs import ReleaseOutputs, Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import copies
from soupctl_reconcilers.releases.channels.journal import Entry
from soupctl_reconcilers.releases.destinations.destination import Destination, Presence
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Candidate, Versions


@dataclass
class Facts:
    signer: Signer
    version: str | None
    """What the manifests ask for. None while it depends on an adapter that is not known."""
    versions: Versions
    seal: Seal | None = None
    withdrawn: str | None = None
    """Words to say that that version is withdrawn."""
    head: Entry | None = None
    kept: Entry | None = None
    """The journal's pointer, if that is to stay as an earlier signer signed it."""
    is_a_return: bool = False
    """The channel has held this version before."""
    admission: Admission = field(default_factory=Admission)
    pointers: dict[str, FoundPointer] = field(default_factory=dict)
    """By destination, but for a folder that is on another machine."""
    unreachable: dict[str, Diagnostic] = field(default_factory=dict)

    @property
    def target(self) -> Seal | None:
        """Return what the channel is to hold."""
        return None if self.withdrawn else self.seal


def gather_facts(channel: Channel, context: Context) -> Facts:
    node, prior, release = channel.node, channel.prior, release_of(channel.node)
    source = channel.upstream.get(RELEASE)
    found = source.outputs if source else channel.peers.get(RELEASE)
    published = found if isinstance(found, ReleaseOutputs) else None
    version = named_version(node) or (published and published.seal.version)
    locked = [published, channel.peers.get(RELEASE), prior.outputs if prior else None]
    versions = Versions.seen_from(context, locked)
    facts = Facts(declared_signer(release, context.root), version or None, versions)
    facts.seal = versions.find(node.address.key, version) if version else None
    facts.withdrawn = versions.why_withdrawn(
        facts.seal or Candidate(node.address.key, facts.version)
    )
    journal = versions.journal(node.address)
    facts.head, is_locked = (
        journal.head,
        bool(prior and version and prior.outputs.version == version),
    )
    has_no_journal = bool(prior and not prior.here and not facts.head)
    facts.is_a_return = versions.is_a_return(node.address, node.spec, facts.version) or (
        is_locked and has_no_journal
    )
    if prior and _stays_signed(channel, facts):
        facts.kept = facts.head
    if not (facts.is_a_return or facts.withdrawn):
        facts.admission = admit(channel, facts.version, context)
    if context.purpose is not Purpose.OFFLINE:
        _look_at_destinations(channel, facts, is_locked, context)
    if not (facts.is_a_return or facts.withdrawn or facts.admission.refusal):
        facts.admission &= requirements.judge(channel, facts.seal, context)
    return facts


def _look_at_destinations(
    channel: Channel, facts: Facts, is_locked: bool, context: Context
) -> None:
    node, version, versions = channel.node, facts.version, facts.versions
    release, wanted = release_of(node), facts.seal or Candidate(node.address.key, version)
    if not is_locked and versions.stored(node.address.key, node.address.name):
        raise clash(node.address.name, node.address.key)
    for place in open_destinations(release.publish, node.address.key, context.root):
        with _noting_failure(place, facts):
            _look_at_pointer(place, channel, facts, context)
            if version and not is_locked:
                facts.withdrawn = facts.withdrawn or versions.why_withdrawn(wanted, place)
            if version and not (is_locked or facts.withdrawn or RELEASE in channel.upstream):
                _look_at_version(place, version, facts, context)
    if version and not (facts.seal or facts.withdrawn or RELEASE in channel.upstream):
        facts.admission = Admission(_never_published(node.address.key, version, context))


def _stays_signed(channel: Channel, facts: Facts) -> bool:
    """Return whether the pointer keeps its signer, so that a new one breaks no consumer.

    It does until it moves, or until the new signer vouches for its version.
    """
    held, head = channel.prior.outputs if channel.prior else None, facts.head
    return bool(
        held
        and head
        and facts.signer != held.signer == head.signer
        and held.seal == facts.target
        and head.pointer.names(held.seal)
        and not (channel.replace or facts.version in release_of(channel.node).vouch_for)
    )


def declared_signer(release: ReleaseSpec, root: Path) -> Signer:
    try:
        return signers.read(release.sign, root)
    except SoupError as error:
        raise error.at(()) from None  # The field is in the Release's manifest.


def _look_at_pointer(place: Destination, channel: Channel, facts: Facts, context: Context) -> None:
    prior = channel.prior
    trusted = (facts.signer, *([prior.outputs.signer] if prior else []))
    found = look_up(place, channel.node.address.name, facts.head, trusted)
    version = prior.outputs.version if prior else None
    is_absent = prior and not found.bundle and not (version and place.has(version))
    if not is_absent or (prior and copies.belongs_here(place, version, prior.here, context)):
        facts.pointers[place.url] = found


def _look_at_version(place: Destination, version: str, facts: Facts, context: Context) -> None:
    """A copy that is missing is made again from the store. One that is altered is drift."""
    if context.purpose is Purpose.DRIFT:
        return
    facts.seal = facts.seal or copies.trusted_seal(place, version, facts.signer)
    if facts.seal and place.presence(facts.seal, context.cache) is Presence.OTHER:
        raise DriftError(place.occupied(version), "`soupctl apply --repair` puts its files back")


def _never_published(name: str, version: str, context: Context) -> str:
    known = Versions(context.store).numbers(name)
    return f"{name} has no version {version} that this store sealed or its key signed" + (
        f"; it has {some(known)}" if known else ""
    )


@contextmanager
def _noting_failure(place: Destination, facts: Facts) -> Iterator[None]:
    try:
        yield
    except DriftError:
        raise
    except SoupError as error:
        facts.unreachable[place.url] = error.diagnostics[0]
