"""The one retry policy: at once, then after 1, 2, 4 and 8 seconds, or when the server says."""

import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

import tenacity

T = TypeVar("T")

_BACKOFF = tenacity.wait_chain(tenacity.wait_none(), tenacity.wait_exponential(0.5, max=8))
_LONGEST_RETRY_AFTER = 120


def retry(call: Callable[[], T], *on: type[Exception], retries: int = 3, **options: Any) -> T:
    """Raises the last error. The options are those of `tenacity.Retrying`."""
    options.setdefault("stop", tenacity.stop_after_attempt(retries + 1))
    when = tenacity.retry_if_exception_type(on)
    return tenacity.Retrying(retry=when, wait=_wait, reraise=True, **options)(call)


def _wait(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    asked = response.headers.get("Retry-After", "") if response is not None else ""
    if date := parsedate_tz(asked):
        return min(max(0, mktime_tz(date) - time.time()), _LONGEST_RETRY_AFTER)
    return min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else _BACKOFF(state)
