"""What differs from one cloud's buckets to another's."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from soupctl_reconcilers.clients.errors import UnreachableError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class BucketError(UnreachableError):
    """The bucket could not be reached, or would not answer."""


class Cloud(ABC):
    prefix: ClassVar[str]
    """What the names of its variables begin with."""

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket
        # CI sets a variable that it has no value for to "", which obstore would take for one.
        for name in [name for name, value in os.environ.items() if not value]:
            if name.startswith(self.prefix):
                del os.environ[name]

    @abstractmethod
    def open(self, **options: Any) -> "ObjectStore":
        """Return a client. What the options leave out, obstore takes from the variables."""

    def remedy(self) -> str:
        return f"check the network, the bucket and the {self.prefix}* variables, then try again"

    def variable(self, *names: str) -> str | None:
        return next(filter(None, (os.environ.get(self.prefix + name) for name in names)), None)

    def allows_http(self, endpoint: str | None) -> bool:
        is_local = urlsplit(endpoint or "").hostname in _LOOPBACK
        return is_local or self.variable("ALLOW_HTTP") == "true"
