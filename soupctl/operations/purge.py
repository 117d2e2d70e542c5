"""`gc --purge`: a snapshot, the builds made from its rows, and the evidence from either."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from soupctl.engine.state.lockfile import Entries, recorded
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import hex_of
from soupctl_reconcilers.outputs import DatasetOutputs, Score, Seal
from soupctl_reconcilers.store.builds import ANSWERS, BUILDS, Build, read_build
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.media import MEDIA
from soupctl_reconcilers.store.store import BlobError, digests_in

_REMEDY = "give at least 12 digits of a digest from `soupctl history dataset/NAME`"


@dataclass(frozen=True)
class Derived:
    blobs: set[str]
    """A release's own files are not among them."""
    digests: set[str]
    """Whatever was made from one of these is tainted."""
    releases: list[str]
    media: set[str]
    """Those of the blobs that other rows may bring back."""


def derived_from(
    given: str, inventory: Inventory, scores: Mapping[str, Score], locked: Entries
) -> Derived:
    store, snapshot, builds = inventory.store, _expand(given, inventory), dict(_builds(inventory))
    used = {record: list(_datasets(build)) for record, build in builds.items()}
    current = list(recorded(locked, DatasetOutputs).values())
    known = [*current, *(data for each in used.values() for data in each)]
    # Another snapshot may have the same training rows, and so have lent this one its builds.
    trained = {data.train.digest for data in known if data.digest == snapshot}
    # If a locked one has them, what had to go was only held out, and no adapter learnt it.
    staying = {d.train.digest for d in current if d.digest not in {snapshot, *store.purged}}
    tainted = {snapshot, *trained - staying}
    files = {name for dataset in known if dataset.digest == snapshot for name in dataset.files}
    erased, spared = {snapshot}, set[str]()
    for record, build in sorted(builds.items(), key=lambda pair: not _answers(pair[1])):
        blobs = {record, *build.parsed.artifacts().values()}
        if answers := _answers(build):
            blobs |= {*store.listed(ANSWERS, answers)}
        read = (d for d in used[record] if answers or d.digest != snapshot or trained - staying)
        is_made_of_it = any({data.digest, data.train.digest} & tainted for data in read)
        if is_made_of_it or build.parsed.digest == snapshot:
            tainted.add(build.parsed.digest)
            erased |= blobs
        else:
            spared |= blobs  # Two adapters often share a config file.
        patch = build.provenance.origin.patch  # One that removes a row still holds that row.
        if patch and (record in erased or any(files & d.files.keys() for d in used[record])):
            erased.add(patch)
    for digest, score in scores.items():
        if tainted.intersection(score.derived_from):
            erased |= {digest, score.evidence}
    for digest in inventory.members[ANSWERS]:  # A rival's name the rows that it was asked.
        with suppress(BlobError):
            erased |= {digest} if tainted & digests_in(store.read(digest)) else set()
    erased |= (media := _media({snapshot, *erased}, inventory))
    spared |= _media({d.digest for d in current} - {snapshot, *erased, *store.purged}, inventory)
    affected = []
    for name, digest in sorted(inventory.releases.items()):
        with suppress(BlobError):
            seal = Seal.model_validate_json(store.read(digest))
            spared |= {digest, *seal.files.values()}
            if erased.intersection(seal.keeps) and seal.weights not in store.erased:
                affected.append(name)
    if snapshot in spared:
        raise SoupError(f"`{given}` is not a dataset's snapshot", _REMEDY)
    return Derived(erased - spared, tainted, affected, media - inventory.members[MEDIA])


def _media(snapshots: set[str], inventory: Inventory) -> set[str]:
    """Return the images and clips of these snapshots, with the blobs that list them."""
    indexes = {m.digest for m in inventory.memberships if m.list == MEDIA and m.key in snapshots}
    return indexes.union(*map(inventory.references, indexes))


def _answers(build: Build) -> str | None:
    """A teacher is asked held-out rows too, and what it says is trained on."""
    return build.provenance.details.get("answers")


def _builds(inventory: Inventory) -> Iterator[tuple[str, Build]]:
    for record in inventory.members[BUILDS]:
        with suppress(BlobError):
            yield record, read_build(inventory.store, record)


def _datasets(build: Build) -> Iterator[DatasetOutputs]:
    return (each.parsed for each in build.lineage() if isinstance(each.parsed, DatasetOutputs))


def _expand(given: str, inventory: Inventory) -> str:
    known = {*inventory.blobs, *inventory.store.purged}
    matches = [digest for digest in known if hex_of(digest).startswith(hex_of(given))]
    if len(matches) != 1 or len(hex_of(given)) < 12:
        raise SoupError(f"`{given}` does not name one snapshot in the store", _REMEDY)
    return matches[0]
