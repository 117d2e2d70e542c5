"""The few calls that soupctl makes to one namespace. `deploy/rbac.yaml` allows just these."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, cast

import httpx2
from lightkube import ApiError
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Event, Pod
from lightkube.types import CascadeType

from soupctl.executors.remote.kubernetes.kubeconfig import connect
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.clients.retry import TRANSIENT

_REMEDIES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "log in to the cluster again",
    HTTPStatus.FORBIDDEN: "grant the Role in soupctl's deploy/rbac.yaml",
    HTTPStatus.NOT_FOUND: "create the namespace, or correct `executor.kubernetes.namespace`",
}


class ClusterError(SoupError):
    """The API server refused a call."""


class UnreachableError(ClusterError):
    """The API server gave no answer, for now."""


class Cluster:
    def __init__(self, namespace: str) -> None:
        self.namespace, self._api = namespace, connect(namespace)
        self.server = self._api.config.cluster.server

    def create(self, manifest: dict[str, Any], *, dry_run: bool = False) -> bool:
        """False if there is a Job of that name already."""
        with self._call("create a Job", unless=HTTPStatus.CONFLICT):
            self._api.create(cast(Job, Job.from_dict(manifest)), dry_run=dry_run)
            return True
        return False

    def job(self, name: str) -> Job | None:
        with self._call("read a Job", unless=HTTPStatus.NOT_FOUND):
            return self._api.get(Job, name)
        return None

    def delete(self, name: str) -> None:
        """The Job stays until its pod has had time to save a checkpoint."""
        with self._call("delete a Job", unless=HTTPStatus.NOT_FOUND):
            self._api.delete(Job, name, cascade=CascadeType.FOREGROUND)

    def pods(self, job: str) -> list[Pod]:
        """Of the Job with this uid."""
        with self._call("list pods"):
            return list(self._api.list(Pod, labels={"batch.kubernetes.io/controller-uid": job}))

    def warning(self, job: str) -> str | None:
        """The latest about the Job with this uid."""
        with self._call("list events"):
            found = list(
                self._api.list(Event, fields={"involvedObject.uid": job, "type": "Warning"})
            )
        return found[-1].message if found else None

    def log(self, pod: str) -> Iterator[str]:
        """Its lines, each after a timestamp, from the first until the container ends."""
        with self._call("read a pod's log"):
            yield from self._api.log(pod, follow=True, timestamps=True, newlines=False)

    @contextmanager
    def _call(self, doing: str, unless: HTTPStatus | None = None) -> Iterator[None]:
        failure = f"cannot {doing} in namespace {self.namespace} at {self.server}"
        retry = "check the network and the cluster, then apply again: it attaches to running Jobs"
        try:
            yield
        except ApiError as error:
            status, reason = error.response.status_code, error.status.message
            if status in TRANSIENT:
                raise UnreachableError(f"{failure}: {reason}", retry) from None
            if status != unless:
                remedy = _REMEDIES.get(status, "correct `executor.kubernetes` in the Workspace")
                raise ClusterError(f"{failure}: {reason}", remedy) from None
        except httpx2.HTTPError as error:
            raise UnreachableError(
                f"{failure}: {str(error) or type(error).__name__}", retry
            ) from None
