"""A gate on 600 rows, and again on 5% more: `python -m tests.benchmarks.regate`.

`SOUPCTL_PUBLIC_DATA` must hold Banking77. Each time is that of a whole `apply`.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks.timing import SOUPCTL
from tests.benchmarks.workloads import banking
from tests.support.exam import declare_rows, set_checks
from tests.support.harness import Workspace


def main(workspace):
    def declare(name, conversations):
        declare_rows(workspace, name, [{"messages": turns} for turns in conversations])

    workspace.declare("model/smol", {"source": "hf://HuggingFaceTB/SmolLM2-135M-Instruct"})
    declare("tickets", banking("train.csv")[:480])
    train = {"dataset": "tickets", "maxSteps": 30, "learningRate": 5e-4}
    workspace.declare("adapter/router", {"model": "smol", "gates": ["quality"], "train": train})
    set_checks(workspace, {"name": "says", "metric": "exactMatch", "dataset": "exam", "min": 0})
    seconds = []
    for rows in (600, 630):
        declare("exam", banking("test.csv")[:rows])
        workspace.apply("--target", "adapter/router")
        began = time.perf_counter()
        subprocess.run([SOUPCTL, "apply", "--auto-approve"], cwd=workspace.root, check=True)
        seconds.append(time.perf_counter() - began)
    print(f"{seconds[0]:.0f} s, then {seconds[1]:.0f} s: {seconds[1] / seconds[0]:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Workspace(Path(folder)))
