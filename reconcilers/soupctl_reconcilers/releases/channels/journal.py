"""A channel's history for one release. It is in the store, where no `git revert` erases it.

Each move has two entries: one before its pointer is published, and one once it is everywhere.
An entry is written once, under the next number, so of two writers one has to read on and retry.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property

from pydantic import ValidationError

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import canonical
from soupctl_reconcilers.outputs import Data
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.store.store import JOURNAL, Store


class Entry(Data):
    at: datetime
    pointer: Pointer
    bundle: str
    """The pointer as it was signed, with which it can be put back where there is no key."""
    signer: Signer
    destinations: list[str]
    arrived: bool = False
    since: datetime | None = None
    """From when the channel has held this version without a break."""


class Journal:
    """As it was when it was first read."""

    def __init__(self, store: Store, address: Address) -> None:
        self._store, self._prefix = store, f"{JOURNAL}/{address}"
        self._read: dict[int, Entry] = {}

    @cached_property
    def length(self) -> int:
        names = (each.key.rpartition("/")[2] for each in self._store.backend.list(self._prefix))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    @property
    def head(self) -> Entry | None:
        return next(self.newest_first(), None)

    def newest_first(self) -> Iterator[Entry]:
        return map(self._entry, range(self.length, 0, -1))

    def has_held(self, version: str | None) -> bool:
        return any(e.arrived and e.pointer.version == version for e in self.newest_first())

    def came_before(self, version: str, other: str) -> bool:
        """Return whether it first held this version before it ever held the other."""
        held = [e.pointer.version for e in self.newest_first() if e.arrived]
        return next((v for v in reversed(held) if v in (version, other)), None) == version != other

    def longest_stay(self, version: str | None) -> timedelta:
        longest, end = timedelta(), now()
        for entry in self.newest_first():
            if entry.since and entry.pointer.version == version:
                longest = max(longest, end - entry.since)
            end = entry.at
        return longest

    def since(self, version: str | None) -> datetime | None:
        """Return when this version came in, unless it has left again."""
        head = self.head
        return head.since if head and head.pointer.version == version else None

    def append(self, entry: Entry) -> bool:
        """Return False if someone else has appended meanwhile."""
        if not self._store.backend.create(self._key(self.length + 1), canonical(entry.plain())):
            return False
        self.length += 1
        return True

    def _entry(self, number: int) -> Entry:
        if number not in self._read:
            key = self._key(number)
            try:
                self._read[number] = Entry.model_validate_json(self._store.backend.read(key) or b"")
            except ValidationError:
                message = f"{self._store.location}/{key} is damaged or gone"
                raise SoupError(message, "restore it from a backup of the store") from None
        return self._read[number]

    def _key(self, number: int) -> str:
        return f"{self._prefix}/{number:08}"


def now() -> datetime:
    return datetime.now(UTC)


def stamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
