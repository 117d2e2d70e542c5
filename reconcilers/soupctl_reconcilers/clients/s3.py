"""S3 and its look-alikes. This is the only home of obstore, which is imported on first use."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from soupctl_reconcilers.clients import aws
from soupctl_reconcilers.clients.aws import S3Error

__all__ = ["Bucket", "S3Error", "S3Object"]

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode
    from obstore.store import S3Store

T = TypeVar("T")

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_PROBE = ".conditional-write-probe"


@dataclass(frozen=True)
class S3Object:
    key: str
    size: int
    modified: float
    etag: str | None


class Bucket:
    """The objects below `s3://BUCKET/PREFIX`. Keys are relative to the prefix."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._name, _, self._prefix = self.url.removeprefix("s3://").partition("/")
        self._is_probed = False

    def __reduce__(self) -> tuple[type["Bucket"], tuple[str]]:
        return Bucket, (self.url,)

    def head(self, key: str) -> S3Object | None:
        with self._errors("read", key), _absence():
            return _described(self._client.head(key))
        return None

    def list(self, prefix: str) -> Iterator[S3Object]:
        """Everything below a folder-like prefix."""
        with self._errors("list", prefix):
            for page in self._client.list(prefix or None):
                yield from map(_described, page)

    def read(self, key: str) -> tuple[bytes, S3Object] | None:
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
        """Streams the file in parts. The client retries each part, and this retries the whole."""
        self._retry(
            "upload",
            key,
            lambda: self._client.put(key, source, chunk_size=16 << 20, max_concurrency=4),
        )

    def write(self, key: str, data: bytes) -> None:
        with self._errors("write", key):
            self._client.put(key, data)

    def write_if(self, key: str, data: bytes, *, etag: str | None) -> bool:
        """Writes only if the object still has this tag or, given None, does not exist.

        After a lost answer it may say False of its own write.
        """
        self.require_conditional_writes()
        return self._put_if(key, data, etag)

    def require_conditional_writes(self) -> None:
        """Some services, such as Google Cloud Storage, take the condition and overwrite anyway."""
        if self._is_probed:
            return
        # Two would do, but another machine may delete the probe in between.
        self._is_probed = not all(self._put_if(_PROBE, b"", None) for _ in range(4))
        with suppress(S3Error):  # Writing takes no right to delete.
            self.delete(_PROBE)
        if not self._is_probed:
            raise S3Error(
                f"the service of {self.url} ignores conditional writes, so it could overwrite "
                "what is sealed",
                "use one that honours `If-None-Match`, such as Amazon S3 or MinIO",
            )

    def delete(self, key: str) -> None:
        with self._errors("delete", key), _absence():
            self._client.delete(key)

    @cached_property
    def _client(self) -> "S3Store":
        from obstore.store import S3Store

        settings = aws.settings_for(self._name)
        plain_http = urlsplit(settings.get("endpoint", "")).hostname in _LOOPBACK
        return S3Store(
            self._name,
            prefix=self._prefix or None,
            **settings,
            client_options={
                "allow_http": plain_http or os.environ.get("AWS_ALLOW_HTTP") == "true",
                "timeout": timedelta(days=1),  # Of a whole transfer; a stall is caught below.
                "read_timeout": timedelta(seconds=60),
            },
            retry_config={
                "max_retries": max(0, int(os.environ.get("AWS_MAX_ATTEMPTS") or 9) - 1),
                "retry_timeout": timedelta(minutes=3),
                "backoff": {
                    "init_backoff": timedelta(milliseconds=200),
                    "max_backoff": timedelta(seconds=5),
                    "base": 2,
                },
            },
        )

    def _put_if(self, key: str, data: bytes, etag: str | None) -> bool:
        from obstore import exceptions

        mode: PutMode = {"e_tag": etag} if etag else "create"

        def attempt() -> bool | None:
            with _absence():
                try:
                    self._client.put(key, data, mode=mode)
                except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as refusal:
                    # obstore has one error for 412, "it exists", and 409, "try again".
                    if re.search(r"\b409 Conflict\b", str(refusal)):
                        message = f"cannot write {self.url}/{key}: other writes conflict with it"
                        raise S3Error(message, "try again") from None
                    return False
                return True
            return None

        # The client never repeats such a write, and MinIO drops a connection after refusing one.
        written = self._retry("write", key, attempt)
        if written is None and etag is None:
            raise S3Error(f"the bucket of {self.url} does not exist", "create it")
        return bool(written)

    def _retry(self, doing: str, key: str, attempt: Callable[[], T]) -> T:
        from soupctl_reconcilers.clients.retry import retry

        return retry(self._errors(doing, key)(attempt), S3Error)

    @contextmanager
    def _errors(self, doing: str, key: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # This machine's disk, not the bucket.
            raise S3Error(
                f"cannot {doing} {self.url}/{key}: {str(error).splitlines()[0]}",
                "check the network, the bucket and the AWS_* variables, then try again; for a "
                f"bucket in another region, set {aws.variable(self._name, 'REGION')}",
            ) from None


@contextmanager
def _absence() -> Iterator[None]:
    from obstore.exceptions import NotFoundError

    try:
        yield
    except (NotFoundError, FileNotFoundError) as error:
        if getattr(error, "errno", None):
            raise


def _described(meta: "ObjectMeta") -> S3Object:
    return S3Object(meta["path"], meta["size"], meta["last_modified"].timestamp(), meta["e_tag"])
