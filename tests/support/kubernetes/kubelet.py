"""A stand-in kubelet: one node, which runs each pod's command as a process on this machine.

It knows pods of one container that is never restarted. It enforces no limit or security context.
"""

import base64
import datetime
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil

from tests.support.kubernetes.container_logs import LogServer
from tests.support.kubernetes.control_plane import LOOPBACK

NODE = "stand-in"
IMAGE = "registry.invalid/soupctl-worker:test"
LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": NODE, "pool": "test"}
ALLOCATABLE = {
    "cpu": "64",
    "memory": "256Gi",
    "ephemeral-storage": "1Ti",
    "nvidia.com/gpu": "4",
    "pods": "110",
}
PATCH = {"Content-Type": "application/strategic-merge-patch+json"}


class Kubelet:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.images = {IMAGE: {}}
        """What can be pulled, with what each image adds to the environment."""
        self.started = []
        """Every `Pod` that got a process, in order."""
        self._pods = {}
        self._stopped = False
        self._lock = threading.Lock()

    def start(self):
        self._logs = LogServer(self.cluster, self.find)
        status = {
            "capacity": ALLOCATABLE,
            "allocatable": ALLOCATABLE,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}},
        }
        node = {"metadata": {"name": NODE, "labels": LABELS}, "status": status}
        self.cluster.create("/api/v1/nodes", node)
        untainted = {"spec": {"taints": None}}  # Admission marks every new node as not ready.
        path = f"/api/v1/nodes/{NODE}"
        self.cluster.api.patch(path, json=untainted, headers=PATCH).raise_for_status()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self):
        with self._lock:
            self._stopped = True
        for pod in self._pods.values():
            pod.abandon()
        for pod in self._pods.values():
            pod.join()
        self._logs.shutdown()
        self._logs.server_close()

    def running(self, namespace):
        """The live processes, by the names of their pods."""
        pods = (pod for pod in self.started if pod.namespace == namespace)
        return {pod.name: pod.process for pod in pods if pod.process.poll() is None}

    def evict(self, namespace, pod):
        """As a drain does."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.cluster.create(f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction", eviction)

    def evict_for_shortage(self, namespace, pod, message):
        """As a kubelet does when its node runs short."""
        condition = {"type": "DisruptionTarget", "status": "True", "message": message}
        status = {"reason": "Evicted", "message": message, "conditions": [condition]}
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}/status"
        self.cluster.api.patch(path, json={"status": status}, headers=PATCH).raise_for_status()
        self.find(namespace, pod).kill()

    def oom_kill(self, namespace, pod):
        self.find(namespace, pod).kill("OOMKilled")

    def find(self, namespace, name):
        pods = reversed(list(self._pods.values()))
        return next((pod for pod in pods if (pod.namespace, pod.name) == (namespace, name)), None)

    def _watch(self):
        query = {"watch": "true", "fieldSelector": f"spec.nodeName={NODE}"}
        while not self._stopped:
            with (
                suppress(httpx2.TransportError),
                self.cluster.api.stream("GET", "/api/v1/pods", params=query, timeout=None) as watch,
            ):
                for line in watch.raise_for_status().iter_lines():
                    self._notice(json.loads(line))

    def _notice(self, event):
        with self._lock:
            if self._stopped or event["type"] == "ERROR":
                return
            metadata = event["object"]["metadata"]
            known = self._pods.get(metadata["uid"])
            pod = self._pods[metadata["uid"]] = known or Pod(self, event["object"])
            if event["type"] == "DELETED":
                pod.abandon()
            elif "deletionTimestamp" in metadata:
                pod.terminate(metadata["deletionGracePeriodSeconds"])
            if not known:
                pod.start()


class _CannotStartError(Exception):
    """With the reason and the message of a waiting container."""


class Pod:
    """Has its `namespace`, `name`, `manifest`, `command`, `environment`, `process` and `log`."""

    def __init__(self, kubelet, manifest):
        self.manifest = manifest
        self.namespace, self.name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        [self.container] = manifest["spec"]["containers"]
        self.folder = kubelet.folder / manifest["metadata"]["uid"]
        self.command = self.environment = self.process = self.waiting = None
        self.lines = []
        """The output so far, as pairs of a time and bytes."""
        self.output_ended = False
        self.more_output = threading.Condition()
        self._kubelet, self._api = kubelet, kubelet.cluster.api
        self._path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self._accepted_at = _now()
        self._deleted = threading.Event()
        self._kill_at = float("inf")
        self._reason = None
        self._family = set()
        self._thread = threading.Thread(target=self._live, daemon=True)
        self.start, self.join = self._thread.start, self._thread.join

    @property
    def log(self):
        return b"".join(line for _, line in self.lines).decode(errors="replace")

    def terminate(self, grace):
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        self._deleted.set()

    def abandon(self):
        self.terminate(0)

    def kill(self, reason=None):
        """Everything in the container, also what has left its process group."""
        self._reason = self._reason or reason
        self._meet_family()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for member in list(self._family):
            with suppress(psutil.NoSuchProcess):
                member.kill()

    def _live(self):
        ending = self._run() if self._prepare() else _NEVER_STARTED
        ending = ending | {"finishedAt": _now()}
        self._report("Failed" if ending["exitCode"] else "Succeeded", {"terminated": ending})
        self._deleted.wait()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
        self._api.request("DELETE", self._path, json=options)

    def _prepare(self):
        """Tries until the container can start, or the pod is deleted."""
        while not self._deleted.is_set():
            try:
                self.environment = self._from_image() | self._from_spec()
                return True
            except _CannotStartError as error:
                waiting = dict(zip(("reason", "message"), error.args, strict=True))
            if waiting != self.waiting:
                self.waiting = waiting
                self._report("Pending", {"waiting": waiting})
            self._deleted.wait(0.5)
        return False

    def _run(self):
        words = [*self.container.get("command", ["soupctl"]), *self.container.get("args", [])]
        self.command = [_expand(word, self.environment) for word in words]
        try:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self._own("cwd"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return {"exitCode": 128, "reason": "StartError", "message": str(error)}
        self._kubelet.started.append(self)
        reader = threading.Thread(target=self._read_output, daemon=True)
        reader.start()
        started = {"startedAt": _now()}
        try:
            self._report("Running", {"running": started})
            self._supervise()
        finally:
            self.kill()
        status = self.process.wait()
        reader.join(10)
        code = status if status >= 0 else 128 - status
        ending = {"exitCode": code, "reason": self._reason or ("Error" if code else "Completed")}
        if code and self.container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            ending["message"] = "".join(self.log.splitlines(keepends=True)[-80:])[-2048:]
        return started | ending

    def _supervise(self):
        asked = False
        while self.process.poll() is None and time.monotonic() < self._kill_at:
            if self._deleted.is_set() and not asked:
                self._meet_family()
                self.process.terminate()
                asked = True
            time.sleep(0.05)

    def _meet_family(self):
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self._family.update(psutil.Process(self.process.pid).children(recursive=True))

    def _read_output(self):
        with self.process.stdout as output:
            for line in output:
                with self.more_output:
                    self.lines.append((_now(precise=True), line))
                    self.more_output.notify_all()
        with self.more_output:
            self.output_ended = True
            self.more_output.notify_all()

    def _from_image(self):
        image = self.container["image"]
        if image not in self._kubelet.images:
            raise _CannotStartError("ImagePullBackOff", f'Back-off pulling image "{image}"')
        return {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            **{name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ},
            "HOME": str(self._own("home")),
            "TMPDIR": str(self._own("tmp")),
            "OMP_NUM_THREADS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **self._kubelet.images[image],
        }

    def _from_spec(self):
        given = {}
        for source in self.container.get("envFrom", []):
            secret = self._secret(source["secretRef"])
            given |= {source.get("prefix", "") + key: value for key, value in secret.items()}
        for variable in self.container.get("env", []):
            if "valueFrom" in variable:
                part, key = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
                given[variable["name"]] = self.manifest[part][key]
            else:
                given[variable["name"]] = _expand(variable.get("value", ""), given)
        return {name: self._mapped(value) for name, value in given.items()}

    def _secret(self, reference):
        name = reference["name"]
        response = self._api.get(f"/api/v1/namespaces/{self.namespace}/secrets/{name}")
        if response.status_code == 404:
            if reference.get("optional"):
                return {}
            raise _CannotStartError("CreateContainerConfigError", f'secret "{name}" not found')
        data = response.raise_for_status().json().get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _mapped(self, value):
        """Nothing is mounted, so a path in an `emptyDir` becomes one in a folder of this pod."""
        empty = {v["name"] for v in self.manifest["spec"].get("volumes", []) if "emptyDir" in v}
        mounts = [m for m in self.container.get("volumeMounts", []) if m["name"] in empty]
        for mount in sorted(mounts, key=lambda mount: -len(mount["mountPath"])):
            if Path(value).is_relative_to(mount["mountPath"]):
                inside = Path(value).relative_to(mount["mountPath"])
                return str(self._own(f"volumes/{mount['name']}") / inside)
        return value

    def _own(self, name):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name

    @property
    def _uid(self):
        return self.manifest["metadata"]["uid"]

    def _report(self, phase, state):
        image, ready = self.container["image"], phase == "Running"
        container = {
            "name": self.container["name"],
            "image": image,
            "imageID": image_id(image) if self.process else "",
            "state": state,
            "ready": ready,
            "started": ready,
            "restartCount": 0,
        }
        conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
        status = {
            "phase": phase,
            "startTime": self._accepted_at,
            "conditions": [{"type": k, "status": str(v)} for k, v in conditions.items()],
            "containerStatuses": [container],
        }
        patch = {"metadata": {"uid": self._uid}, "status": status}
        response = self._api.patch(f"{self._path}/status", json=patch, headers=PATCH)
        assert response.is_success or response.status_code == 404, response.text


_NEVER_STARTED = {"exitCode": 137, "reason": "ContainerStatusUnknown"}


def image_id(image):
    """What a pod's status says that it ran."""
    if "@" in image:
        return image
    return f"{re.sub(r':[^:/]+$', '', image)}@sha256:{hashlib.sha256(image.encode()).hexdigest()}"


def _expand(text, variables):
    """Kubernetes replaces `$(NAME)` where it knows the name, and `$$` with `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[1] is None else variables.get(found[1], found[0]),
        text,
    )


def _now(precise=False):
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    whole = f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%dT%H:%M:%S}"
    return f"{whole}.{nanoseconds:09}Z" if precise else f"{whole}Z"
