"""Seconds per training step and peak memory, beside the peers, each in a process of its own.

SOUPCTL_PUBLIC_DATA=DIR [SOUP_PYTHON=VENV/bin/python] python -m tests.benchmarks.training
"""

import argparse
import json
import os
import subprocess
import sys
import timeit
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.data.encoder import encoder_for
from soupctl_reconcilers.llm.data.prefix_tree import forest
from soupctl_reconcilers.llm.model.loading import empty_model
from tests.benchmarks.training_contenders import CONTENDERS
from tests.benchmarks.workloads import RANK, Conversation, workload, write_fp32_model


@dataclass(frozen=True)
class Result:
    seconds: float
    gigabytes: float
    other_cores: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:6.2f} s a step {self.gigabytes:6.2f} GB"
            f"   (other programs used {self.other_cores:.2f} cores)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2, help="timed, after one to warm up")
    parser.add_argument("--workloads", nargs="+", default=["routing", "maths"])
    parser.add_argument("--contenders", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    options = parser.parse_args()
    workloads = {name: workload(name) for name in options.workloads}
    if "soup" in options.contenders and "SOUP_PYTHON" not in os.environ:
        print("soup skipped: set SOUP_PYTHON to a Python that has soup-cli[train]")
        options.contenders.remove("soup")

    with TemporaryDirectory() as scratch, quiet():
        model = Path(scratch, "model")
        write_fp32_model(model)
        ceiling = matmul_ceiling()
        print(f"matrix products: {ceiling / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} threads")
        for name, work in workloads.items():
            rows = work.conversations[: (options.steps + 1) * work.batch_size]
            results = {}
            for contender in options.contenders:
                results[contender] = result = run(contender, model, rows, work.batch_size)
                print(f"{name:8} {contender:8} {result}", flush=True)
            if "soupctl" in results:
                summarise(name, results, necessary_flops(model, rows, work.batch_size) / ceiling)


def run(contender: str, model: Path, rows: list[Conversation], batch_size: int) -> Result:
    python = os.environ["SOUP_PYTHON"] if contender == "soup" else sys.executable
    with TemporaryDirectory() as folder:
        job = {"model": str(model), "rows": rows, "batch_size": batch_size}
        Path(folder, "job.json").write_text(json.dumps(job))
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "HOME": folder,
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "SOUP_TELEMETRY": "0",
        }
        command = [python, "-m", "tests.benchmarks.training_contenders", contender]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{contender} failed:\n{done.stdout}{done.stderr}")
        return Result(**json.loads(Path(folder, "result.json").read_text()))


def summarise(name: str, results: dict[str, Result], floor: float) -> None:
    ours = results["soupctl"]
    print(f"{name:8} the floor is {floor:.2f} s, so {floor / ours.seconds:.0%} of the ceiling")
    if peers := [result for contender, result in results.items() if contender != "soupctl"]:
        fastest, leanest = min(p.seconds for p in peers), min(p.gigabytes for p in peers)
        print(
            f"{name:8} {fastest / ours.seconds:.1f} times the fastest peer, "
            f"in {ours.gigabytes / leanest:.0%} of the leanest one's memory"
        )


def matmul_ceiling() -> float:
    """FLOP/s of the best of many products, of the shape of the model's widest layer."""
    left, right, out = torch.randn(512, 576), torch.randn(576, 1536), torch.empty(512, 1536)
    times = timeit.repeat(lambda: torch.mm(left, right, out=out), number=5, repeat=100)
    return 5 * 2 * 512 * 576 * 1536 / min(times)


def necessary_flops(model: Path, rows: list[Conversation], batch_size: int) -> float:
    """Of the linear layers in a mean timed step, were each distinct prefix computed just once."""
    base = Base(model, "benchmark")
    modules = empty_model(base)
    layers = [layer for layer in modules.model.modules() if isinstance(layer, torch.nn.Linear)]
    frozen = sum(layer.weight.numel() for layer in layers)
    adapter = sum(RANK * sum(layer.weight.shape) for layer in layers)
    steps = []
    for start in range(batch_size, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        sequences = [s for row in batch for s in encoder_for(base).sequences({"messages": row})]
        (tree,) = forest([sequence.ids for sequence in sequences], sys.maxsize)
        labels = sum(sequence.trained.sum() for sequence in sequences)
        output = 4 * modules.lm_head.weight.numel() * labels
        steps.append((4 * frozen + 6 * adapter) * len(tree.ids) + output)
    return sum(steps) / len(steps)


if __name__ == "__main__":
    main()
