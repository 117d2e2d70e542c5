"""The few calls that soupctl makes to one namespace. `deploy/rbac.yaml` allows just these."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kubernetes import client, config
from kubernetes.client import ApiException, V1Job, V1Pod
from urllib3.exceptions import HTTPError

from soupctl_crds.diagnostics import SoupError

_TIMEOUT = (10.0, 30.0)
_CONNECTIONS = 128
_REMEDIES = {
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
        self.namespace = namespace
        configuration = _configuration()
        self.server = configuration.host
        api = client.ApiClient(configuration)
        self._batch, self._core = client.BatchV1Api(api), client.CoreV1Api(api)

    def create(self, manifest: dict[str, Any], *, dry_run: bool = False) -> bool:
        """False if there is a Job of that name already."""
        with self._call("create a Job", unless=HTTPStatus.CONFLICT):
            self._batch.create_namespaced_job(
                self.namespace,
                V1Job.model_validate(manifest),
                dry_run="All" if dry_run else None,
                _request_timeout=_TIMEOUT,
            )
            return True
        return False

    def job(self, name: str) -> V1Job | None:
        with self._call("read a Job", unless=HTTPStatus.NOT_FOUND):
            found: V1Job = self._batch.read_namespaced_job(
                name, self.namespace, _request_timeout=_TIMEOUT
            )
            return found
        return None

    def delete(self, name: str) -> None:
        """The Job stays until its pod has had time to save a checkpoint."""
        with self._call("delete a Job", unless=HTTPStatus.NOT_FOUND):
            self._batch.delete_namespaced_job(
                name, self.namespace, propagation_policy="Foreground", _request_timeout=_TIMEOUT
            )

    def pods(self, job: str) -> list[V1Pod]:
        """Of the Job with this uid."""
        with self._call("list pods"):
            selector = f"batch.kubernetes.io/controller-uid={job}"
            found = self._core.list_namespaced_pod(
                self.namespace, label_selector=selector, _request_timeout=_TIMEOUT
            )
        return list(found.items)

    def warning(self, job: str) -> str | None:
        """The latest about the Job with this uid."""
        with self._call("list events"):
            selector = f"involvedObject.uid={job},type=Warning"
            found = self._core.list_namespaced_event(
                self.namespace, field_selector=selector, _request_timeout=_TIMEOUT
            )
        return found.items[-1].message if found.items else None

    def log(self, pod: str) -> Iterator[str]:
        """Its lines, each after a timestamp, from the first until the container ends."""
        with self._call("read a pod's log"):
            response: Any = self._core.read_namespaced_pod_log(
                pod,
                self.namespace,
                follow=True,
                timestamps=True,
                _preload_content=False,
                _request_timeout=(10.0, 600.0),
            )
            with response:
                for line in response:
                    yield line.decode(errors="replace").rstrip("\r\n")

    @contextmanager
    def _call(self, doing: str, unless: HTTPStatus | None = None) -> Iterator[None]:
        failure = f"cannot {doing} in namespace {self.namespace} at {self.server}"
        retry = "check the network and the cluster, then apply again: it attaches to running Jobs"
        try:
            yield
        except ApiException as error:
            status = error.status or HTTPStatus.BAD_GATEWAY
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
                raise UnreachableError(f"{failure}: {_reason(error)}", retry) from None
            if status != unless:
                remedy = _REMEDIES.get(status, "correct `executor.kubernetes` in the Workspace")
                raise ClusterError(f"{failure}: {_reason(error)}", remedy) from None
        except HTTPError as error:
            cause = str(getattr(error, "reason", None) or error).rpartition(": ")[2]
            raise UnreachableError(f"{failure}: {cause}", retry) from None


def _configuration() -> client.Configuration:
    """kubectl's current context or, failing that, the account of the pod that this runs in."""
    configuration = client.Configuration()
    files = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    remedy = "set KUBECONFIG, so that `kubectl get jobs` works"
    has_file = any(Path(file).is_file() for file in files.split(os.pathsep))
    if not (has_file or "KUBERNETES_SERVICE_HOST" in os.environ):
        raise ClusterError(f"there is no cluster to run on: {files} is no file", remedy)
    try:
        if has_file:
            config.load_kube_config(files, client_configuration=configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except Exception:  # It raises many types, and may quote the file, which holds credentials.
        raise ClusterError(f"{files} has no usable current context", remedy) from None
    configuration.connection_pool_maxsize, configuration.retries = _CONNECTIONS, 0
    return configuration


def _reason(error: ApiException) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(error.body or "")["message"])
    return str(error.reason).partition("\n")[0]
