"""What the store and the destinations hold of the version that a manifest asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_crds.identity import short
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.builds import read_build
from soupctl_reconcilers.contract import Context, Purpose, Resource
from soupctl_reconcilers.outputs import AdapterOutputs, ReleaseOutputs, Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.release import sealing, watch
from soupctl_reconcilers.release.destinations.schemes import shelves
from soupctl_reconcilers.release.destinations.shelf import Holding, Shelf
from soupctl_reconcilers.release.signing import signers

Release = Resource[ReleaseSpec, ReleaseOutputs]


@dataclass
class Facts:
    signer: Signer
    version: str | None
    dirty: bool
    planning: bool
    """As opposed to looking for drift, to which a pending seal is nothing."""
    seal: Seal | None = None
    """This version as it was sealed before, whatever adapter that holds."""
    occupied: list[str] = field(default_factory=list)
    """For each place that bears this version's name and holds something else, words to say so."""
    to_copy: list[str] = field(default_factory=list)
    to_promote: list[str] = field(default_factory=list)
    unreachable: dict[str, Diagnostic] = field(default_factory=dict)


def declared_signer(spec: ReleaseSpec, root: Path) -> Signer:
    try:
        return signers.read(spec.sign, root)
    except SoupError as error:
        raise error.at(("spec", "sign", *error.diagnostics[0].field)) from None


def gather_facts(release: Release, context: Context) -> Facts:
    spec, name = release.spec, release.node.name
    adapter = release.known("adapter", AdapterOutputs)
    version = spec.version or (short(adapter.digest) if adapter else None)
    signer, planning = declared_signer(spec, context.root), context.purpose is not Purpose.DRIFT
    facts = Facts(signer, version, _is_dirty(release, context), planning)
    if version is None:
        return facts
    locked = release.prior.outputs if release.prior else None
    if locked and (locked.seal.name, locked.seal.version) != (name, version):
        locked = None
    facts.seal = sealing.sealed(context.store, name, version) or (locked.seal if locked else None)
    new = [place for place in spec.publish if not (locked and place in locked.destinations)]
    if context.purpose is Purpose.OFFLINE:
        facts.to_copy = new
        return facts
    places = shelves(spec.publish, name, context.root)
    for shelf in places:
        with _noting_failure(shelf, facts):
            facts.seal = facts.seal or watch.signed_seal(shelf, version, facts.signer)
    for shelf in places:
        if shelf.destination not in facts.unreachable:
            with _noting_failure(shelf, facts):
                _look_at(shelf, version, facts, context, shelf.destination in new, release.replace)
    facts.to_copy += [place for place in new if place in facts.unreachable]
    return facts


def _look_at(
    shelf: Shelf, version: str, facts: Facts, context: Context, is_new: bool, replace: bool
) -> None:
    """Damage at a destination that the lock records is drift, which `observe` reports."""
    if facts.seal:
        holding = shelf.holding(facts.seal, context.cache)
    else:
        holding = Holding.OTHER if shelf.has(version) else Holding.NOTHING
    if holding is Holding.INTACT:
        if shelf.current() != version:
            facts.to_promote.append(shelf.destination)
    elif is_new and holding is Holding.OTHER:
        facts.occupied.append(shelf.occupied(version))
    elif is_new or replace:
        facts.to_copy.append(shelf.destination)


@contextmanager
def _noting_failure(shelf: Shelf, facts: Facts) -> Iterator[None]:
    try:
        yield
    except SoupError as error:
        facts.unreachable[shelf.destination] = error.diagnostics[0]


def _is_dirty(release: Release, context: Context) -> bool:
    record = release.upstream["adapter"].build
    if not (release.spec.require_clean_tree and record and context.store.has(record)):
        return False
    return not read_build(context.store, record).provenance.origin.clean
