"""Copies one store into another, which afterwards answers for it in every lock."""

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.store import JOURNAL, Store

_APART = "keep the two apart, or copy into a new prefix"


def copy_store(source: Store, target: Store, progress: Progress) -> tuple[int, int]:
    """Returns the blobs and bytes copied. It can be run again after a failure."""
    if source.id is None:
        raise SoupError(f"there is no store at {source.location}", "name it with `--from`")
    if target.initialise() == source.id:
        raise SoupError(f"{target.location} is that same store", "name another destination")
    inventory = Inventory(source)
    for release, digest in inventory.releases.items():
        if target.named(f"releases/{release}") not in (None, digest):
            raise SoupError(f"both stores have sealed {release}, and differently", _APART)
    journals = {e.key: source.backend.read(e.key) or b"" for e in source.backend.list(JOURNAL)}
    for key, entry in journals.items():
        if target.backend.read(key) not in (None, entry):
            channel = key.removeprefix(f"{JOURNAL}/").rpartition("/")[0]
            raise SoupError(f"both stores have moved {channel}, and differently", _APART)
    for mark in source.withdrawn:
        target.withdraw(mark)
    for digest in source.erased:
        target.erase(digest)
    banned = target.purged | target.erased
    missing = [d for d in inventory.blobs if not target.has(d) and d not in banned]
    for done, digest in enumerate(missing):
        progress.advance("copy", done, len(missing))
        target.put_file(source.path(digest, reread=True))
    for member in sorted(inventory.memberships, key=lambda member: member.listing.modified):
        target.append(member.list, member.key, member.digest)
    for name in source.names(""):
        target.name(name, source.named(name) or "")
    for key in sorted(journals):
        target.backend.create(key, journals[key])
    target.name(f"absorbed/{source.id}", source.id)
    return len(missing), sum(inventory.blobs[digest].size for digest in missing)
