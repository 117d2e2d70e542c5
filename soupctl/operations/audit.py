"""`report release/NAME`: all that signatures prove of one version, and nothing else.

The store and the manifests only say where to look, and whom to trust.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state.lockfile import Lock, recorded
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import DriftError, SoupError, some
from soupctl_crds.release import ReleaseSpec, is_version
from soupctl_reconcilers.outputs import ChannelOutputs, ReleaseOutputs, Seal, Withdrawal
from soupctl_reconcilers.outputs.channel import Approval
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.releases.destinations.copy import Copy, Listing
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.verification.notices import read_notice
from soupctl_reconcilers.releases.verification.pointers import read_pointer
from soupctl_reconcilers.releases.verification.statements import Attested, RejectedError
from soupctl_reconcilers.releases.verification.verifier import Expectations, examined
from soupctl_reconcilers.releases.versions import Candidate, Versions
from soupctl_reconcilers.store.store import BlobError

_STORE = "the store"


@dataclass(frozen=True)
class Held:
    """A time in a channel, between two signed pointers."""

    channel: str
    since: str
    until: str | None
    approval: Approval | None


@dataclass(frozen=True)
class Dossier:
    attested: Attested
    signer: Signer
    """The trusted one that sealed it, or that vouches for it."""
    copies: list[str]
    held: list[Held]
    withdrawal: Withdrawal | None
    gaps: list[str]
    """What was left out because it does not verify, or could not be read."""


def audit(
    directory: Path, address: Address, version: str | None, keys: Sequence[Signer]
) -> Dossier:
    if address != Address.of("release", address.name):
        raise SoupError(f"{address} is no release", "name `release/NAME`, or nothing")
    return _Auditor(Workspace.read(directory), address, keys).of(version)


class _Auditor:
    def __init__(self, workspace: Workspace, address: Address, keys: Sequence[Signer]) -> None:
        self._workspace, self._address, self._name = workspace, address, address.name
        self._spec = spec = workspace.manifests.specs(ReleaseSpec).get(address)
        self._trusted = [*keys, *([signers.read(spec.sign, workspace.root)] if spec else [])]
        self._versions, self._entries = Versions(workspace.store), Lock.read(workspace.root).entries
        self._gaps: list[str] = []

    def of(self, version: str | None) -> Dossier:
        name, locked = self._name, recorded(self._entries, ReleaseOutputs).get(self._address)
        if not self._trusted:
            raise SoupError(f"no valid manifest names a signer of {name}", "give its `--key`")
        version = version or (locked.seal.version if locked else None)
        if not (version and is_version(version)):
            raise SoupError(f"{name} has no such version", self._known())
        urls = [
            *(self._spec.publish if self._spec else ()),
            *self._versions.destinations(name, version),
        ]
        places = list(open_destinations(dict.fromkeys(urls), name, self._workspace.root))
        withdrawal, is_withdrawn = self._withdrawal(version, places)
        if not (verified := dict(self._copies(version, places, is_withdrawn))):
            if not self._gaps:
                raise SoupError(f"no copy of {name} {version} is at hand", self._known())
            message = f"no copy of {name} {version} verifies: {'; '.join(self._gaps)}"
            raise DriftError(message, "if an earlier key signed it, give that as `--key`")
        attested, signer = next(iter(verified.values()))
        copies = [label for label, (each, _) in verified.items() if each.seal == attested.seal]
        self._gaps += (f"{at} is signed, but is another" for at in verified if at not in copies)
        held = [
            stay
            for channel in self._channels()
            for stay in self._held(channel, attested.seal, places)
        ]
        return Dossier(
            attested, signer, copies, sorted(held, key=lambda h: h.since), withdrawal, self._gaps
        )

    def _known(self) -> str:
        known = self._versions.numbers(self._name)
        return f"give `--version`: this store has {some(known) if known else 'none'}"

    def _withdrawal(
        self, version: str, places: list[Destination]
    ) -> tuple[Withdrawal | None, bool]:
        """Return its notice if one verifies, and whether anything says that it is withdrawn."""
        subject = self._versions.find(self._name, version) or Candidate(self._name, version)
        said = self._versions.why_withdrawn(subject)
        for place in places:
            with suppress(SoupError):
                said = said or self._versions.why_withdrawn(subject, place)
                for filed in layout.notice_names(version, subject.weights):
                    notice = read_notice(place.statement(layout.WITHDRAWN, filed), self._trusted)
                    if notice and notice.covers(self._name, version, subject.weights):
                        return notice, True
        if said:
            self._gaps.append("it is marked as withdrawn, but no notice of that verifies")
        return None, bool(said)

    def _copies(
        self, version: str, places: list[Destination], is_withdrawn: bool
    ) -> Iterator[tuple[str, tuple[Attested, Signer]]]:
        expected = Expectations(self._trusted)
        for place in (*places, None):
            label = place.label(version) if place else _STORE
            try:
                if not (listing := place.listing(version) if place else self._stored(version)):
                    continue
                with Copy(listing) as copy:
                    home = place or next(iter(places), None)
                    found = examined(copy, home, version, expected, is_erased=is_withdrawn)
                if (found[0].seal.name, found[0].seal.version) != (self._name, version):
                    raise RejectedError("it is signed as another version")
                is_whole = found[0].seal.weight_files.keys() <= listing.keys()
                yield label if is_whole else f"{label}, without its weights", found
            except (RejectedError, SoupError) as error:
                self._gaps.append(f"{label}: {error.args[0]}")

    def _stored(self, version: str) -> Listing:
        seal, files = self._versions.stored(self._name, version), {}
        for name, digest in seal.files.items() if seal else ():
            with suppress(BlobError):
                files[name] = self._workspace.store.path(digest)
        return files

    def _channels(self) -> list[Address]:
        known = {*self._versions.channels(), *recorded(self._entries, ChannelOutputs)}
        return sorted(channel for channel in known if channel.key == self._name)

    def _held(self, channel: Address, seal: Seal, places: list[Destination]) -> Iterator[Held]:
        """Each pointer is signed with its time and its number, so one that is missing shows."""
        bundles = {each.bundle.encode() for each in self._versions.journal(channel).newest_first()}
        for place in places:
            with suppress(SoupError):
                bundles.add(place.statement(layout.CHANNELS, channel.name) or b"")
        pointers, unsigned = dict[int, Pointer](), 0
        for bundle in sorted(filter(None, bundles)):
            try:
                pointer, _ = read_pointer(bundle, self._name, channel.name, self._trusted)
                pointers[pointer.sequence] = pointer
            except RejectedError:
                unsigned += 1
        if unsigned or len(pointers) < max(pointers, default=0):
            self._gaps.append(f"some pointers of {channel.name} are gone, or do not verify")
        in_order = (pointers[number] for number in sorted(pointers))
        runs = [list(run) for _, run in groupby(in_order, lambda each: each.names(seal))]
        for run, later in zip_longest(runs, runs[1:]):
            if run[0].names(seal):
                until = later[0].signed_at if later else None
                yield Held(channel.name, run[0].signed_at, until, run[-1].approval)
