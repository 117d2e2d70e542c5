"""A no-op `plan` beside `dvc status` and `tofu plan`: `python -m tests.benchmarks.plan [FOLDER]`.

One adapter is trained. The others get builds made up from it, which are the same work to `plan`.
A FOLDER keeps the workspaces for the next run.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.planner import Planner
from soupctl.engine.state.lockfile import Lock
from soupctl.operations.load import load
from soupctl_crds.identity import digest_json
from soupctl_reconcilers.contract import Purpose, Work
from soupctl_reconcilers.store.builds import BUILDS, read_build
from tests.benchmarks.timing import SOUPCTL, compile_as_pip_would, peer, race, write_ballast
from tests.support.harness import WEIGHTS, Workspace
from tests.support.tiny import routing_rows, write_tiny_model

ADAPTER = """\
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {{name: rows-{n}}}
spec:
  source: data/{n}.csv
  columns: {{prompt: text, completion: queue}}
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {{name: adapter-{n}}}
spec:
  model: tiny
  train:
    dataset: rows-{n}
    lora: {{rank: 2, targetModules: [v_proj]}}
    maxSteps: 1
    precision: fp32
    learningRate: 1e-2
"""


def adapters(root, count, ballast=0):
    """`ballast` bytes are added to the model, and a tenth of that to a dataset."""
    workspace, rows = Workspace(root), routing_rows(count + 20)
    if not (root / "soupctl.lock").exists():
        write_tiny_model(root / "model")
        workspace.declare("model/tiny", {"source": "model"})
        for n in range(count):
            workspace.write_tickets(rows[n : n + 20], f"data/{n}.csv")
            workspace.write(f"manifests/{n}.yaml", ADAPTER.format(n=n))
        if ballast:
            write_ballast(root / "model/ballast.safetensors", ballast)
            workspace.write(
                "data/large.txt", "".join(f"{n:999}\n" for n in range(ballast // 10_000))
            )
            workspace.declare("dataset/large", {"source": "data/large.txt"})
        workspace.apply("--target", "adapter/adapter-0")
        make_up_builds(workspace)
    subprocess.run([SOUPCTL, "apply", "--auto-approve"], cwd=root, check=True, capture_output=True)
    return [SOUPCTL, "plan", "--detailed-exitcode"], root


def folded(root, written_out):
    """The same adapters as one ManifestSet."""
    if not root.exists():
        workspace = Workspace(shutil.copytree(written_out, root))
        files = list(root.glob("manifests/[0-9]*.yaml"))
        template = json.dumps(list(YAML(typ="safe").load_all(ADAPTER.format(n="NUMBER"))))
        spec = {
            "inputs": [{"n": file.stem} for file in files],
            "resources": json.loads(template.replace("NUMBER", "${n}")),
        }
        head = {"apiVersion": "soupctl.dev/v1", "kind": "ManifestSet", "metadata": {"name": "all"}}
        workspace.write("manifests/set.yaml", json.dumps(head | {"spec": spec}))
        for file in files:
            file.unlink()
    return [SOUPCTL, "plan", "--detailed-exitcode"], root


def make_up_builds(workspace):
    opened = load(workspace.root)
    store, lock = opened.store, Lock.read(workspace.root)
    real = read_build(store, lock.entries["adapter/adapter-0"].build.record)
    for step in Planner(opened, lock, Purpose.PLAN, Scope()).plan().pending:
        if step.work is Work.TRAIN:
            files = real.outputs["files"] | {WEIGHTS: store.put(os.urandom(4096))}
            outputs = real.outputs | {"files": files, "digest": digest_json(files)}
            changes = {"identity": step.identity, "inputs": step.inputs, "outputs": outputs}
            store.append(
                BUILDS, step.identity, store.put(real.model_copy(update=changes).encoded())
            )


def dvc_stages(dvc, root, count):
    os.environ["DVC_NO_ANALYTICS"] = "1"
    if not (root / "dvc.lock").exists():
        root.mkdir()
        stages = ["stages:"]
        for n in range(count):
            (root / f"{n}.csv").write_text(f"text,queue\n{n},billing\n")
            stages.append(f"  s{n}: {{cmd: cp {n}.csv {n}.out, deps: [{n}.csv], outs: [{n}.out]}}")
        (root / "dvc.yaml").write_text("\n".join(stages))
        for step in ("init --no-scm", "config core.check_update false", "repro"):
            subprocess.run([dvc, *step.split()], cwd=root, check=True, capture_output=True)
    return [dvc, "status", "--quiet"], root


def tofu_resources(tofu, root, count):
    os.environ["CHECKPOINT_DISABLE"] = "1"
    root.mkdir(exist_ok=True)
    resources = (f'resource "terraform_data" "r{n}" {{ input = {n} }}\n' for n in range(count))
    (root / "main.tf").write_text("".join(resources))
    for step in ("init", "apply -auto-approve"):
        subprocess.run([tofu, *step.split()], cwd=root, check=True, capture_output=True)
    return [tofu, "plan", "-detailed-exitcode"], root


def main(folder):
    compile_as_pip_would()
    commands = {
        "soupctl --help": ([SOUPCTL, "--help"], folder),
        **{f"soupctl plan, {n:,} adapters": adapters(folder / str(n), n) for n in (100, 300, 1000)},
        "soupctl plan, 1,000 adapters in a set": folded(folder / "set", folder / "1000"),
        "soupctl plan, 100 adapters, 1 GB model, 100 MB dataset": adapters(
            folder / "large", 100, 10**9
        ),
    }
    if dvc := peer("dvc"):
        commands["dvc status, 100 stages"] = dvc_stages(dvc, folder / "dvc", 100)
    if tofu := peer("tofu"):
        commands["tofu plan, 200 resources"] = tofu_resources(tofu, folder / "tofu", 200)
    timings = race(commands)
    for name, timing in timings.items():
        ratio = timing.seconds / timings["soupctl plan, 100 adapters"].seconds
        print(f"{name:56} {timing.seconds:6.2f} s {ratio:6.2f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
