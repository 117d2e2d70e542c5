"""What soupctl adds around a trainer of the user's: `python -m tests.benchmarks.commands`.

The command is a stand-in that ends at once. It is timed alone, and under `apply` with its model and
dataset already on record.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support import tiny
from tests.support.harness import Workspace, program

ROUNDS = 7


def seconds(*command, folder):
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main(top):
    os.environ["XDG_CONFIG_HOME"] = str(top / "config")
    tiny.write_tiny_model(top / "tiny")
    workspace = Workspace(top / "workspace")
    workspace.declare_router(top / "tiny")
    workspace.write_tickets(tiny.routing_rows(6000))
    shutil.copy(Path(tiny.__file__).with_name("trainer.py"), workspace / "train.py")
    command = ["python", "train.py", "{base}", "{data}", "{out}"]
    train = {"dataset": "tickets", "command": command, "files": ["train.py"]}
    workspace.declare("adapter/own", {"model": "tiny", "train": train})
    workspace.apply("--target", "adapter/own")
    workspace.ok("export", "dataset/tickets", "--out", top / "data/train.jsonl")
    workspace.commit()
    bare = sys.executable, "train.py", top / "tiny", top / "data", top / "data"
    again = "--auto-approve", "--target", "adapter/own", "--replace", "adapter/own"
    pairs = [
        [
            seconds(*each, folder=workspace.root)
            for each in (bare, (program("soupctl"), "apply", *again))
        ]
        for _ in range(ROUNDS)
    ]
    alone, within = map(median, zip(*pairs, strict=True))
    print(f"alone {alone:.2f} s, under apply {within:.2f} s: {within - alone:.2f} s more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
