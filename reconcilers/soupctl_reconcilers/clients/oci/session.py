"""Authenticated requests to one repository of a registry."""

import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.request import parse_http_list, parse_keqv_list

import httpx2

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.clients.http import client_for, is_loopback, reason_in, send
from soupctl_reconcilers.clients.oci.credentials import REFRESH_TOKEN, Login, find_login

_API_HOSTS = {"docker.io": "registry-1.docker.io"}
_LAST_PORT = 65_535
_TO_LOOK_UP, _TO_TRANSFER, _LEFT_ALONE = 15, 120, 60
_silent_until: dict[str, float] = {}
"""By host. Without it, one silent registry would hold up a recall once for each release there."""


class Session:
    def __init__(self, host: str, repository: str) -> None:
        self.host, self.repository = host, repository
        try:
            url = httpx2.URL(f"https://{_API_HOSTS.get(host, host)}/v2/{repository}/")
        except httpx2.InvalidURL:
            url = None
        if url is None or (url.port or 0) > _LAST_PORT:  # A socket would wrap it round.
            raise SoupError(f"`{host}` is not a registry's address", "write HOST:PORT")
        self.url = url.copy_with(scheme="http") if is_loopback(url) else url
        self._authorization: dict[str, str] = {}
        self._challenge: str | None = None
        self._pushes = False

    def permits(self, url: httpx2.URL) -> bool:
        """Plain HTTP never leaves this machine, wherever a registry redirects or delegates."""
        return url.scheme == "https" or (is_loopback(self.url) and is_loopback(url))

    @contextmanager
    def request(
        self,
        method: str,
        path: str | httpx2.URL,
        body: bytes | Path = b"",
        headers: dict[str, str] | None = None,
        tolerate: Container[int] = (),
        *,
        follow: bool = True,
    ) -> Iterator[httpx2.Response]:
        """The response's body is not read yet. Any error status that is not tolerated raises."""
        try:
            url = self.url.join(path)
            response = send(lambda: self._send_authorized(method, url, body, headers or {}, follow))
            with closing(response):
                if not (response.is_success or response.status_code in tolerate):
                    raise self._refused(f"{method} {url.path}", response)
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self.error(str(error) or type(error).__name__) from None

    def error(self, cause: str, remedy: str | None = None) -> SoupError:
        remedy = remedy or "check the network and the registry, then try again"
        return SoupError(f"cannot use oci://{self.host}/{self.repository}: {cause}", remedy)

    def _send_authorized(
        self,
        method: str,
        url: httpx2.URL,
        body: bytes | Path,
        headers: dict[str, str],
        follow: bool,
    ) -> httpx2.Response:
        if method not in ("GET", "HEAD") and not self._pushes:
            self._pushes = True
            if self._challenge:  # Some registries answer a token for pulls with no new challenge.
                self._log_in(self._challenge)
        response = self._send(method, url, body, headers, follow)
        if response.status_code == 401 and self._is_registry(response.url):
            response.close()
            self._log_in(response.headers.get("WWW-Authenticate", ""))
            response = self._send(method, url, body, headers, follow)
        return response

    def _send(
        self,
        method: str,
        url: httpx2.URL,
        body: bytes | Path,
        headers: dict[str, str],
        follow: bool,
    ) -> httpx2.Response:
        headers = headers | (self._authorization if self._is_registry(url) else {})
        is_a_lookup = method in ("GET", "HEAD") and "/blobs/" not in url.path
        if time.monotonic() < _silent_until.get(self.host, 0):
            raise self.error(f"it gave no answer in {_TO_LOOK_UP} s")
        with ExitStack() as stack:
            content = stack.enter_context(body.open("rb")) if isinstance(body, Path) else body
            request = self._client.build_request(
                method,
                url,
                content=content,
                headers=headers,
                timeout=_TO_LOOK_UP if is_a_lookup else self._client.timeout,
            )
            try:
                return self._client.send(request, stream=True, follow_redirects=follow)
            except httpx2.TimeoutException:
                if is_a_lookup:
                    _silent_until[self.host] = time.monotonic() + _LEFT_ALONE
                raise

    def _log_in(self, challenge: str) -> None:
        self._challenge, actions = challenge, "pull,push" if self._pushes else "pull"
        scheme, _, rest = challenge.partition(" ")
        login = find_login(self.host)
        if scheme.lower() != "bearer":
            self._authorization = {"Authorization": login.basic} if login else {}
            return
        try:
            offer = parse_keqv_list(parse_http_list(rest))
            asked = {"scope": f"repository:{self.repository}:{actions}"}
            asked |= {"service": offer["service"]} if "service" in offer else {}
            if login and login.user == REFRESH_TOKEN:
                grant = {"grant_type": "refresh_token", "refresh_token": login.secret}
                reply = self._client.post(
                    offer["realm"], data=asked | grant | {"client_id": "soupctl"}
                )
            else:
                reply = self._client.get(
                    httpx2.URL(offer["realm"]).copy_merge_params(asked),
                    headers={"Authorization": login.basic} if login else {},
                    follow_redirects=True,
                )
            if not reply.is_success:
                raise self._refused("the request for a token", reply, login)
            answer: dict[str, Any] = dict(reply.json())
            token = str(answer.get("token") or answer["access_token"]).strip()
        except (ValueError, LookupError, TypeError):
            raise self.error("its token service gave no token") from None
        self._authorization = {"Authorization": f"Bearer {token}"}

    def _refused(
        self, what: str, response: httpx2.Response, login: Login | None = None
    ) -> SoupError:
        denied = response.status_code in (401, 403)
        remedy = f"check the path, and run `docker login {self.host}`" if denied else None
        sent = response.request.headers.get("Authorization", "").partition(" ")[2]
        reason = reason_in(response, sent, login.secret if login else None)
        status = f"{what} got {response.status_code} {response.reason_phrase}"
        return self.error(f"{status}: {reason}" if reason else status, remedy)

    def _is_registry(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc)

    def _require_permitted(self, request: httpx2.Request) -> None:
        if not self.permits(request.url):
            raise self.error(
                f"it points to {request.url.host} over plain HTTP", "serve it over TLS"
            )

    @cached_property
    def _client(self) -> httpx2.Client:
        return client_for(
            self.url, _TO_TRANSFER, event_hooks={"request": [self._require_permitted]}
        )
