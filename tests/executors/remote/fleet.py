"""A workspace whose work runs on the test cluster, with no more rights than soupctl ships."""

import os
import time

from tests.executors.remote.sites import Site
from tests.support.harness import REPOSITORY
from tests.support.kubernetes.kubelet import IMAGE
from tests.support.servers import S3_PASSWORD, S3_USER


def until(condition, process=None):
    """Whatever `condition` gives, once that is something."""
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.05)
    return found


class Fleet(Site):
    key = "kubernetes"
    IMPOSSIBLE = {"nodeSelector": {"pool": "none"}, "startTimeoutSeconds": 1}, "node affinity"

    def __init__(self, root, kubelet, minio):
        super().__init__(root)
        self.kubelet, self.cluster = kubelet, kubelet.cluster
        self.namespace, self.store = self.cluster.new_namespace(), minio.new_bucket()
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        self.cluster.kubectl("label", "namespace", self.namespace, restricted)
        self.kubectl("apply", "--filename", REPOSITORY / "deploy/rbac.yaml")
        self.add_secret(
            "store",
            AWS_ENDPOINT_URL=f"http://{minio.address}",
            AWS_ACCESS_KEY_ID=S3_USER,
            AWS_SECRET_ACCESS_KEY=S3_PASSWORD,
            AWS_REGION="us-east-1",
        )
        self.kubeconfig = self.cluster.kubeconfig_for(self.namespace, "soupctl")
        kubernetes = {
            "namespace": self.namespace,
            "image": IMAGE,
            "serviceAccountName": "soupctl-worker",
            "secrets": "store",
        }
        self.declare(
            "workspace/main", {"store": self.store, "executor": {"kubernetes": kubernetes}}
        )

    def preempt(self, worker):
        [pod] = [pod for pod in self.pods() if pod.process.pid == worker.pid]
        self.kubelet.evict(self.namespace, pod.name)

    def kubectl(self, *arguments):
        return self.cluster.kubectl("--namespace", self.namespace, *arguments).stdout

    def add_secret(self, name, **values):
        path = f"/api/v1/namespaces/{self.namespace}/secrets"
        self.cluster.create(path, {"metadata": {"name": name}, "stringData": values})

    def image_with(self, package, version):
        """An image that has a package which this machine lacks."""
        image, folder = f"registry.invalid/{package}:{version}", self.root.parent / version
        (metadata := folder / f"{package}-{version}.dist-info/METADATA").parent.mkdir(parents=True)
        metadata.write_text(f"Name: {package}\nVersion: {version}\n")
        self.kubelet.images[image] = {"PYTHONPATH": str(folder)}
        return image

    def image_running(self, script):
        """An image in which `soupctl` is this script."""
        self.write("bin/soupctl", script).chmod(0o755)
        self.kubelet.images[self.namespace] = {"PATH": f"{self / 'bin'}{os.pathsep}{os.defpath}"}
        return self.namespace

    def pods(self, address=""):
        """Those that were ever started."""
        ours = (pod for pod in self.kubelet.started if pod.namespace == self.namespace)
        return [pod for pod in ours if address_of(pod).startswith(address)]

    def jobs(self):
        """Those that are not being deleted."""
        found = self.cluster.api.get(f"/apis/batch/v1/namespaces/{self.namespace}/jobs").json()
        return [job for job in found["items"] if "deletionTimestamp" not in job["metadata"]]


def address_of(pod):
    return pod.manifest["metadata"]["annotations"]["soupctl.dev/address"]
