"""What a pod's status says, and what the user can do about it."""

from dataclasses import dataclass

from lightkube.models import core_v1

from soupctl.executors.remote.kubernetes.manifest import CONTAINER

_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CANNOT_START = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


def setting(name: str) -> str:
    return f"`executor.kubernetes.{name}`"


@dataclass(frozen=True)
class PendingReason:
    """Why a Job is not running yet."""

    what: str
    why: str
    remedy: str
    is_error: bool = False
    """It is no mere wait for a turn."""


def unscheduled(why: str | None, check: str) -> PendingReason:
    remedy = f"check {check}, or raise {setting('startTimeoutSeconds')}"
    return PendingReason("cannot be scheduled", why or "", remedy)


class Pod:
    def __init__(self, pod: core_v1.Pod) -> None:
        self.name = str(pod.metadata and pod.metadata.name)
        self.created = str(pod.metadata and pod.metadata.creationTimestamp)
        self._node = pod.spec and pod.spec.nodeName
        self._status = pod.status or core_v1.PodStatus()
        ours = (c.state for c in self._status.containerStatuses or () if c.name == CONTAINER)
        self.state = next(ours, None) or core_v1.ContainerState()

    @property
    def is_live(self) -> bool:
        return self._status.phase in ("Pending", "Running")

    @property
    def disruption(self) -> str | None:
        return self._condition("DisruptionTarget", "True")

    @property
    def shortage(self) -> str | None:
        """What its node ran short of, if it was evicted for that."""
        return self._status.message if self._status.reason == "Evicted" else None

    @property
    def ran_out_of_memory(self) -> bool:
        return bool(self.state.terminated and self.state.terminated.reason == "OOMKilled")

    @property
    def termination_message(self) -> str | None:
        end = self.state.terminated
        said = end and (end.message or f"its worker ended with status {end.exitCode}")
        return self._status.message or said or None

    def pending_reason(self) -> PendingReason | None:
        if self._status.phase != "Pending":
            return None
        if not self._node:
            why = self._condition("PodScheduled", "False")
            return unscheduled(why, "`resources`, `nodeSelector` and `tolerations`")
        waiting = self.state.waiting
        reason, why = (waiting.reason, waiting.message or waiting.reason) if waiting else ("", "")
        if reason in _CANNOT_PULL:
            remedy = f"check {setting('image')} and {setting('imagePullSecrets')}"
            return PendingReason("cannot pull its image", str(why), remedy, is_error=True)
        if reason in _CANNOT_START:
            remedy = f"check {setting('secrets')}, and that the image has a numeric USER"
            return PendingReason("cannot start", str(why), remedy, is_error=True)
        remedy = f"look at node {self._node}, or raise {setting('startTimeoutSeconds')}"
        return PendingReason("has not started", why or "", remedy)

    def _condition(self, kind: str, status: str) -> str | None:
        conditions = self._status.conditions or ()
        found = (c.message or c.reason for c in conditions if (c.type, c.status) == (kind, status))
        return next(found, None)
