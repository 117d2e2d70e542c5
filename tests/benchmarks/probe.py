"""The probe on a real model: false alarms, misses, its time, and what a switch drops.

It trains the quickstart twice, the second time for two steps more, and takes about half an hour.
"""

import os
import shutil
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from soupctl.engine.config.workspace import Workspace as Loaded
from soupctl_crds.address import Address
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.contract import Purpose
from soupctl_reconcilers.kinds.server import probe
from soupctl_reconcilers.kinds.server.deployment import Deployment
from soupctl_reconcilers.releases.versions import Versions
from tests.support.harness import Workspace, cli
from tests.support.llama import Router, ask

PROBES = 68


@contextmanager
def steady_load(router):
    """Yields the status of each request so far."""
    statuses, stop = [], threading.Event()

    def client():
        while not stop.is_set():
            statuses.append(ask(router, "router", "Where is my parcel?", tokens=4).status_code)

    thread = threading.Thread(target=client)
    thread.start()
    try:
        yield statuses
    finally:
        stop.set()
        thread.join()


def train_two_versions(workspace):
    def edit(old, new):
        [file] = (path for path in workspace.root.rglob("*.yaml") if old in path.read_text())
        file.write_text(file.read_text().replace(old, new))

    edit("  version: 1.0.0", "  version: 1.0.0\n  format: gguf")
    workspace.apply()
    edit("epochs: 2", "maxSteps: 34")
    edit("version: 1.0.0", "version: 1.1.0")
    workspace.apply()


def serve(workspace, router, version, quantization):
    server = {"channel": "prod", "type": "llamacpp", "urls": router.url, "dir": "served"}
    workspace.declare("channel/prod", {"versions": {"router": version}})
    workspace.declare("server/prod", server | {"quantization": quantization})
    workspace.apply()


def measure(root, router, quantization, probes):
    serve(workspace := Workspace(root), router, "1.0.0", quantization)
    loaded = Loaded.read(root)
    spec = loaded.manifests.spec(Address("server/prod"), ServerSpec)
    deployment = Deployment(spec, "router", loaded.context(Purpose.DRIFT))
    first, second = (Versions(loaded.store).stored("router", v) for v in ("1.0.0", "1.1.0"))
    [replica], began = deployment.replicas, time.monotonic()
    alarms = sum(bool(deployment.fault(replica, "router", first)) for _ in range(probes // 2))
    seconds = (time.monotonic() - began) / (probes // 2)
    with steady_load(router):
        alarms += sum(bool(deployment.fault(replica, "router", first)) for _ in range(probes // 2))

    with steady_load(router) as statuses:
        serve(workspace, router, "1.1.0", quantization)
    record = probe.Fingerprint.model_validate_json(deployment.directory.record(first).read_bytes())
    apart = probe.distance(record.reading, probe.read(replica, "router", second))
    dropped = sum(status != 200 for status in statuses)
    print(
        f"| {quantization} | {alarms} of {probes} | {record.tolerance:.3f} | {apart:.3f} "
        f"| {seconds:.1f} s | {dropped} of {len(statuses)} |",
        flush=True,
    )


def main(root, probes):
    os.environ["XDG_CONFIG_HOME"] = f"{root}-config"
    if not root.exists():
        assert cli("init", root).code == 0
        train_two_versions(Workspace(root))
    print("| Base | False alarms | Limit | Two steps more | One probe | Dropped by a switch |")
    with Router(shutil.which("llama-server"), root / "served/presets.ini") as router:
        for quantization in ("F16", "Q8_0", "Q4_K_M"):
            measure(root, router, quantization, probes)


if __name__ == "__main__":
    main(Path("build/probe").absolute(), int(sys.argv[1]) if sys.argv[1:] else PROBES)
