"""The probe on a real model: false alarms, misses, its time, and what a switch drops.

It trains the quickstart twice, the second time for two steps more, and takes about half an hour.
"""

import shutil
import subprocess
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
from tests.e2e import demo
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


def measure(root, router, quantization, probes):
    base = root / f"{quantization}.gguf"
    if not base.exists():
        quantize = ["llama-quantize", root / "base.gguf", base, quantization]
        subprocess.run(quantize, check=True, capture_output=True)
    demo.declare_serving(root, router, "1.0.0", base.name)
    demo.soupctl(root, "apply", "--auto-approve", quiet=True)
    loaded = Loaded.read(root)
    spec = loaded.manifests.spec(Address("server/prod"), ServerSpec)
    deployment = Deployment(spec, "router", loaded.context(Purpose.DRIFT))
    first, second = (Versions(loaded.store).stored("router", v) for v in ("1.0.0", "1.1.0"))
    [replica], began = deployment.replicas, time.monotonic()
    alarms = sum(bool(deployment.fault(replica, "router", first)) for _ in range(probes // 2))
    seconds = (time.monotonic() - began) / (probes // 2)
    with steady_load(router):
        alarms += sum(bool(deployment.fault(replica, "router", first)) for _ in range(probes // 2))

    demo.declare_serving(root, router, "1.1.0", base.name)
    with steady_load(router) as statuses:
        demo.soupctl(root, "apply", "--auto-approve", quiet=True)
    record = probe.Fingerprint.model_validate_json(deployment.directory.record(first).read_bytes())
    apart = probe.distance(record.reading, probe.read(replica, "router", second))
    dropped = sum(status != 200 for status in statuses)
    print(
        f"| {quantization} | {alarms} of {probes} | {record.tolerance:.3f} | {apart:.3f} "
        f"| {seconds:.1f} s | {dropped} of {len(statuses)} |",
        flush=True,
    )


def main(root, probes):
    if not (root / "base.gguf").exists():
        demo.train_two_versions(root)
    print("| Base | False alarms | Limit | Two steps more | One probe | Dropped by a switch |")
    with Router(shutil.which("llama-server"), root / "served/presets.ini") as router:
        for quantization in ("F16", "Q8_0", "Q4_K_M"):
            measure(root, router, quantization, probes)


if __name__ == "__main__":
    main(Path("build/probe").absolute(), int(sys.argv[1]) if sys.argv[1:] else PROBES)
