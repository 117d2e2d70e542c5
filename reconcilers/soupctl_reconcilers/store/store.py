"""The store: write-once blobs named by their digests, and append-only lists of them.

store.json                   the format version and the store's id
blobs/sha256/ab/abcd...      artifacts, and the JSON records that describe them
lists/LIST/KEY/abcd...       membership: the builds of an identity, the scores of a measurement
names/NAME                   a value, given once: a sealed version's digest, or where it was copied
withdrawn/NAME/VERSION       that a version is withdrawn, for good
journal/ADDRESS/00000001     what a channel has held, and when
stamps/ADDRESS/00000001      the commit that last moved a pointer or a server
    locks/DAY-DIGEST             the digests that some clone's lock named on that day
    checkpoints/RUN/             the newest checkpoint of a Job or a CI runner
leases/IDENTITY              who is building it now
"""

import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import canonical, digest_bytes, digest_json, hex_of, short
from soupctl_crds.places import is_bucket
from soupctl_reconcilers.disk.files import hash_file, link_or_copy, remove
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.outputs import Withdrawal, Withdrawals
from soupctl_reconcilers.store.backend import Backend
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.folder import FolderBackend

FORMAT_VERSION = 1
IN_USE = "in-use"
LOCKS = "locks"
_COLLECTING = "leases/collecting"
JOURNAL = "journal"
WITHDRAWN = "withdrawn"
DEFAULT = ".soupctl/store"


class Condition(StrEnum):
    INTACT = "intact"
    ALTERED = "altered"
    GONE = "gone"


class BlobError(SoupError):
    """No intact copy of a blob is at hand."""


def open_store(location: str, root: Path, cache: Cache) -> "Store":
    if is_bucket(location):
        from soupctl_reconcilers.store.bucket import BucketBackend

        return Store(location, BucketBackend(location), cache)
    return Store(location, FolderBackend(root / location), cache)


def place_of(location: str, root: Path) -> str:
    """One spelling for each place, and the same in every clone if it lies in the workspace."""
    if "://" in location:
        return location.rstrip("/")
    folder = (root / location).resolve()
    if folder == (root / DEFAULT).resolve():
        return DEFAULT
    return (folder.relative_to(root) if folder.is_relative_to(root) else folder).as_posix()


def digests_in(data: bytes) -> set[str]:
    """Return whatever looks like a digest, so that no format or damage hides a reference."""
    return {digest.decode() for digest in re.findall(rb"sha256:[0-9a-f]{64}", data)}


def blob_key(digest: str) -> str:
    return f"blobs/sha256/{hex_of(digest)[:2]}/{hex_of(digest)}"


class Store:
    def __init__(self, location: str, backend: Backend, cache: Cache) -> None:
        self.location = location
        self.backend = backend
        self.cache = cache
        self._absorbed: dict[str, bool] = {}
        self._run: str | None = None
        self._used: set[str] = set()

    @cached_property
    def id(self) -> str | None:
        """None until something is written."""
        return self._read_id()

    def reach(self) -> None:
        """Fails once if the store is unreachable or too new, and not once for each resource."""
        _ = self.id, self.purged, self.erased, self.withdrawn

    def initialise(self) -> str:
        if self.id is None:
            header = {"format_version": FORMAT_VERSION, "id": secrets.token_hex(16)}
            self.backend.create("store.json", json.dumps(header).encode())
            self.id = self._read_id()
        assert self.id is not None
        return self.id

    def answers_for(self, store_id: str) -> bool:
        """Whether this is that store, or that store was copied into it."""
        if store_id != self.id and store_id not in self._absorbed:
            self._absorbed[store_id] = self.named(f"absorbed/{store_id}") is not None
        return store_id == self.id or self._absorbed[store_id]

    def is_private_to(self, root: Path) -> bool:
        """Whether no other checkout writes to it."""
        return place_of(self.location, root).startswith(".soupctl/")

    def condition(self, digest: str, *, reread: bool = False) -> tuple[Condition, str | None]:
        """The state of the store's own copy of a blob, and the digest that it really has."""
        self._use(digest)
        key = blob_key(digest)
        if path := self.backend.local(key):
            found = self.cache.digest_if_file(path, reread=reread)
        elif version := self.backend.stat(key):
            memo = ("object", self.location, key, version)
            if reread or (found := self.cache.recall(*memo)) is None:
                found = self._download(digest)
                self.cache.remember(*memo, value=found)
        else:
            found = None
        if found is None:
            return Condition.GONE, None
        return (Condition.INTACT if found == digest else Condition.ALTERED), found

    def has(self, digest: str) -> bool:
        self._use(digest)
        return self.backend.stat(blob_key(digest)) is not None

    def put(self, data: bytes) -> str:
        self._use(digest := digest_bytes(data))
        if not self.backend.create(blob_key(digest), data):
            with self.cache.scratch() as staged:
                staged.write_bytes(data)
                self.put_file(staged)
        return digest

    def put_file(self, source: Path) -> str:
        """Also mends the store's copy if that was altered."""
        self._require_not_erased(digest := hash_file(source))
        if self.condition(digest)[0] is not Condition.INTACT:
            self.backend.upload(blob_key(digest), source)
        return digest

    def path(self, digest: str, *, reread: bool = False) -> Path:
        """A local file that has this digest: the store's own, the cache's, or a fresh download."""
        self._require_not_erased(digest)
        self._use(digest)
        own = self.backend.local(blob_key(digest))
        if own and self.cache.digest_if_file(own, reread=reread) == digest:
            return own
        cached = self.cache.blob(digest)
        if self.cache.digest_if_file(cached, reread=reread) == digest:
            return cached
        if own is None and self._download(digest) == digest:
            return cached
        raise BlobError(
            f"the store has no intact copy of {short(digest)}",
            "`soupctl drift` says what it belongs to, and how to mend that",
        )

    def is_at_hand(self, digest: str) -> bool:
        try:
            return bool(self.path(digest))
        except BlobError:
            return False

    def read(self, digest: str) -> bytes:
        data = self.path(digest).read_bytes()
        if digest_bytes(data) != digest:
            return self.path(digest, reread=True).read_bytes()
        return data

    def checkout(self, files: Mapping[str, str]) -> Path:
        """A folder in the cache with these blobs under these names, every byte hashed just now."""
        from filelock import FileLock

        name = hex_of(digest_json(dict(files)))
        folder = self.cache.folder / "checkouts" / name
        with FileLock(self.cache.folder / "locks" / name):
            present = self.cache.digests(filter(Path.is_file, folder.rglob("*")), reread=True)
            if {path.relative_to(folder).as_posix(): present[path] for path in present} != files:
                remove(folder)
                folder.parent.mkdir(parents=True, exist_ok=True)
                with self.cache.scratch() as staged:
                    self._lay_out(files, staged, share=True)
                    staged.replace(folder)
        return folder

    def export(self, files: Mapping[str, str], folder: Path) -> None:
        self._lay_out(files, folder, share=False)

    def append(self, name: str, key: str, digest: str) -> None:
        self.backend.create(f"lists/{name}/{hex_of(key)}/{hex_of(digest)}", b"")

    def listed(self, name: str, key: str) -> list[str]:
        """The digests on a list, the earliest first."""
        members = self.backend.list(f"lists/{name}/{hex_of(key)}")
        in_order = sorted(members, key=lambda member: (member.modified, member.key))
        return ["sha256:" + member.key.rpartition("/")[2] for member in in_order]

    def is_listed(self, name: str, key: str, digest: str) -> bool:
        return self.backend.stat(f"lists/{name}/{hex_of(key)}/{hex_of(digest)}") is not None

    @cached_property
    def purged(self) -> frozenset[str]:
        """Digests that were erased on purpose, and must never be used again."""
        return frozenset("sha256:" + name.removeprefix("purged/") for name in self.names("purged"))

    @cached_property
    def erased(self) -> set[str]:
        """The weights of erased versions, and the identities that they were built under."""
        return {"sha256:" + name.removeprefix("erased/") for name in self.names("erased")}

    def erase(self, digest: str) -> None:
        """The mark comes first, so that nothing takes the gap for damage and mends it."""
        self.name(f"erased/{hex_of(digest)}", digest)
        self.erased.add(digest)
        self.backend.delete(blob_key(digest))

    @cached_property
    def withdrawn(self) -> Withdrawals:
        marks = (self.backend.read(mark.key) for mark in self.backend.list(WITHDRAWN))
        return Withdrawals(Withdrawal.model_validate_json(mark) for mark in marks if mark)

    def withdraw(self, mark: Withdrawal) -> None:
        self.backend.create(f"{WITHDRAWN}/{mark.name}/{mark.version}", canonical(mark.plain()))
        self.withdrawn.add(mark)

    def name(self, name: str, digest: str) -> str:
        """Gives the digest a name unless that is taken. Returns the digest that has the name."""
        self.backend.create(f"names/{name}", digest.encode())
        return self.named(name) or digest

    def named(self, name: str) -> str | None:
        data = self.backend.read(f"names/{name}")
        return None if data is None else data.decode(errors="replace")

    def names(self, prefix: str) -> list[str]:
        members = self.backend.list(f"names/{prefix}")
        return sorted(member.key.removeprefix("names/") for member in members)

    @contextmanager
    def lease(self, identity: str, inputs: Iterable[str], progress: Progress) -> Iterator[None]:
        """Keeps others from building this identity, and `gc` from deleting these inputs."""
        with self.backend.lease(f"leases/{hex_of(identity)}", progress):
            for digest in inputs:
                self.append(IN_USE, identity, digest)
            yield

    @contextmanager
    def applying(self, lock: Path) -> Iterator[None]:
        """Keep `gc` from each blob that this run touches, since no lock names that yet."""
        if self.is_private_to(lock.parent):  # The workspace's own hold keeps `gc` away.
            yield
            return
        run = digest_bytes(secrets.token_bytes())
        with self.backend.lease(key := f"leases/{hex_of(run)}", Progress()):
            self._run, self._used = run, set()
            try:
                self.note_use(lock)
                yield
            finally:
                self._run = None
                self.note_use(lock)
        for mark in [
            *(each.key for each in self.backend.list(f"lists/{IN_USE}/{hex_of(run)}")),
            key,
        ]:
            self.backend.delete(mark)

    def note_use(self, lock: Path) -> None:
        """Tell the `gc` of other clones what this one's lock names, at most once a day."""
        if self.id and lock.is_file() and not self.is_private_to(lock.parent):
            named = "\n".join(sorted(digests_in(lock.read_bytes()))).encode()
            with suppress(SoupError, OSError):  # A store that is full or read-only stops no recall.
                self.backend.create(f"{LOCKS}/{date.today()}-{hex_of(digest_bytes(named))}", named)

    def collecting(self) -> AbstractContextManager[None]:
        """Hold this from the last look at what is in use, until the rest is deleted."""
        return self.backend.lease(_COLLECTING, Progress())

    def _use(self, digest: str) -> None:
        """The mark comes first, so that `gc` either sees it or is done before the blob is read."""
        if self._run and digest not in self._used:
            self._used.add(digest)
            self.append(IN_USE, self._run, digest)
            if self.backend.is_leased(_COLLECTING):
                with self.collecting():
                    pass

    def is_leased(self, identity: str) -> bool:
        return self.backend.is_leased(f"leases/{hex_of(identity)}")

    def _require_not_erased(self, digest: str) -> None:
        if digest in self.erased:
            raise BlobError(
                f"the weights {short(digest)} were erased with a withdrawn version",
                "train others, on changed data or settings",
            )

    def _lay_out(self, files: Mapping[str, str], folder: Path, *, share: bool) -> None:
        """Only a download is ever shared: an edit through the link must not reach an only copy."""
        for name, digest in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            is_download = self.backend.local(blob_key(digest)) is None
            place = link_or_copy if share and is_download else shutil.copyfile
            place(self.path(digest, reread=True), folder / name)

    def _download(self, digest: str) -> str | None:
        """The digest of what the store holds under this one. The cache keeps it if they agree."""
        with self.cache.scratch() as staged:
            if not self.backend.download(blob_key(digest), staged):
                return None
            if (found := hash_file(staged)) == digest:
                self.cache.keep(staged, digest)
        return found

    def _read_id(self) -> str | None:
        if (data := self.backend.read("store.json")) is None:
            return None
        try:
            header = json.loads(data)
            if (version := header["format_version"]) <= FORMAT_VERSION:
                return str(header["id"])
        except (ValueError, KeyError, TypeError):
            raise SoupError(
                f"{self.location}/store.json is damaged",
                f'restore it as {{"format_version": {FORMAT_VERSION}, "id": ID}}, with the id '
                "that soupctl.lock gives under `build.store`",
            ) from None
        raise SoupError(
            f"the store at {self.location} has format {version}, which is newer than this soupctl",
            "upgrade soupctl",
        )
