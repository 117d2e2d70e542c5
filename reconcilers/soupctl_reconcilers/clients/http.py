"""Posting JSON, with retries. A URL or a key may be a secret, so no message repeats one."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError

from soupctl_reconcilers import __version__

_PASSING_TROUBLE = (408, 429, 500, 502, 503, 504, 529)


class PostError(Exception):
    """Its message ends a sentence that begins with who was posted to."""


def post_json(
    url: str, body: object, *, retries: int, timeout: float, key: str | None = None
) -> bytes:
    return request_json("POST", url, body, retries=retries, timeout=timeout, key=key)


def request_json(
    method: str, url: str, body: object, *, retries: int, timeout: float, key: str | None
) -> bytes:
    """Redirects are not followed: they would take the body where nobody named."""
    headers = {"User-Agent": f"soupctl/{__version__}"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    patience = urllib3.Retry(
        retries,
        allowed_methods=None,
        status_forcelist=_PASSING_TROUBLE,
        backoff_factor=0.5,
        retry_after_max=120,
        raise_on_status=False,
    )
    try:
        with _pool(url) as pool:
            reply = pool.request(
                method,
                url,
                json=body,
                headers=headers,
                retries=patience,
                timeout=urllib3.Timeout(connect=10, read=timeout),
                redirect=False,
            )
    except (HTTPError, ValueError) as error:
        cause = getattr(error, "reason", None) or error
        raise PostError(f"could not be reached ({type(cause).__name__})") from None
    if not 200 <= reply.status < 300:
        raise PostError(f"answered with status {reply.status}")
    return reply.data


def _pool(url: str) -> urllib3.PoolManager:
    parts = urlsplit(url)
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    proxy = None if is_local or proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager()
