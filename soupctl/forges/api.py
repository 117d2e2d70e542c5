"""One repository's part of a forge's REST API."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from urllib.parse import urlencode

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.clients.http import PostError, post_json


class ForgeError(SoupError):
    status: int | None = None


@dataclass(frozen=True)
class Api:
    forge: str
    url: str
    repository: str
    """Its path under `url`."""
    token: str = field(repr=False)
    remedy: str

    def call(self, method: str, path: str, body: object = None) -> Any:
        """A path that begins with a slash is not within the repository."""
        url = self.url + (path if path.startswith("/") else f"/{self.repository}/{path}")
        try:
            reply = post_json(
                url.rstrip("/"),
                body,
                method=method,
                retries=3,
                is_repeatable=method != "POST",
                timeout=10 if method == "GET" else 30,
                key=self.token,
            )
            return json.loads(reply)
        except PostError as error:
            failure = ForgeError(f"{self.forge} {error}", self.remedy)
            failure.status = error.status
            raise failure from None
        except ValueError:
            raise ForgeError(f"{self.forge} did not answer with JSON", self.remedy) from None

    def get(self, path: str, *, absent: tuple[int, ...] = ()) -> Any:
        """Return None for those statuses."""
        try:
            return self.call("GET", path)
        except ForgeError as error:
            if error.status not in absent:
                raise
            return None

    def items(self, path: str, **query: object) -> Iterator[dict[str, Any]]:
        """Read on until a page has nothing new. Gitea may shorten a page, or ignore its number."""
        seen = set[int]()
        for page in count(1):
            paging = {"per_page": 100, "limit": 100, "page": page}
            listed = self.get(f"{path}?{urlencode(query | paging)}")
            if not (new := [item for item in listed if item["id"] not in seen]):
                return
            seen.update(item["id"] for item in new)
            yield from new
