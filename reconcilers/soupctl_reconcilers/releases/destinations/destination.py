"""What every kind of destination implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar, Self

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import is_version
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.releases.destinations.copy import Copy, Listing
from soupctl_reconcilers.releases.layout import (
    CHANNELS,
    MAX_BUNDLE_BYTES,
    MAX_STATEMENT_BYTES,
    SIGNATURE,
    WITHDRAWN,
    claimed,
)
from soupctl_reconcilers.store.cache import Cache


@dataclass(frozen=True)
class Package:
    """What a destination wraps a version in, where that has a digest of its own."""

    name: str
    digest: str
    bundles: list[bytes]
    """The statements that are attached to it, by anyone."""


@dataclass(frozen=True)
class Upload:
    seal: Seal
    folder: Path
    """Holds the seal's files."""
    attest: Callable[[Package], dict[str, bytes]]
    """Signs the statements that a package still lacks. They come by predicate type."""
    mend: bool
    """Whether to replace a damaged copy."""
    aside: Path
    """A folder for what is replaced."""


@dataclass(frozen=True)
class Reference:
    """What is at a location, and what it is filed as there, as far as the location says."""

    label: str
    listing: Listing
    name: str | None = None
    version: str | None = None
    home: "Destination | None" = None
    """Where the statements about it would be."""
    channel: str | None = None
    """The location is this channel's tag, which counts only as far as its pointer agrees."""


class Presence(Enum):
    NOTHING = auto()
    """Or the part that an interrupted upload left."""
    INTACT = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Destination(ABC):
    """All versions of one release at one destination. Failing to reach it raises `SoupError`."""

    url: str
    name: str
    root: Path = Path()

    shared: ClassVar[bool] = True
    """Every machine sees the same one."""
    packages: ClassVar[bool] = False
    """It has a `package` for each version, so that even a mere copy takes a signer."""

    remembers: ClassVar[str | None] = None
    """What may keep a file that was deleted."""

    @classmethod
    def at(cls, location: str) -> Self:
        """Open the location of a release, which names no version, for `verify`."""
        url, _, name = location.rstrip("/").rpartition("/")
        return cls(url, name)

    @classmethod
    @abstractmethod
    def look_up(cls, location: str) -> Reference:
        """Find a version for `verify`, or the one in force if the location names none."""

    @abstractmethod
    def listing(self, version: str) -> Listing:
        """List a version's files, which are none if it is not there."""

    @abstractmethod
    def current(self) -> str | None:
        """The version in force, or else some words for what stands in its place."""

    @abstractmethod
    def prepare(self) -> None:
        """Raise unless it can be written to."""

    @abstractmethod
    def put(self, upload: Upload) -> None:
        """Upload a version, which counts as there only once it is whole. It can be repeated."""

    @abstractmethod
    def promote(self, version: str) -> None: ...

    @abstractmethod
    def clear_current(self, withdrawn: str) -> None:
        """Leave no version in force. The notice of the one that was is there already."""

    @abstractmethod
    def erase(self, version: str, weights: Mapping[str, str], *, is_shared: bool) -> str | None:
        """Delete only the version's weights, and return words for a copy that survives.

        Its notice is there already. `is_shared`: a version that stays has the same weights.
        """

    @abstractmethod
    def put_statement(self, group: str, name: str, bundle: bytes) -> None:
        """Put a statement beside the versions, in the place of any earlier one, in one step."""

    def statement(self, group: str, name: str) -> bytes | None:
        """Return its bytes, which are none if it is no regular file or is over the limit."""
        file = statement_file(name)
        with Copy(self._statements(group, name)) as copy:
            if file not in copy.listing:
                return None
            path = copy.path(file) if copy.size(file) <= MAX_STATEMENT_BYTES else None
            return path.read_bytes() if path else b""

    def is_in_use(self) -> bool:
        """Tell a release's home from a loose folder's parent. A withdrawal may remove `current`."""
        return bool(self.current() or self.listing(WITHDRAWN))

    def statement_label(self, group: str, name: str) -> str:
        return f"{self.label(group)}/{statement_file(name)}"

    def _statements(self, group: str, name: str) -> Listing:
        return self.listing(group)

    def set_channel(self, channel: str, pointer: bytes, version: str | None) -> None:
        self.put_statement(CHANNELS, channel, pointer)

    def stray_tag(self, channel: str, version: str | None) -> str | None:
        """Return words to say that a channel's tag and its pointer disagree."""
        return None

    def package(self, version: str) -> Package | None:
        return None

    def label(self, entry: str) -> str:
        return f"{self.url}/{self.name}/{entry}"

    def location(self, version: str) -> str:
        """Return what `verify` takes, from any folder."""
        return self.label(version)

    def has(self, version: str) -> bool:
        return bool(self.listing(version))

    def open(self, version: str) -> Copy:
        return Copy(self.listing(version))

    def presence(self, seal: Seal, cache: Cache) -> Presence:
        with self.open(seal.version) as copy:
            found = copy.digests(seal.files, cache, reread=False)
        if found == seal.files:
            return Presence.INTACT
        unfinished = SIGNATURE not in found and found.items() <= seal.files.items()
        return Presence.NOTHING if unfinished else Presence.OTHER

    def occupied(self, version: str) -> str:
        return f"{self.label(version)} exists with other content"

    def refusal(self, version: str) -> SoupError:
        return SoupError(self.occupied(version), "raise the version, or remove that one")


def statement_file(name: str) -> str:
    return f"{name}.sigstore.json"


def read_current(data: bytes) -> str:
    return data[:256].decode(errors="replace").strip()


def claim(listing: Listing) -> tuple[str | None, str | None]:
    """The name and version that these files go by. Only a hint: no signature is checked here."""
    with Copy(listing) as copy:
        path = copy.path(SIGNATURE) if copy.size(SIGNATURE) <= MAX_BUNDLE_BYTES else None
        bundle = path.read_bytes() if path else b""
    try:
        name, _, version = str(claimed(bundle)["subject"][0]["name"]).partition("@")
    except (ValueError, LookupError, TypeError, RecursionError):
        return None, None
    return (name, version) if is_version(version) else (None, None)
