"""Everything in a store at one moment, and which blobs refer to which."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from soupctl_reconcilers.store.backend import Listing
from soupctl_reconcilers.store.store import IN_USE, BlobError, Store, digests_in


@dataclass(frozen=True)
class Membership:
    listing: Listing
    list: str
    key: str
    digest: str


class Inventory:
    def __init__(self, store: Store) -> None:
        self.store = store
        leases = (_digest(item.key) for item in store.backend.list("leases"))
        self.leased = set(filter(store.is_leased, leases))
        """Read first, so that a run that ends meanwhile has left its lock's record by then."""
        self.blobs = {_digest(item.key): item for item in store.backend.list("blobs")}
        self.memberships = [
            Membership(item, parts[1], _digest(parts[2]), _digest(parts[3]))
            for item in store.backend.list("lists")
            if len(parts := item.key.split("/")) == 4
        ]
        self.releases = {
            name.removeprefix("releases/"): digest
            for name in store.names("releases")
            if (digest := store.named(name))
        }
        self.members: dict[str, set[str]] = defaultdict(set)
        for membership in self.memberships:
            self.members[membership.list].add(membership.digest)
        listed = (digests for name, digests in self.members.items() if name != IN_USE)
        self._records = set(self.releases.values()).union(*listed)

    def references(self, digest: str) -> set[str]:
        """Only records refer to other blobs."""
        try:
            return digests_in(self.store.read(digest)) if digest in self._records else set()
        except BlobError:
            return set()

    def reachable(self, roots: Iterable[str]) -> set[str]:
        found: set[str] = set()
        pending = set(roots)
        while pending:
            found |= pending
            pending = set().union(*map(self.references, pending)) - found
        return found

    def delete(self, digests: set[str]) -> None:
        """Lists go first, so that a kill leaves no list naming a blob that is gone."""
        for membership in self.memberships:
            if membership.digest in digests:
                self.store.backend.delete(membership.listing.key)
        for digest in digests & self.blobs.keys():
            self.store.backend.delete(self.blobs[digest].key)


def _digest(key: str) -> str:
    return "sha256:" + key.rpartition("/")[2]
