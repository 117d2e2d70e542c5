"""Follows a Job to its end, and says why if it cannot get there."""

import threading
import time
from dataclasses import dataclass, field

from kubernetes.client import V1ContainerState, V1Job, V1Pod

from soupctl.executors.kubernetes.cluster import Cluster, UnreachableError
from soupctl.executors.kubernetes.logs import LogStream
from soupctl.executors.kubernetes.manifest import CONTAINER
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.progress import Progress, Stopped

_SETTINGS = "`executor.kubernetes.{}`".format
_OUTAGE_SECONDS = 300
_LONGEST_PAUSE = 5
_CANNOT_PULL = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CANNOT_START = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


class StuckError(SoupError):
    """The Job has not failed, but it is not going to run."""


@dataclass
class Queue:
    """A pod that waits behind others of the same run is not stuck, however long they take."""

    patience: float
    last_moved: float = field(default_factory=time.monotonic)

    def has_stalled(self, since: float) -> bool:
        return time.monotonic() - max(since, self.last_moved) > self.patience


class Watch:
    def __init__(self, cluster: Cluster, name: str, queue: Queue, progress: Progress) -> None:
        self._cluster, self._name, self._queue, self._progress = cluster, name, queue, progress
        self._began = time.monotonic()
        self._logs: dict[str, LogStream] = {}
        self._news = threading.Event()
        self._said: set[str] = set()
        self._failure: SoupError | None = None

    def wait(self) -> SoupError | None:
        """Returns how the Job failed, if it did."""
        pause, answered, has_ended = 0.1, time.monotonic(), False
        try:
            while True:
                try:
                    if has_ended := self._look():
                        return self._failure
                    answered = time.monotonic()
                except UnreachableError as error:
                    if time.monotonic() - answered > _OUTAGE_SECONDS:
                        raise
                    self._say(f"{error}; trying again")
                pause = 0.1 if self._sleep(pause) else min(1.3 * pause, _LONGEST_PAUSE)
        finally:
            for log in self._logs.values():
                log.close(drain=has_ended)

    def _sleep(self, seconds: float) -> bool:
        """True if it was cut short by the end of a log."""
        until = time.monotonic() + seconds
        while time.monotonic() < until and not self._news.wait(0.1):
            if self._progress.stop_requested():
                raise Stopped
        woken = self._news.is_set()
        self._news.clear()
        return woken

    def _look(self) -> bool:
        """Whether the Job has ended."""
        job = self._cluster.job(self._name)
        if job is None or job.metadata is None or job.metadata.deletion_timestamp:
            self._failure = SoupError(f"Job {self._name} was deleted", "apply again to resume")
            return True
        uid = str(job.metadata.uid)
        pods = self._cluster.pods(uid)
        for pod in pods:
            self._listen_to(pod)
        if ending := ending_of(job):
            self._failure = None if ending == "Complete" else self._cause_of_failure(pods)
            return True
        self._require_headway(uid, pods)
        return False

    def _listen_to(self, pod: V1Pod) -> None:
        name, state = _name(pod), _state(pod)
        if (state.running or state.terminated) and name not in self._logs:
            self._logs[name] = LogStream(self._cluster, name, self._progress, self._news)
        if why := _condition(pod, "DisruptionTarget", "True"):
            self._say(f"pod {name} was pre-empted ({why}); another will resume its work")

    def _require_headway(self, uid: str, pods: list[V1Pod]) -> None:
        live = [pod for pod in pods if pod.status and pod.status.phase in ("Pending", "Running")]
        for waiting in filter(None, (_state(pod).waiting for pod in live)):
            why = waiting.message or waiting.reason
            if waiting.reason in _CANNOT_PULL:
                remedy = f"check {_SETTINGS('image')} and {_SETTINGS('imagePullSecrets')}"
                raise StuckError(f"Job {self._name} cannot pull its image: {why}", remedy)
            if waiting.reason in _CANNOT_START:
                remedy = f"check {_SETTINGS('secrets')}, and that the image has a numeric USER"
                raise StuckError(f"Job {self._name} cannot start: {why}", remedy)
        if any(pod.spec and pod.spec.node_name for pod in live):
            self._queue.last_moved = time.monotonic()
        elif live:
            why = _condition(live[0], "PodScheduled", "False")
            self._wait_for_room(why, "`resources`, `nodeSelector` and `tolerations`")
        else:
            self._wait_for_room(self._cluster.warning(uid), "`serviceAccount`, and the quota")

    def _wait_for_room(self, why: str | None, settings: str) -> None:
        if why:
            self._say(f"waiting to be scheduled: {why}", once="waiting")
        # After a pre-emption, the Job's controller itself waits for up to six minutes.
        if (why or not self._logs) and self._queue.has_stalled(self._began):
            raise StuckError(
                f"Job {self._name} cannot be scheduled: {why or 'it was given no node'}",
                f"check {settings}, or raise {_SETTINGS('schedulingTimeoutSeconds')}",
            )

    def _cause_of_failure(self, pods: list[V1Pod]) -> SoupError:
        ends = [end for pod in pods if (end := _state(pod).terminated)]
        last = max(ends, key=lambda end: str(end.finished_at), default=None)
        if last and last.reason == "OOMKilled":
            return SoupError(
                f"Job {self._name} ran out of memory",
                f"raise {_SETTINGS('resources.limits.memory')} or lower `execution.packTokens`, "
                "then apply again to resume",
            )
        said = [pod.status.message for pod in pods if pod.status and pod.status.message]
        why = last and (last.message or f"its worker ended with status {last.exit_code}")
        return SoupError(
            f"Job {self._name} failed: {next(iter(said), why) or 'its pod is gone'}",
            f"see `kubectl logs --namespace {self._cluster.namespace} job/{self._name}`",
        )

    def _say(self, message: str, once: str | None = None) -> None:
        if (once or message) not in self._said:
            self._said.add(once or message)
            self._progress.note(message)


def ending_of(job: V1Job) -> str | None:
    conditions = (job.status and job.status.conditions) or ()
    ends = (c.type for c in conditions if c.type in ("Complete", "Failed") and c.status == "True")
    return next(ends, None)


def _name(pod: V1Pod) -> str:
    return str(pod.metadata and pod.metadata.name)


def _state(pod: V1Pod) -> V1ContainerState:
    statuses = (pod.status and pod.status.container_statuses) or ()
    ours = (status.state for status in statuses if status.name == CONTAINER)
    return next(ours, None) or V1ContainerState()


def _condition(pod: V1Pod, kind: str, status: str) -> str | None:
    conditions = (pod.status and pod.status.conditions) or ()
    found = (c.message or c.reason for c in conditions if (c.type, c.status) == (kind, status))
    return next(found, None)
