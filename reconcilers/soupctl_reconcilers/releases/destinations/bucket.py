"""Releases in a bucket, laid out as in a folder."""

from collections.abc import Mapping
from functools import cached_property, partial

from soupctl_crds.release import is_version
from soupctl_reconcilers.clients.buckets.bucket import Bucket
from soupctl_reconcilers.releases.destinations.copy import Listing, RemoteFile
from soupctl_reconcilers.releases.destinations.destination import (
    Destination,
    Reference,
    Upload,
    read_current,
    statement_file,
)
from soupctl_reconcilers.releases.layout import CURRENT, MAX_STATEMENT_BYTES, PROVENANCE, SIGNATURE


class BucketDestination(Destination):
    remembers = "the bucket's earlier versions, if it keeps any"

    @classmethod
    def look_up(cls, location: str) -> Reference:
        location = location.rstrip("/")
        bucket = Bucket(location)
        current = None if bucket.head(SIGNATURE) else _current(bucket)
        if current and is_version(current):
            location += f"/{current}"
        parent, _, version = location.rpartition("/")
        home = cls.at(parent) if parent.count("/") > 2 else None
        listing = _listing(Bucket(location), "")
        if home and home.is_in_use():
            return Reference(location, listing, home.name, version, home)
        return Reference(location, listing, home=home)

    def listing(self, version: str) -> Listing:
        return _listing(self._bucket, f"{version}/")

    def current(self) -> str | None:
        return _current(self._bucket)

    def prepare(self) -> None:
        self._bucket.require_conditional_writes()

    def put(self, upload: Upload) -> None:
        """No two seals have the same provenance, so writing that first settles a race."""
        bucket, version, files = self._bucket, upload.seal.version, upload.seal.files
        there = self.listing(version).keys()
        key, claim = f"{version}/{PROVENANCE}", (upload.folder / PROVENANCE).read_bytes()
        if upload.mend:
            bucket.write(key, claim)
            for name in there - files.keys():
                bucket.delete(f"{version}/{name}")
        elif not bucket.write_if(key, claim, was=None) and claim not in (bucket.read(key) or ()):
            raise self.refusal(version)
        for name in (*sorted(files.keys() - {PROVENANCE, SIGNATURE}), SIGNATURE):
            if upload.mend or name not in there:
                bucket.upload(f"{version}/{name}", upload.folder / name)

    def promote(self, version: str) -> None:
        self._bucket.write(CURRENT, f"{version}\n".encode())

    def clear_current(self, withdrawn: str) -> None:
        self._bucket.delete(CURRENT)

    def erase(self, version: str, weights: Mapping[str, str], *, is_shared: bool) -> str | None:
        for name in weights:
            self._bucket.delete(f"{version}/{name}")
        return f"{self.label(version)} survives in {self.remembers}"

    def put_statement(self, group: str, name: str, bundle: bytes) -> None:
        self._bucket.write(f"{group}/{statement_file(name)}", bundle)

    @cached_property
    def _bucket(self) -> Bucket:
        return Bucket(f"{self.url}/{self.name}")


def _listing(bucket: Bucket, prefix: str) -> Listing:
    return {
        found.key.removeprefix(prefix): RemoteFile(
            found.size,
            f"{bucket.url}/{found.key} {found.etag} {found.modified}",
            partial(bucket.download, found.key),
        )
        for found in bucket.list(prefix)
    }


def _current(bucket: Bucket) -> str | None:
    if (found := bucket.head(CURRENT)) and found.size > MAX_STATEMENT_BYTES:
        return "a file over the limit of 1 MiB"
    pointer = bucket.read(CURRENT) if found else None
    return read_current(pointer[0]) if pointer else None
