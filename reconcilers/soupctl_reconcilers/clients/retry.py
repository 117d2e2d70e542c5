"""The one retry policy: at once, then after 1, 2, 4 and 8 seconds, or when the server says."""

import re
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

import tenacity

T = TypeVar("T")

TRANSIENT = (408, 429, 500, 502, 503, 504, 529)
_BACKOFF = tenacity.wait_chain(tenacity.wait_none(), tenacity.wait_exponential(0.5, max=8))
_LONGEST_RETRY_AFTER = 120
_REMAINING = "X-RateLimit-Remaining"


def is_throttled(response: Any) -> bool:
    """Return whether it was refused for its rate, which GitHub may say with 403."""
    said = response.headers.get("Retry-After") or response.headers.get(_REMAINING) == "0"
    return bool(response.status_code == 429 or (response.status_code == 403 and said))


def is_transient(response: Any) -> bool:
    return response.status_code in TRANSIENT or is_throttled(response)


def retry(call: Callable[[], T], *on: type[Exception], retries: int = 3, **options: Any) -> T:
    """Repeats the call after these errors, unless one carries a response that would not change.

    It raises the last error. The options are those of `tenacity.Retrying`.
    """

    def may_pass(error: BaseException) -> bool:
        response = getattr(error, "response", None)
        return isinstance(error, on) and (response is None or is_transient(response))

    options.setdefault("stop", tenacity.stop_after_attempt(retries + 1))
    when = tenacity.retry_if_exception(may_pass)
    return tenacity.Retrying(retry=when, wait=_wait, reraise=True, **options)(call)


def _wait(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    headers = {} if response is None else response.headers
    reset = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))  # As the Hub says it.
    asked = headers.get("Retry-After") or (reset[1] if reset else "")
    renewed = headers.get("X-RateLimit-Reset", "") if headers.get(_REMAINING) == "0" else ""
    if (date := parsedate_tz(asked)) or (renewed.isdecimal() and not asked):
        until = mktime_tz(date) if date else int(renewed)
        return min(max(0, until - time.time()), _LONGEST_RETRY_AFTER)
    return min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else _BACKOFF(state)
