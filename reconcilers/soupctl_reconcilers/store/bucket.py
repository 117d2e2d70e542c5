"""A store's objects in a bucket, with leases that expire unless their holder renews them."""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from soupctl_reconcilers.clients.buckets.bucket import Bucket, BucketError, Stored
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.store.backend import Listing


class BucketBackend:
    def __init__(self, url: str) -> None:
        self.bucket = Bucket(url)

    def local(self, key: str) -> None:
        return None

    def read(self, key: str) -> bytes | None:
        found = self.bucket.read(key)
        return found[0] if found else None

    def download(self, key: str, target: Path) -> bool:
        return self.bucket.download(key, target)

    def create(self, key: str, data: bytes) -> bool:
        return self.bucket.write_if(key, data, was=None)

    def upload(self, key: str, source: Path) -> None:
        self.bucket.upload(key, source)

    def stat(self, key: str) -> tuple[object, ...] | None:
        found = self.bucket.head(key)
        return (found.size, found.modified, found.etag) if found else None

    def list(self, prefix: str) -> Iterator[Listing]:
        return (Listing(item.key, item.size, item.modified) for item in self.bucket.list(prefix))

    def delete(self, key: str) -> None:
        self.bucket.delete(key)

    @contextmanager
    def lease(self, key: str, progress: Progress) -> Iterator[None]:
        lease = _Lease(self.bucket, key)
        if holder := lease.take():
            progress.note(f"{holder} is building the same thing; waiting for it")
        while holder:
            if progress.stop_requested():
                raise Cancelled
            time.sleep(min(2, lease.seconds / 6))
            holder = lease.take()
        finished = threading.Event()
        renewal = threading.Thread(target=lease.renew_until, args=(finished,), daemon=True)
        renewal.start()
        try:
            yield
        finally:
            finished.set()
            renewal.join()
            lease.release()

    def is_leased(self, key: str) -> bool:
        return _Lease(self.bucket, key).look()[0] is not None


class _Lease:
    """Losing one wastes compute and nothing more: an identity may have several builds."""

    def __init__(self, bucket: Bucket, key: str) -> None:
        self.bucket = bucket
        self.key = key
        self.seconds = float(os.environ.get("SOUPCTL_LEASE_SECONDS") or 60)
        self.me = f"{socket.gethostname()} (run {secrets.token_hex(4)})"

    def look(self) -> tuple[str | None, Stored | None]:
        """Return who holds the lease now, and its object."""
        if (found := self.bucket.read(self.key)) is None:
            return None, None
        with suppress(ValueError, KeyError, TypeError):
            terms = json.loads(found[0])
            if terms["expires"] > time.time():
                return terms["holder"], found[1]
        return None, found[1]

    def take(self) -> str | None:
        """Take or renew the lease. Failing that, say who has it."""
        holder, was = self.look()
        if holder in (None, self.me):
            terms = json.dumps({"holder": self.me, "expires": time.time() + self.seconds})
            try:
                if self.bucket.write_if(self.key, terms.encode(), was=was):
                    return None
            except BucketError:
                if self.look()[0] is None:  # Else the write may have landed, or lost a race.
                    raise
            holder = self.look()[0] or "another machine"
        return None if holder == self.me else holder

    def renew_until(self, finished: threading.Event) -> None:
        while not finished.wait(self.seconds / 3):
            with suppress(BucketError):
                self.take()

    def release(self) -> None:
        with suppress(BucketError):
            if self.look()[0] == self.me:
                self.bucket.delete(self.key)
