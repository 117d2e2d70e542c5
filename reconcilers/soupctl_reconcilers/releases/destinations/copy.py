"""One version's files at one place, read only as far as they are asked for."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from soupctl_crds.identity import short
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.store.cache import Cache

IRREGULAR = "a link or a special file"
_UNREAD = ""


@dataclass(frozen=True)
class RemoteFile:
    size: int
    stamp: str
    """Names these very bytes at this place, so that their digest can be remembered."""
    download: Callable[[Path], bool]
    """False if the bytes turn out not to be there."""
    digest: str | None = None
    """As the destination lists it."""


Listing = Mapping[str, Path | RemoteFile | None]
"""By name. None stands for anything that is not one regular file."""


class Copy(ExitStack):
    """Downloads go to numbered temporary files, so no name from outside reaches the disk."""

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self.listing = listing
        self._downloads: dict[str, Path | None] = {}

    def size(self, name: str) -> int:
        file = self.listing.get(name)
        return file.stat().st_size if isinstance(file, Path) else file.size if file else 0

    def path(self, name: str) -> Path | None:
        file = self.listing.get(name)
        if not isinstance(file, RemoteFile):
            return file
        if name not in self._downloads:
            target = self._scratch / str(len(self._downloads))
            self._downloads[name] = target if file.download(target) else None
        return self._downloads[name]

    def digests(
        self, wanted: Container[str], cache: Cache | None = None, *, reread: bool = True
    ) -> dict[str, str]:
        """Unless `reread`, it believes the destination's listing and the cache."""
        found = {name: self._digest(name, wanted, cache, reread) for name in self.listing}
        return {name: digest for name, digest in found.items() if digest is not None}

    def _digest(
        self, name: str, wanted: Container[str], cache: Cache | None, reread: bool
    ) -> str | None:
        if (file := self.listing[name]) is None:
            return IRREGULAR
        if name not in wanted:
            return _UNREAD
        if isinstance(file, Path):
            return cache.digest(file, reread=reread) if cache else hash_file(file)
        if not reread and (known := file.digest or (cache and cache.recall("remote", file.stamp))):
            return str(known)
        digest = hash_file(path) if (path := self.path(name)) else None
        if cache:
            cache.remember("remote", file.stamp, value=digest)
        return digest

    @cached_property
    def _scratch(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="soupctl-")))


def differences(expected: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(expected.keys() | found.keys()):
        if found.get(name) == IRREGULAR:
            yield f"{name} is {IRREGULAR}, and a release holds regular files only, each once"
        elif name not in found:
            yield f"{name} is missing: expected {short(expected[name])}"
        elif name not in expected:
            yield f"{name} was added"
        elif found[name] != expected[name]:
            yield f"{name} is altered: expected {short(expected[name])}, found {short(found[name])}"
