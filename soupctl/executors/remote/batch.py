"""What schedulers share that are driven by a command line: one listing of all jobs, polled."""

import os
import subprocess
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from math import inf
from typing import ClassVar, Generic, TypeVar

from tenacity import RetryCallState, stop_after_delay

from soupctl.executors.executor import Job
from soupctl.executors.remote.orders import relay
from soupctl.executors.remote.scheduler import Scheduler, StuckError, Submission, name_of
from soupctl_crds.commands import SIGNING_VARIABLES
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.fields import Schema
from soupctl_crds.identity import digest_json, hex_of
from soupctl_reconcilers.clients.retry import retry
from soupctl_reconcilers.events import Cancelled, Progress

SettingsT = TypeVar("SettingsT", bound=Schema)

_OUTAGE_SECONDS = 300
_SECONDS_TO_STOP = 600
_SECONDS_TO_ANSWER = 900
"""A first `sky jobs launch` starts the controller's machine."""
_WITHHELD = (*SIGNING_VARIABLES, "GITHUB_TOKEN", "GH_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN")


class Phase(Enum):
    WAITING = auto()
    HOPELESS = auto()
    """It waits for what will never come."""
    RUNNING = auto()
    STOPPING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Status:
    id: str
    name: str
    phase: Phase
    state: str
    """This and the reason are in the scheduler's own words."""
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


class RefusedError(SoupError):
    """One of the scheduler's commands failed."""


class BatchScheduler(Scheduler, Generic[SettingsT]):
    title: ClassVar[str]
    longest_pause: ClassVar[float]
    """The seconds between two listings, once nothing has happened for a while."""

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings
        self._listing, self._listed_at, self._one_at_a_time = list[Status](), -inf, threading.Lock()

    @abstractmethod
    def listing(self) -> list[Status]:
        """Return this user's jobs, the oldest first."""

    @abstractmethod
    def launch(self, job: Job, order: str) -> None: ...

    @abstractmethod
    def stop(self, status: Status) -> None: ...

    @abstractmethod
    def log(self, job: Job, status: Status) -> list[str]:
        """Return all the whole lines of its log."""

    @abstractmethod
    def failure(self, job: Job, status: Status) -> SoupError:
        """Say why it failed, and what to do."""

    def name(self, job: Job) -> str:
        """Its end stands for the settings, so that a job with others is known to be stale."""
        settings = digest_json([self.settings.model_dump(exclude_defaults=True), job.processes])
        return f"{name_of(job)}-{hex_of(settings)[:6]}"

    def label(self, job: Job) -> str:
        return f"{self.title} job {self.name(job)}"

    def submit(self, job: Job, order: str) -> bool:
        if is_free := not self._live(job):
            self.launch(job, order)
        return is_free

    def find(self, job: Job) -> Submission:
        if not (live := self._live(job)):
            return Submission.NONE
        is_alike = live[-1].name == self.name(job) and live[-1].phase is not Phase.STOPPING
        return Submission.RUNNING if is_alike else Submission.STALE

    def wait(self, job: Job) -> SoupError | None:
        progress, label = job.context.progress, self.label(job)
        pause, since, said, shown = 0.1, time.monotonic(), "", list[str]()
        while found := [s for s in self._of(job, since) if s.name == self.name(job)]:
            status, since = found[-1], time.monotonic()
            if status.phase is Phase.HOPELESS:
                raise StuckError(f"{label} cannot start: {status}", self.remedy)
            if status.phase is not Phase.WAITING:
                shown = _relayed(self.log(job, status) or shown, shown, progress)
            elif status.reason and said != (said := str(status)):
                progress.note(f"waiting: {label} is {status}")
            if status.has_ended:
                return self.failure(job, status) if status.phase is Phase.FAILED else None
            _sleep(pause := min(1.2 * pause, self.longest_pause), progress)
        return SoupError(f"{label} is no longer listed", "apply again to resume")

    def cancel(self, job: Job) -> None:
        with suppress(RefusedError):
            for status in self._listed(time.monotonic()):
                if status.name.startswith(name_of(job)) and not status.has_ended:
                    self.stop(status)

    def remove(self, job: Job) -> None:
        self.cancel(job)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while live := self._live(job):
            if time.monotonic() > deadline:
                message = f"the earlier {self.title} job {live[-1].id} is still {live[-1]}"
                raise SoupError(message, "apply again once it has stopped")
            _sleep(self.longest_pause / 5, job.context.progress)

    @property
    def remedy(self) -> str:
        return f"correct `executor.{self.key}` in the Workspace"

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}

    def call(self, command: Sequence[str], given: str = "", ok: Sequence[int] = (0,)) -> str:
        """Return what it prints. In a session of its own, Ctrl-C does not cut it short."""
        try:
            done = subprocess.run(
                command,
                input=given,
                capture_output=True,
                text=True,
                errors="replace",
                env=self.environment(),
                timeout=_SECONDS_TO_ANSWER,
                start_new_session=True,
            )
        except FileNotFoundError:
            remedy = f"run `apply` where {self.title}'s commands are on PATH"
            raise SoupError(f"there is no program `{command[0]}`", remedy) from None
        except subprocess.TimeoutExpired:
            raise RefusedError(f"`{command[0]}` gave no answer", "apply again") from None
        if done.returncode not in ok:
            said = " ".join((done.stderr.strip() or done.stdout).splitlines()[-4:])
            raise RefusedError(f"`{command[0]}` failed: {said[-600:]}", self.remedy)
        return done.stdout

    def _live(self, job: Job) -> list[Status]:
        return [status for status in self._of(job, time.monotonic()) if not status.has_ended]

    def _of(self, job: Job, since: float) -> list[Status]:
        """Return the jobs of this work, with any settings. It sits out a scheduler that is away."""
        listing = _patiently(lambda: self._listed(since), job.context.progress)
        return [status for status in listing if status.name.startswith(name_of(job))]

    def _listed(self, since: float) -> list[Status]:
        """One listing serves all who wait, if it began after they last looked."""
        with self._one_at_a_time:
            if self._listed_at < since:
                began = time.monotonic()
                self._listing, self._listed_at = self.listing(), began
            return self._listing


def _patiently(call: Callable[[], list[Status]], progress: Progress) -> list[Status]:
    def say_why(tried: RetryCallState) -> None:
        if tried.attempt_number == 1 and tried.outcome:
            progress.note(f"{tried.outcome.exception()}; trying again")

    stop, sleep = stop_after_delay(_OUTAGE_SECONDS), partial(_sleep, progress=progress)
    return retry(call, RefusedError, stop=stop, sleep=sleep, after=say_why)


def _relayed(lines: list[str], shown: list[str], progress: Progress) -> list[str]:
    """Relay the lines that are new. On another machine, a log may begin afresh."""
    for line in lines[len(shown) :] if lines[: len(shown)] == shown else lines:
        relay(line, progress)
    return lines


def _sleep(seconds: float, progress: Progress) -> None:
    until = time.monotonic() + seconds
    while not progress.stop_requested():
        if (left := until - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.1))
    raise Cancelled
