"""The Job that carries out one order."""

from collections.abc import Mapping
from typing import Any

from lightkube.utils.quantity import parse_quantity

from soupctl.executors.executor import Job
from soupctl.executors.remote.scheduler import name_of, worker_command
from soupctl.executors.remote.worker import STOPPED
from soupctl_crds.identity import digest_json
from soupctl_crds.kubernetes import Kubernetes

CONTAINER = "worker"
SETTINGS = "soupctl.dev/settings"
"""The annotation with the digest of the settings that a Job was made from."""

_OPTIONAL = ("runtime_class_name", "priority_class_name", "scheduler_name", "labels", "annotations")
"""Left out of that digest unless they are set, so that an upgrade stops no Job."""
_SCRATCH = "/scratch"
_SECONDS_TO_CHECKPOINT = 120
_SECONDS_KEPT = 86_400


def digest_of(settings: Kubernetes, job: Job) -> str:
    unset = {name for name in _OPTIONAL if not getattr(settings, name)}
    pod = settings.model_dump(mode="json", exclude={"start_timeout_seconds", *unset})
    return digest_json([pod, job.processes])


def manifest(settings: Kubernetes, job: Job, order: str) -> dict[str, Any]:
    labels = {"app.kubernetes.io/managed-by": "soupctl", "soupctl.dev/kind": job.address.kind}
    labels |= settings.labels
    annotations = settings.annotations | {"soupctl.dev/address": str(job.address)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name_of(job),
            "labels": labels,
            "annotations": annotations | {SETTINGS: digest_of(settings, job)},
        },
        "spec": {
            # A pod that is taken away is replaced. One that fails would only fail again.
            "backoffLimit": 0,
            "podFailurePolicy": {
                "rules": [
                    {
                        "action": "Ignore",
                        "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
                    },
                    {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [STOPPED]}},
                ]
            },
            "ttlSecondsAfterFinished": _SECONDS_KEPT,
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": _pod(settings, job, order),
            },
        },
    }


def _pod(settings: Kubernetes, job: Job, order: str) -> dict[str, Any]:
    """It meets the `restricted` Pod Security Standard, and has no token for the API."""
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": _SECONDS_TO_CHECKPOINT,
        "serviceAccountName": settings.service_account_name,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "runtimeClassName": settings.runtime_class_name,
        "priorityClassName": settings.priority_class_name,
        "schedulerName": settings.scheduler_name,
        "nodeSelector": settings.node_selector,
        "tolerations": [
            t.model_dump(by_alias=True, exclude_none=True) for t in settings.tolerations
        ],
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
        ],
        "containers": [_container(settings, job, order)],
    }


def _container(settings: Kubernetes, job: Job, order: str) -> dict[str, Any]:
    requests, limits = settings.resources.requests, settings.resources.limits
    variables = {"HOME": _SCRATCH, "TMPDIR": _SCRATCH}
    if cores := requests.get("cpu") or limits.get("cpu"):  # Else torch counts the node's.
        variables["OMP_NUM_THREADS"] = str(max(1, int(parse_quantity(cores) or 0)))
    return {
        "name": CONTAINER,
        "image": settings.image,
        "command": worker_command(job, order),
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in settings.secrets],
        "resources": {
            "requests": _times(requests, job.processes),
            "limits": _times(limits, job.processes),
        },
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            {"name": "scratch", "mountPath": _SCRATCH},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
        ],
    }


def _times(quantities: Mapping[str, str], factor: int) -> dict[str, str]:
    return {
        name: quantity if factor == 1 else f"{(parse_quantity(quantity) or 0) * factor:f}"
        for name, quantity in quantities.items()
    }
