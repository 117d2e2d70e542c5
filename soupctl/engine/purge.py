"""`gc --purge`: a snapshot, the builds made from it, and the evidence that comes from either."""

from contextlib import suppress

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import hex_of
from soupctl_reconcilers.builds import BUILDS, Sealed, read_build
from soupctl_reconcilers.outputs import Score
from soupctl_reconcilers.registry import RECONCILERS
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.store import BlobError

_REMEDY = "give at least 12 digits of a digest from `soupctl history dataset/NAME`"


def derived_from(
    given: str, inventory: Inventory, scores: dict[str, Score]
) -> tuple[set[str], list[str]]:
    """The blobs to erase, and the releases that came of them. A release's own files are spared."""
    store, snapshot = inventory.store, _expand(given, inventory)
    tainted, erased, spared = {snapshot}, {snapshot}, set[str]()
    for record in inventory.members[BUILDS]:
        with suppress(BlobError):
            build = read_build(store, record)
            outputs = RECONCILERS[build.kind.lower()].outputs.model_validate(build.outputs)
            blobs = {record, *outputs.artifacts().values()}
            if any(
                m.outputs.get("digest") == snapshot for m in build.provenance.materials.values()
            ):
                tainted.add(outputs.digest)
                erased |= blobs | set(filter(None, [build.provenance.origin.patch]))
            else:
                spared |= blobs  # Two adapters often share a config file.
    for digest, score in scores.items():
        if tainted.intersection(score.derived_from):
            erased |= {digest, score.evidence}
    affected = []
    for name, digest in sorted(inventory.releases.items()):
        sealed = Sealed.model_validate_json(store.read(digest))
        spared |= {digest, *sealed.seal.files.values()}
        if erased.intersection(sealed.keeps):
            affected.append(name)
    if snapshot in spared:
        raise SoupError(f"`{given}` is not a dataset's snapshot", _REMEDY)
    return erased - spared, affected


def _expand(given: str, inventory: Inventory) -> str:
    known = {*inventory.blobs, *inventory.store.purged}
    matches = [digest for digest in known if hex_of(digest).startswith(hex_of(given))]
    if len(matches) != 1 or len(hex_of(given)) < 12:
        raise SoupError(f"`{given}` does not name one snapshot in the store", _REMEDY)
    return matches[0]
