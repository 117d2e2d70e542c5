"""`drift` over 2 GiB in four shards beside plain hashing: `python -m tests.benchmarks.drift`."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.timing import SOUPCTL, peer, race, write_ballast
from tests.support.harness import Workspace


def main(root):
    workspace = Workspace(root)
    workspace.write("model/config.json", "{}")
    for shard in range(4):
        write_ballast(root / f"model/{shard}.safetensors", 1 << 29)
    workspace.declare("model/large", {"source": "model"})
    subprocess.run([SOUPCTL, "apply", "--auto-approve"], cwd=root, check=True, capture_output=True)
    os.sync()

    commands = {"soupctl drift": ([SOUPCTL, "drift"], root)}
    if openssl := peer("openssl"):
        pairs = f"ls model/*.safetensors | xargs -n 2 -P 2 {openssl} dgst -sha256"
        commands["two parallel openssl dgst"] = (["sh", "-c", pairs], root)
    timings = race(commands)
    for name, timing in timings.items():
        ratio = timings["soupctl drift"].seconds / timing.seconds
        print(f"{name:26} {timing.seconds:5.2f} s {timing.megabytes:5.0f} MB {ratio:5.2f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
