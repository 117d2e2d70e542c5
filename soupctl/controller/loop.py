"""Fetch, apply, push the lock, and again.

Work that computes runs in the background and touches no server. All else runs in the loop itself,
so that a deployment and a restoration never meet.
"""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from soupctl.controller.clone import Clone
from soupctl.controller.health import Health
from soupctl.controller.metrics import Metrics
from soupctl.engine.config.scope import Scope
from soupctl.engine.results import Outcome, Report
from soupctl.operations.apply import apply
from soupctl.operations.live import Restorer
from soupctl.operations.plan import plan
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, distinct
from soupctl_reconcilers.contract import Work
from soupctl_reconcilers.events import CancelToken, Started
from soupctl_reconcilers.registry import SERVING

if TYPE_CHECKING:
    from soupctl.executors.remote.kubernetes.lease import Leadership

_LONGEST_PAUSE = 900
_PATIENCE = 15
"""The seconds that a round waits for the servers, before it goes on beside them."""

log = logging.getLogger(__name__)


@dataclass
class BackOff:
    pause: float = 0
    until: float = 0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.until

    def after(self, interval: float, *, failed: bool) -> None:
        self.pause = (
            min(max(2 * self.pause, interval), max(_LONGEST_PAUSE, interval)) if failed else 0
        )
        self.until = time.monotonic() + self.pause


class Controller:
    def __init__(
        self,
        clone: Clone,
        scope: Scope,
        interval: float,
        metrics: Metrics,
        health: Health,
        lease: "Leadership | None",
    ) -> None:
        self._clone, self._scope, self._interval = clone, scope, interval
        self._metrics, self._health, self._lease = metrics, health, lease
        self._restorer, self._is_collecting = Restorer(), False
        self._applied = clone.recall()
        self._fetching, self._applying, self._retrying = BackOff(), BackOff(), BackOff()
        self._background, self._wake = ThreadPoolExecutor(1), Event()
        self._build: Future[Outcome] | None = None
        self._building: set[Address] = set()
        self._cancel, self._is_stopping = CancelToken(), False
        self._failed: dict[Address, Outcome] = {}
        """Work that computes and has failed. It waits for a new commit."""
        self._passing: set[Address] = set()
        """Of that, what no training is to blame for, and so is tried again: a judge was away."""
        self._trainings: set[Address] = set()
        self._unpushed: Outcome | None = None
        self._said: dict[str, str] = {}
        self.exit_code = 0
        if lease:
            lease.when_lost = self._interrupt

    def run(self, *, once: bool) -> None:
        try:
            while not self._is_stopping:
                began = time.monotonic()
                with self._health.round():
                    self.round()
                if once and self._build is None:
                    return
                self._wake.wait(self._interval - (time.monotonic() - began))
                self._wake.clear()
        except KeyboardInterrupt:
            pass
        finally:
            self._finish_build()
            self._background.shutdown()

    def stop(self) -> None:
        """For a signal handler. It breaks off a wait for others, and a training saves its state."""
        was_stopping, self._is_stopping = self._is_stopping, True
        self._interrupt()
        if self._health.is_in_a_round and not self._is_collecting and not was_stopping:
            raise KeyboardInterrupt

    def _interrupt(self) -> None:
        self._cancel.cancel()
        self._wake.set()

    @property
    def _leads(self) -> bool:
        return self._lease is None or self._lease.is_held

    def round(self) -> None:
        if self._cancel.is_cancelled:
            self._finish_build()
        self._metrics.leader.set(leads := self._leads)
        if leads:
            self._lead()
        else:
            self._applied = self._unpushed = None  # The leader may move on from both.
        self._metrics.is_ready = True

    def _lead(self) -> None:
        tip = self._fetch()
        if is_news := bool(tip and self._clone.is_news(tip)):
            self._applying = BackOff()
        if self._build and (is_news or self._build.done()):
            self._finish_build()
        if is_news:
            self._failed = {}
        if self._retrying.is_over:
            self._failed = {a: why for a, why in self._failed.items() if a not in self._passing}
            self._passing = set()
        is_due = tip and self._build is None and self._applying.is_over
        is_well = is_due and tip and self._apply(tip, is_news)
        away = [] if is_well or self._is_stopping else self._restore()
        self._health.judge(is_applied=not self.exit_code, away=away if tip else ["remote", *away])

    def _fetch(self) -> str | None:
        """None while the remote is away. What could not be pushed before goes first."""
        if not self._fetching.is_over:
            return None
        tip = None
        try:
            if self._push():
                tip = self._clone.fetch()
        except (SoupError, OSError) as error:
            self._git_failed(error)
        self._fetching.after(self._interval, failed=tip is None)
        return tip

    def _apply(self, tip: str, is_news: bool) -> bool:
        """Apply all but the work that computes, and start that. Return whether all went well."""
        root, slow, outcome = self._clone.root, set[Address](), Outcome()
        applying = partial(
            apply,
            root,
            approve=lambda _: True,
            listener=self._health.beat,
            cancel=self._cancel,
            is_tip=True,
        )
        try:
            if self._clone.was_rewritten(tip):
                self._metrics.force_pushes.inc()
                said = f"the branch was rewritten, and is now at {tip[:12]}"
                self._tell("ForcePushed", said, is_warning=True)
            self._clone.check_out(tip)
            if is_news or self.exit_code:
                outcome = applying(self._scope, urgent_only=True)
            planned = plan(root, self._without(*SERVING), refresh=True)
            slow = {change.address for change in planned.resource_changes if change.work.computes}
            self._trainings = {c.address for c in planned.resource_changes if c.work is Work.TRAIN}
            rest = applying(self._without(*slow))
            changes = (*outcome.resource_changes, *rest.resource_changes)
            outcome = replace(rest, resource_changes=changes)
        except (SoupError, OSError) as error:
            errors = distinct([*outcome.errors, *SoupError.from_any(error).diagnostics])
            outcome, slow = replace(outcome, errors=errors), set()
            self._failed = {}  # Whatever is away may have failed that work too.
        is_sound = not (outcome.errors or outcome.resource_drift)
        if outcome.resource_changes or is_sound or not self._applied:
            with suppress(SoupError, OSError):
                self._applied = self._clone.remember(self._applied)
        if not (outcome.resource_drift or self._is_stopping):
            self._building = slow - self._failed.keys()
        for earlier in [self._failed[address] for address in slow & self._failed.keys()][:1]:
            outcome = replace(
                outcome,
                errors=(*outcome.errors, *earlier.errors),
                blocked=(*outcome.blocked, *earlier.blocked),
            )
        self._record(outcome)
        if self._building:
            self._start_build(self._without(*SERVING, *(slow - self._building)))
        self._applying.after(self._interval, failed=bool(self.exit_code))
        is_reached = not any(each.address.kind in SERVING for each in outcome.unchecked)
        return is_reached and not (self.exit_code or slow)

    def _start_build(self, scope: Scope) -> None:
        self._metrics.building.set(1)
        self._build = self._background.submit(
            apply,
            self._clone.root,
            scope,
            approve=lambda _: True,
            listener=_narrate,
            is_tip=True,
            cancel=self._cancel,
        )
        self._build.add_done_callback(lambda _: self._wake.set())

    def _finish_build(self) -> None:
        """One that is still running is stopped, and later resumes from its checkpoint."""
        if self._build:
            self._is_collecting = True
            self._collect(self._build)
            self._is_collecting = False
        if self._cancel.is_cancelled and not self._is_stopping:
            self._cancel = CancelToken()

    def _collect(self, build: Future[Outcome]) -> None:
        if not build.done():
            self._cancel.cancel()
        try:
            outcome = build.result()
        except (SoupError, OSError) as error:
            outcome = Outcome(errors=SoupError.from_any(error).diagnostics)
        if self._cancel.is_cancelled:
            outcome = replace(outcome, errors=())
        else:
            undone = self._building - {change.address for change in outcome.resource_changes}
            self._failed |= dict.fromkeys(undone if outcome.exit_code else (), outcome)
            if outcome.errors and not any(e.address in self._trainings for e in outcome.errors):
                self._passing |= undone
            self._retrying.after(self._interval, failed=bool(outcome.errors))
        self._build, self._building = None, set()
        self._metrics.building.set(0)
        self._applying = BackOff()
        self._record(outcome)

    def _record(self, outcome: Outcome) -> None:
        metrics, commit = self._metrics, str(self._clone.commit)
        result = (
            "drift"
            if outcome.resource_drift
            else "error"
            if outcome.errors
            else "blocked"
            if outcome.blocked
            else "ok"
        )
        self.exit_code = outcome.exit_code
        metrics.applies.labels(result).inc()
        metrics.commit.clear()
        metrics.commit.labels(commit).set(1)
        for change in outcome.resource_changes:
            metrics.changes.labels(change.work).inc()
            log.info("%s: %s %s", change.address, change.work, change.summary)
        if result == "ok":
            metrics.last_success.set_to_current_time()
        said = "; ".join(_problems(outcome)) or "applied"
        self._tell(
            "Applied" if result == "ok" else "Failed",
            f"{commit[:12]}: {said}",
            is_warning=result != "ok",
        )
        if outcome.resource_changes:
            self._unpushed = outcome
            self._push()

    def _push(self) -> bool:
        try:
            if (
                self._unpushed
                and self._leads
                and (said := self._clone.push(self._unpushed, self._applied))
            ):
                log.info("%s", said)
        except SoupError as error:
            self._git_failed(error)
            return False
        self._unpushed = None
        return True

    def _restore(self) -> list[str]:
        """Put the servers back. Return what could not be reached."""
        try:
            found = (
                self._restorer.restore(self._applied, self._scope, _PATIENCE)
                if self._applied
                else []
            )
        except (SoupError, OSError) as error:
            self._tell(
                "StoreFailed", f"no server can be checked: {error}", is_warning=True, about="store"
            )
            return ["store"]
        for each in found:
            self._metrics.restores.labels("failed" if each.failure else "ok").inc()
            said = f"{each.address}: {each.found}; {each.failure or 'it was put back'}"
            reason = "NotRestored" if each.failure else "Restored"
            self._tell(reason, said, is_warning=bool(each.failure), about=each.address)
            if not each.failure and self._clone.commit:
                self._unpushed = self._unpushed or Outcome()  # It may have written routes.
        for settled in self._said.keys() - {each.address for each in found if each.failure} - {""}:
            del self._said[settled]
        return ["replica"] if any(each.failure for each in found) else []

    def _git_failed(self, error: Exception) -> None:
        self.exit_code = 1
        self._metrics.git_failures.inc()
        self._tell("GitFailed", str(error), is_warning=True)

    def _without(self, *excluded: str) -> Scope:
        return replace(self._scope, exclude=(*self._scope.exclude, *excluded))

    def _tell(self, reason: str, message: str, *, is_warning: bool, about: str = "") -> None:
        """Log it, and write an Event, unless it is what was last said about the same thing."""
        if self._said.get(about) != message:
            self._said[about] = message
            log.log(logging.WARNING if is_warning else logging.INFO, "%s", message)
            if self._lease:
                self._lease.tell(reason, message, is_warning=is_warning)


def _problems(report: Report) -> list[str]:
    remarks = (*report.resource_drift, *report.blocked)
    errors = (f"{e.address or e.location or 'error'}: {e.message}" for e in report.errors)
    return [*(f"{each.address}: {each.detail}" for each in remarks), *errors]


def _narrate(event: object) -> None:
    if isinstance(event, Started):
        log.info("%s: starting to %s", event.address, event.work)
