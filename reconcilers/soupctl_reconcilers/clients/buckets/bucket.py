"""One way to read and write a bucket, whichever cloud it is on."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from soupctl_reconcilers.clients.buckets.aws import Aws
from soupctl_reconcilers.clients.buckets.azure import Azure
from soupctl_reconcilers.clients.buckets.cloud import BucketError, Cloud
from soupctl_reconcilers.clients.buckets.google import Google
from soupctl_reconcilers.extras import require_extra

__all__ = ["Bucket", "BucketError", "Stored"]

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode
    from obstore.store import ObjectStore

T = TypeVar("T")

_CLOUDS: dict[str, type[Cloud]] = {"s3": Aws, "gs": Google, "az": Azure}
_PROBE = ".conditional-write-probe"


@dataclass(frozen=True)
class Stored:
    key: str
    size: int
    modified: float
    etag: str | None
    version: str | None
    """Google's conditions go by this, and the others' by the tag. A listing has none."""


class Bucket:
    """The objects below `SCHEME://BUCKET/PREFIX`. Keys are relative to the prefix."""

    def __init__(self, url: str) -> None:
        require_extra("cloud", url)
        self.url = url.rstrip("/")
        scheme, _, path = self.url.partition("://")
        name, _, self._prefix = path.partition("/")
        self._cloud = _CLOUDS[scheme](name)
        self._is_probed = False

    def __reduce__(self) -> tuple[type["Bucket"], tuple[str]]:
        return Bucket, (self.url,)

    def head(self, key: str) -> Stored | None:
        with self._errors("read", key), _absence():
            return _described(self._client.head(key))
        return None

    def list(self, prefix: str) -> Iterator[Stored]:
        """Yield everything below a folder-like prefix."""
        with self._errors("list", prefix):
            for page in self._client.list(prefix or None):
                yield from map(_described, page)

    def read(self, key: str) -> tuple[bytes, Stored] | None:
        with self._errors("read", key), _absence():
            response = self._client.get(key)
            described = _described(response.meta)
            return bytes(response.bytes()), described
        return None

    def download(self, key: str, target: Path) -> bool:
        with self._errors("download", key), _absence():
            response = self._client.get(key)
            with target.open("wb") as file:
                file.writelines(response.stream())
            return True
        return False

    def upload(self, key: str, source: Path) -> None:
        """Stream the file in parts. The client retries each part, and this retries the whole."""
        self._retry(
            "upload",
            key,
            lambda: self._client.put(key, source, chunk_size=16 << 20, max_concurrency=4),
        )

    def write(self, key: str, data: bytes) -> None:
        with self._errors("write", key):
            self._client.put(key, data)

    def write_if(self, key: str, data: bytes, *, was: Stored | None) -> bool:
        """Write only if the object is still as it was read or, given None, does not exist.

        After a lost answer it may say False of its own write.
        """
        self.require_conditional_writes()
        return self._put_if(key, data, was)

    def require_conditional_writes(self) -> None:
        """Some look-alikes of S3 take the condition and overwrite anyway."""
        if self._is_probed:
            return
        # Two would do, but another machine may delete the probe in between.
        self._is_probed = not all(self._put_if(_PROBE, b"", None) for _ in range(4))
        with suppress(BucketError):  # Writing takes no right to delete.
            self._retry("delete", _PROBE, lambda: self.delete(_PROBE), retries=1)
        if not self._is_probed:
            raise BucketError(
                f"the service of {self.url} ignores conditional writes, so it could overwrite "
                "what is sealed",
                "use one that honours `If-None-Match`; for Google Cloud Storage, write `gs://`",
            )

    def delete(self, key: str) -> None:
        with self._errors("delete", key), _absence():
            self._client.delete(key)

    @cached_property
    def _client(self) -> "ObjectStore":
        return self._cloud.open(
            prefix=self._prefix or None,
            client_options={
                "timeout": timedelta(days=1),  # Of a whole transfer; a stall is caught below.
                "read_timeout": timedelta(seconds=60),
            },
            retry_config={
                "max_retries": max(0, int(self._cloud.variable("MAX_ATTEMPTS") or 9) - 1),
                "retry_timeout": timedelta(minutes=3),
                "backoff": {
                    "init_backoff": timedelta(milliseconds=200),
                    "max_backoff": timedelta(seconds=5),
                    "base": 2,
                },
            },
        )

    def _put_if(self, key: str, data: bytes, was: Stored | None) -> bool:
        from obstore import exceptions

        mode: PutMode = "create"
        if was:
            mode = {"e_tag": was.etag} | ({"version": was.version} if was.version else {})  # type: ignore[assignment]

        def attempt() -> bool | None:
            with _absence():
                try:
                    self._client.put(key, data, mode=mode)
                except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as refusal:
                    # obstore has one error for 412, "it exists", and S3's 409, "try again".
                    if isinstance(self._cloud, Aws) and "409 Conflict" in str(refusal):
                        message = f"cannot write {self.url}/{key}: other writes conflict with it"
                        raise BucketError(message, "try again") from None
                    return False
                return True
            return None

        # The client never repeats such a write, and MinIO drops a connection after refusing one.
        written = self._retry("write", key, attempt)
        if written is None and was is None:
            raise BucketError(f"the bucket of {self.url} does not exist", "create it")
        return bool(written)

    def _retry(self, doing: str, key: str, attempt: Callable[[], T], retries: int = 3) -> T:
        from soupctl_reconcilers.clients.retry import retry

        return retry(self._errors(doing, key)(attempt), BucketError, retries=retries)

    @contextmanager
    def _errors(self, doing: str, key: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # This machine's disk, not the bucket.
            # A signed URL is a credential.
            reason = re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", str(error).splitlines()[0])
            raise BucketError(
                f"cannot {doing} {self.url}/{key}: {reason}",
                self._cloud.remedy(),
            ) from None


@contextmanager
def _absence() -> Iterator[None]:
    from obstore.exceptions import NotFoundError

    try:
        yield
    except (NotFoundError, FileNotFoundError) as error:
        if getattr(error, "errno", None):
            raise


def _described(meta: "ObjectMeta") -> Stored:
    modified = meta["last_modified"].timestamp()
    return Stored(meta["path"], meta["size"], modified, meta["e_tag"], meta["version"])
