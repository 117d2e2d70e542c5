"""What the store and the destinations hold of the version that a manifest asks for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_crds.identity import short
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Context, Purpose, Resource
from soupctl_reconcilers.grading.constraints import constraint_of
from soupctl_reconcilers.kinds.release import converting, drift, vouching
from soupctl_reconcilers.outputs import WEIGHTS, AdapterOutputs, ReleaseOutputs, Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import copies
from soupctl_reconcilers.releases.destinations.destination import Destination, Presence
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.layout import CURRENT, SERVING
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Candidate, Versions
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.store import BlobError

Release = Resource[ReleaseSpec, ReleaseOutputs]


@dataclass
class Facts:
    signer: Signer
    version: str | None
    dirty: bool
    planning: bool
    """As opposed to looking for drift, to which a pending seal is nothing."""
    versions: Versions
    output: dict[str, Any] | None
    """What its adapter's answers must be, as `serving.json` is to say it."""
    withdrawn: str | None = None
    """Words to say that this version is withdrawn, or the weights that it would have."""
    seal: Seal | None = None
    """This version as it was sealed before, whatever adapter that holds."""
    has_another_output: bool = False
    inexpressible: list[str] = field(default_factory=list)
    """Words for each reason why a version that is still to be sealed cannot have its format."""
    occupied: list[str] = field(default_factory=list)
    """For each place that bears this version's name and holds something else, words to say so."""
    to_copy: list[str] = field(default_factory=list)
    to_promote: list[str] = field(default_factory=list)
    to_vouch: dict[str, list[Seal]] = field(default_factory=dict)
    """By destination."""
    moved: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By destination: its pointer, and the version there that neither lock nor manifest names."""
    unreachable: dict[str, Diagnostic] = field(default_factory=dict)
    _pointers: dict[str, str | None] = field(default_factory=dict)

    def current(self, place: Destination) -> str | None:
        if place.url not in self._pointers:
            self._pointers[place.url] = place.current()
        return self._pointers[place.url]


def declared_signer(spec: ReleaseSpec, root: Path) -> Signer:
    try:
        return signers.read(spec.sign, root)
    except SoupError as error:
        raise error.at(("spec", "sign", *error.diagnostics[0].field)) from None


def gather_facts(release: Release, context: Context) -> Facts:
    spec, name = release.spec, release.node.address.name
    adapter = release.known("adapter", AdapterOutputs)
    version = spec.version or (short(adapter.digest) if adapter else None)
    signer, planning = declared_signer(spec, context.root), context.purpose is not Purpose.DRIFT
    locked = release.prior.outputs if release.prior else None
    versions = Versions.seen_from(context, [locked])
    declared = release.upstream["adapter"].spec
    output = constraint_of(declared, context.root) if isinstance(declared, AdapterSpec) else None
    facts = Facts(signer, version, _is_dirty(release, context), planning, versions, output)
    if (
        locked
        and context.purpose is not Purpose.OFFLINE
        and not versions.why_withdrawn(locked.seal)
    ):
        _look_at_pointers(locked, spec, facts, context)
    if spec.vouch_for and context.purpose is not Purpose.OFFLINE:
        _look_at_vouchers(release, facts, context)
    if version is None:
        facts.inexpressible = converting.objections(release, context)
        return facts
    if locked and (locked.seal.name, locked.seal.version) != (name, version):
        locked = None
    facts.seal = versions.find(name, version)
    if facts.seal is None:
        facts.inexpressible = converting.objections(release, context)
    elif isinstance(declared, AdapterSpec) and SERVING in facts.seal.files:
        with suppress(BlobError):
            sealed = json.loads(context.store.read(facts.seal.files[SERVING]))
            facts.has_another_output = sealed.get("output") != output
    weights = facts.seal.weights if facts.seal else adapter.files[WEIGHTS] if adapter else None
    facts.withdrawn = versions.why_withdrawn(wanted := Candidate(name, version, weights))
    new = [place for place in spec.publish if not (locked and place in locked.destinations)]
    if context.purpose is Purpose.OFFLINE or facts.withdrawn:
        facts.to_copy = new
        return facts
    places = open_destinations(spec.publish, name, context.root)
    for destination in (place for place in places if place.url not in facts.unreachable):
        with _noting_failure(destination, facts):
            facts.seal = facts.seal or copies.signed_seal(destination, version, facts.signer)
    for destination in places:
        if destination.url not in facts.unreachable:
            with _noting_failure(destination, facts):
                _look_at(
                    destination, version, facts, context, destination.url in new, release.replace
                )
                if destination.url in (*new, *facts.to_promote) or release.replace:
                    facts.withdrawn = facts.withdrawn or versions.why_withdrawn(wanted, destination)
    facts.to_copy += [place for place in new if place in facts.unreachable]
    return facts


def _look_at(
    destination: Destination,
    version: str,
    facts: Facts,
    context: Context,
    is_new: bool,
    replace: bool,
) -> None:
    """Damage at a destination that the lock records is drift, which `observe` reports."""
    if facts.seal:
        presence = destination.presence(facts.seal, context.cache)
    else:
        presence = Presence.OTHER if destination.has(version) else Presence.NOTHING
    if presence is Presence.INTACT:
        if facts.current(destination) != version:
            facts.to_promote.append(destination.url)
    elif is_new and presence is Presence.OTHER:
        facts.occupied.append(destination.occupied(version))
    elif is_new or replace:
        facts.to_copy.append(destination.url)


def _look_at_pointers(
    locked: ReleaseOutputs, spec: ReleaseSpec, facts: Facts, context: Context
) -> None:
    """A pointer to anything but a release is damage, which `observe` reports."""
    seal, kept = locked.seal, (url for url in locked.destinations if url in spec.publish)
    for place in open_destinations(kept, seal.name, context.root):
        with _noting_failure(place, facts):
            current = facts.current(place)
            is_named = current in (seal.version, facts.version)
            if current and not is_named and drift.is_a_release(place, current, seal, None, context):
                facts.moved[place.url] = place.label(CURRENT), current


def _look_at_vouchers(release: Release, facts: Facts, context: Context) -> None:
    vouching.require_meant(release)
    seals = vouching.seals_named(release, facts.signer, facts.versions)
    for place in open_destinations(release.spec.publish, release.node.address.name, context.root):
        with _noting_failure(place, facts):
            if due := vouching.lacking(place, seals, facts.signer):
                facts.to_vouch[place.url] = due


@contextmanager
def _noting_failure(destination: Destination, facts: Facts) -> Iterator[None]:
    try:
        yield
    except SoupError as error:
        facts.unreachable[destination.url] = error.diagnostics[0]


def _is_dirty(release: Release, context: Context) -> bool:
    record = release.upstream["adapter"].build
    if not (release.spec.require_clean_tree and record and context.store.has(record)):
        return False
    return not read_build(context.store, record).provenance.origin.clean
