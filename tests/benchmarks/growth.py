"""Peak memory at ten times the size: `python -m tests.benchmarks.growth`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.harness import Workspace
from tests.support.tiny import write_tiny_model


def measured(workspace, *arguments):
    """Its peak in MB, and its seconds. A small process starts it, since a child inherits a peak."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command, began = (
        [sys.executable, "-c", script, sys.executable, "-m", "soupctl", *arguments],
        time.monotonic(),
    )
    peak = int(subprocess.run(command, cwd=workspace.root, check=True, capture_output=True).stdout)
    return f"{peak / 1000:.0f} MB in {time.monotonic() - began:.1f} s"


def main(folder):
    os.environ |= {"SOUPCTL_IN_PROCESS": "1", "XDG_CONFIG_HOME": str(folder / "config")}
    write_tiny_model(folder / "tiny")
    (folder / "workspace").mkdir()
    workspace = Workspace(folder / "workspace")
    workspace.declare_router(folder / "tiny")
    workspace.apply()
    workspace.commit()
    lock, made = json.loads(workspace.lock), 0
    lock["resources"] |= {f"adapter/a{n}": lock["resources"]["adapter/router"] for n in range(50)}
    for commits in (100, 1000):
        for made in range(made + 1, commits + 1):  # noqa: B020
            workspace.write("soupctl.lock", json.dumps(lock) + "\n" * (made % 2))
            workspace.git("commit", "--all", "--message", "Change")
        for command in (("history", "adapter/router"), ("report",), ("trace", "dataset/tickets")):
            print(f"{command[0]}, {commits:,} commits: {measured(workspace, *command)}", flush=True)
    for rows in (20_000, 200_000):
        workspace.write_tickets(
            [(f"ticket {n} " * 20, "billing") for n in range(rows)], "data/test.csv"
        )
        workspace.duplicate("dataset/tickets", "dataset/test", {"source": "data/test.csv"})
        workspace.edit(
            "gate/quality",
            {"checks": [{"name": "fit", "metric": "loss", "max": 9, "dataset": "test"}]},
        )
        print(f"plan, {rows:,} rows at a gate: {measured(workspace, 'plan')}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
