"""Follows a Job to its end, and says why if it cannot get there."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from lightkube.resources.batch_v1 import Job
from tenacity import stop_after_delay

from soupctl.executors.remote.kubernetes.cluster import Cluster, UnreachableError
from soupctl.executors.remote.kubernetes.logs import LogStream
from soupctl.executors.remote.kubernetes.pods import PendingReason, Pod, setting, unscheduled
from soupctl.executors.remote.scheduler import StuckError
from soupctl_crds.diagnostics import SoupError, count
from soupctl_reconcilers.clients.retry import retry
from soupctl_reconcilers.events import Cancelled, Progress

T = TypeVar("T")

_OUTAGE_SECONDS = 300
_FAULT_SECONDS = 60
"""How long the kubelet may keep trying, since a registry can fail once."""
_LONGEST_PAUSE = 5
_MOST_SHORTAGES = 3
_QUEUED = unscheduled("it is suspended, as by a queue", "the queue that its `labels` name")


@dataclass
class Queue:
    """A pod that waits behind others of the same run is not stuck, however long they take."""

    timeout: float
    last_ran: float = field(default_factory=time.monotonic)


class Watch:
    def __init__(self, cluster: Cluster, name: str, queue: Queue, progress: Progress) -> None:
        self._cluster, self._name, self._queue, self._progress = cluster, name, queue, progress
        self._logs: dict[str, LogStream] = {}
        self._log_ended = threading.Event()
        self._said: set[str] = set()
        self._shortages: dict[str, str] = {}
        self._waiting_since = self._healthy_until = time.monotonic()
        self._failure: SoupError | None = None

    def retrying(self, call: Callable[[], T]) -> T:
        """Sits out an API server that is restarting."""
        return retry(
            call,
            UnreachableError,
            stop=stop_after_delay(_OUTAGE_SECONDS),
            sleep=self._sleep,
            after=lambda tried: self._say("outage", f"{tried.outcome.exception()}; trying again"),
        )

    def until_ended(self) -> SoupError | None:
        """Returns how the Job failed, if it did."""
        pause, has_ended = 0.1, False
        self._waiting_since = self._healthy_until = time.monotonic()
        try:
            while not (has_ended := self.retrying(self._look)):
                pause = 0.1 if self._sleep(pause) else min(1.3 * pause, _LONGEST_PAUSE)
            return self._failure
        finally:
            for log in self._logs.values():
                log.close(drain=has_ended)

    def until_gone(self) -> None:
        """For a Job that was deleted, whose pod may be saving a checkpoint."""
        began = time.monotonic()
        while (job := self.retrying(lambda: self._cluster.job(self._name))) and _is_deleted(job):
            if (waited := time.monotonic() - began) > self._queue.timeout + _OUTAGE_SECONDS:
                remedy = "if its node is dead, delete its pod with `kubectl delete pod --force`"
                raise SoupError(f"the earlier Job {self._name} does not stop", remedy)
            if waited > _LONGEST_PAUSE:
                self._say("stopping", f"waiting for the earlier Job {self._name} to stop")
            self._sleep(0.3)

    def _sleep(self, seconds: float) -> bool:
        """True if it was cut short by the end of a log."""
        until = time.monotonic() + seconds
        while time.monotonic() < until and not self._log_ended.wait(0.1):
            if self._progress.stop_requested():
                raise Cancelled
        woken = self._log_ended.is_set()
        self._log_ended.clear()
        return woken

    def _look(self) -> bool:
        """Whether the Job has ended."""
        job = self._cluster.job(self._name)
        if job is None or job.metadata is None or _is_deleted(job):
            self._failure = SoupError(f"Job {self._name} was deleted", "apply again to resume")
            return True
        uid = str(job.metadata.uid)
        pods = sorted(map(Pod, self._cluster.pods(uid)), key=lambda pod: pod.created)
        for pod in pods:
            self._listen_to(pod)
        if ending := ending_of(job):
            self._failure = None if ending == "Complete" else self._cause_of_failure(pods)
            return True
        self._require_room()
        is_queued = job.spec and job.spec.suspend
        self._require_progress(_QUEUED if is_queued else self._pending_reason(uid, pods))
        return False

    def _listen_to(self, pod: Pod) -> None:
        if (pod.state.running or pod.state.terminated) and pod.name not in self._logs:
            self._logs[pod.name] = LogStream(
                self._cluster, pod.name, self._progress, self._log_ended
            )
        if pod.state.terminated:
            self._logs[pod.name].finish()
        if pod.shortage:
            self._shortages[pod.name] = pod.shortage
        if why := pod.disruption:
            self._say(pod.name, f"pod {pod.name} was pre-empted ({why}); another will resume")

    def _pending_reason(self, uid: str, pods: list[Pod]) -> PendingReason | None:
        if live := [pod for pod in pods if pod.is_live]:
            return live[-1].pending_reason()
        why = self._cluster.warning(uid)
        if self._logs and not why:  # After a pre-emption, the controller waits up to six minutes.
            return None
        return unscheduled(why, "`serviceAccountName`, and the namespace's quota")

    def _require_room(self) -> None:
        """Kubernetes would replace for ever a pod that itself fills its node."""
        if len(self._shortages) >= _MOST_SHORTAGES:
            why = list(self._shortages.values())[-1]
            raise StuckError(
                f"Job {self._name} was evicted {count(len(self._shortages), 'time')}: {why}",
                f"ask for more `memory` or `ephemeral-storage` in {setting('resources.requests')}",
            )

    def _require_progress(self, pending: PendingReason | None) -> None:
        now, queue = time.monotonic(), self._queue
        if pending is None:
            queue.last_ran = self._healthy_until = now
            return
        if not pending.is_error:
            self._healthy_until = now
        message = ": ".join(filter(None, (f"Job {self._name} {pending.what}", pending.why)))
        waited = now - max(self._waiting_since, queue.last_ran)
        # However short the timeout, the cluster is given a moment to say why.
        timeout = queue.timeout if pending.why else max(queue.timeout, _FAULT_SECONDS)
        if waited > timeout or now - self._healthy_until > _FAULT_SECONDS:
            raise StuckError(message, pending.remedy)
        if pending.why and now - self._waiting_since > _LONGEST_PAUSE:
            self._say(pending.what, f"waiting: {message}")

    def _cause_of_failure(self, pods: list[Pod]) -> SoupError:
        if pods and pods[-1].ran_out_of_memory:
            return SoupError(
                f"Job {self._name} ran out of memory",
                f"raise {setting('resources.limits.memory')} or lower `execution.packTokens`, "
                "then apply again to resume",
            )
        if not (pods and (why := pods[-1].termination_message)):
            return SoupError(f"Job {self._name} lost its pod", "apply again to resume")
        logs = f"kubectl logs --namespace {self._cluster.namespace} {pods[-1].name}"
        return SoupError(f"Job {self._name} failed: {why}", f"see `{logs}`, then apply again")

    def _say(self, subject: str, message: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._progress.note(message)


def ending_of(job: Job) -> str | None:
    conditions = (job.status and job.status.conditions) or ()
    ends = (c.type for c in conditions if c.type in ("Complete", "Failed") and c.status == "True")
    return next(ends, None)


def _is_deleted(job: Job) -> bool:
    return bool(job.metadata and job.metadata.deletionTimestamp)
