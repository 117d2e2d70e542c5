"""The one HTTP client. A URL or a key may be a secret, so no message repeats one."""

import ipaddress
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Timer
from typing import Any

import httpx2

from soupctl_reconcilers import __version__
from soupctl_reconcilers.clients.retry import is_throttled, is_transient, retry

_LONGEST_REASON = 300
_LARGEST_REPLY = 32 << 20
_tls = cache(httpx2.create_ssl_context)


class PostError(Exception):
    """Its message ends a sentence that begins with who was posted to."""

    def __init__(self, message: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(f"{message}: {reason}" if reason else message)
        self.status, self.reason = status, reason


def client_for(url: httpx2.URL | str, timeout: float, **options: Any) -> httpx2.Client:
    """It takes the environment's proxy, except to this machine."""
    return httpx2.Client(
        headers={"User-Agent": f"soupctl/{__version__}"},
        verify=_tls(),
        timeout=httpx2.Timeout(timeout, connect=15),
        trust_env=not is_loopback(url),
        **options,
    )


def send(
    request: Callable[[], httpx2.Response], retries: int = 3, *, is_repeatable: bool = True
) -> httpx2.Response:
    """Repeat a request while it fails in a way that may pass, and return the last response.

    One that is not repeatable is sent again only if it cannot have had any effect.
    """
    may_pass = is_transient if is_repeatable else is_throttled
    lost = httpx2.TransportError if is_repeatable else httpx2.ConnectError

    def attempt() -> httpx2.Response:
        if may_pass(response := request()):
            response.read()
            response.raise_for_status()
        return response

    try:
        return retry(attempt, lost, httpx2.HTTPStatusError, retries=retries)
    except httpx2.HTTPStatusError as error:
        return error.response


def post_json(
    url: str,
    body: object,
    *,
    retries: int,
    timeout: float,
    key: str | None = None,
    method: str = "POST",
    is_repeatable: bool = True,
) -> bytes:
    """Redirects are not followed: they would take the body and the key where nobody named."""
    headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {})

    def request() -> httpx2.Response:
        with (
            client_for(url, timeout) as client,
            _closed_after(timeout, client),
            client.stream(method, url, json=body, headers=headers) as streamed,
        ):
            content = bytearray()
            for chunk in streamed.iter_raw():  # Nothing is inflated, so this is the whole size.
                content += chunk
                if len(content) > _LARGEST_REPLY:
                    raise PostError(f"answered with over the limit of {_LARGEST_REPLY >> 20} MiB")
        kept = [pair for pair in streamed.headers.items() if pair[0] != "content-encoding"]
        status, asked = streamed.status_code, streamed.request
        return httpx2.Response(status, headers=kept, content=bytes(content), request=asked)

    try:
        reply = send(request, retries, is_repeatable=is_repeatable)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise PostError(f"could not be reached ({type(error).__name__})") from None
    if not reply.is_success:
        status, where = reply.status_code, reply.url
        secrets = (key, where.query.decode(), *(p for p in where.path.split("/") if len(p) > 15))
        reason = reason_in(reply, *secrets, where.path.rstrip("/"))
        raise PostError(f"answered with status {status}", status, reason)
    return reply.content


@contextmanager
def _closed_after(seconds: float, client: httpx2.Client) -> Iterator[None]:
    """The client's own timeout is for each read, and never ends a reply that trickles."""
    timer = Timer(seconds, client.close)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def reason_in(refusal: httpx2.Response, *secrets: str | None) -> str:
    """The server's own words on one line, without these secrets. Empty for a web page."""
    text = next(refusal.iter_text(1 << 16), "")
    try:
        text = " ".join(_messages(json.loads(text)))
    except (ValueError, RecursionError):
        text = "" if text.lstrip().startswith("<") else text
    for secret in filter(None, secrets):
        text = text.replace(secret, "[hidden]")
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_REASON]


def _messages(body: Any) -> list[str]:
    """OpenAI has `error.message`, a registry `errors[].message`, and others a key of their own."""
    if isinstance(body, dict):
        body = [body.get(key) for key in ("message", "error", "errors", "detail", "error_message")]
    if isinstance(body, list):
        return [message for part in body for message in _messages(part)]
    return [body] if isinstance(body, str) else []


def is_loopback(url: httpx2.URL | str) -> bool:
    host = httpx2.URL(url).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
