"""Whether the controller is well, and when it should let another try instead."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING

from soupctl.controller.metrics import NEEDS, Metrics

if TYPE_CHECKING:
    from soupctl.executors.remote.kubernetes.lease import Leadership

_ROUNDS_CUT_OFF, _MOST_ROUNDS = 3, 48

log = logging.getLogger(__name__)


class Health:
    def __init__(self, metrics: Metrics, lease: "Leadership | None", stuck_after: float) -> None:
        self._metrics, self._lease, self._stuck_after = metrics, lease, stuck_after
        self._last_sign = 0.0
        self._cut_off, self._patience = 0, _ROUNDS_CUT_OFF
        self.is_in_a_round = False

    def beat(self, _: object = None) -> None:
        """Note a sign of progress, such as an event."""
        self._last_sign = time.monotonic()

    @contextmanager
    def round(self) -> Iterator[None]:
        """Watch the round from another thread, since its own may be the one that hangs."""
        self.beat()
        watchdog = Thread(target=self._watch, args=(over := Event(),), daemon=True)
        watchdog.start()
        self.is_in_a_round = True
        try:
            yield
        finally:
            self.is_in_a_round = False
            over.set()
            watchdog.join()
            self._metrics.is_stuck = False

    def judge(self, *, is_applied: bool, away: Collection[str]) -> None:
        """Report a round. All controllers may be cut off alike, so each wait is twice the last."""
        self._metrics.healthy.set(is_applied and not away)
        for need in NEEDS:
            self._metrics.unreachable.labels(need).set(need in away)
        self._cut_off = self._cut_off + 1 if away else 0
        if not away:
            self._patience = _ROUNDS_CUT_OFF
        elif self._lease and self._cut_off >= self._patience:
            self._cut_off, self._patience = 0, min(2 * self._patience, _MOST_ROUNDS)
            self._hand_over(f"it cannot reach its {' or its '.join(away)}")

    def _watch(self, over: Event) -> None:
        while not over.wait(min(1, self._stuck_after)):
            if time.monotonic() - self._last_sign <= self._stuck_after:
                continue
            why = f"a round has made no progress for {self._stuck_after:g} s"
            if not self._metrics.is_stuck:
                log.warning("%s", why)
            self._metrics.is_stuck = True
            self._metrics.healthy.set(0)
            self._hand_over(why)

    def _hand_over(self, why: str) -> None:
        if self._lease and self._lease.is_held:
            log.warning("giving up the Lease: %s", why)
            self._lease.tell("HandedOver", why, is_warning=True)
        if self._lease:
            self._lease.resign()
            self._metrics.leader.set(0)
