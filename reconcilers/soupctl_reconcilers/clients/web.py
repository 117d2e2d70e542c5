"""A file on the web, which is read with no credentials."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import httpx2

from soupctl_reconcilers.clients.errors import UnreachableError
from soupctl_reconcilers.clients.http import client_for
from soupctl_reconcilers.clients.retry import retry

LARGEST_FILE = 50 << 30
_REMEDY = "check that the address gives the file to someone who is not logged in"


def download(url: str, target: Path, known: str | None) -> str | None:
    """Return the file's tag, or "" if it has none. With the `known` tag, it is not sent again.

    Raise `FileNotFoundError` if the server says that there is no such file.
    """

    def attempt() -> str | None:
        with _get(url, {"If-None-Match": known} if known else {}) as response:
            if response.status_code == HTTPStatus.NOT_MODIFIED and known:
                return None
            if response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise FileNotFoundError
            _save(url, response.raise_for_status(), target)
            return str(response.headers.get("ETag", ""))

    try:
        return retry(attempt, httpx2.TransportError, httpx2.HTTPStatusError)
    except httpx2.HTTPStatusError as error:
        reason = f"the server answered with status {error.response.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = str(error) or type(error).__name__
    raise UnreachableError(f"cannot read {url}: {reason}", _REMEDY)


@contextmanager
def _get(url: str, headers: Mapping[str, str]) -> Iterator[httpx2.Response]:
    def require_tls(request: httpx2.Request) -> None:
        if request.url.scheme != "https":
            raise UnreachableError(f"{url} leads to an address without TLS", _REMEDY)

    with (
        client_for(
            url, 60, follow_redirects=True, event_hooks={"request": [require_tls]}
        ) as client,
        client.stream("GET", url, headers=headers) as response,
    ):
        yield response


def _save(url: str, response: httpx2.Response, target: Path) -> None:
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise UnreachableError(f"{url} gives a web page, and not a file of rows", _REMEDY)
    promised = int(response.headers.get("Content-Length", 0))
    with target.open("wb") as file:
        for chunk in response.iter_bytes():
            if max(promised, file.tell() + len(chunk)) > LARGEST_FILE:
                message = f"{url} is over the limit of {LARGEST_FILE >> 30} GiB"
                raise UnreachableError(message, "split it into several files")
            file.write(chunk)
