"""Seconds per training step and peak memory, beside the peers, each in a process of its own.

SOUPCTL_PUBLIC_DATA=DIR [SOUP_PYTHON=VENV/bin/python] python -m tests.benchmarks.training
"""

import argparse
import json
import os
import subprocess
import sys
import timeit
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.data.encoder import encoder_for
from soupctl_reconcilers.llm.data.prefix_tree import forest
from soupctl_reconcilers.llm.doctor import device_name
from soupctl_reconcilers.llm.kernels import trials
from soupctl_reconcilers.llm.kernels.catalog import install_kernels
from soupctl_reconcilers.llm.kernels.linear import product_for
from soupctl_reconcilers.llm.model.loading import empty_model
from tests.benchmarks.training_contenders import CONTENDERS, DEVICE, Job
from tests.benchmarks.workloads import RANK, Conversation, workload, write_fp32_model

_OWN_PYTHON = {"soup": "SOUP_PYTHON", "unsloth": "UNSLOTH_PYTHON"}
_ONLY_SFT = ("plain", "soup")


@dataclass(frozen=True)
class Result:
    seconds: float
    gigabytes: float
    other_cores: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:7.3f} s a step {self.gigabytes:6.2f} GB"
            f"   (other programs used {self.other_cores:.2f} cores)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    on_gpu = DEVICE == "cuda"
    parser.add_argument("--steps", type=int, default=100 if on_gpu else 3, help="after a first")
    parser.add_argument("--rounds", type=int, default=3, help="in which the contenders take turns")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default=machine.precision("auto"))
    parser.add_argument("--workloads", nargs="+", default=["routing", "maths", "dpo", "grpo"])
    parser.add_argument("--contenders", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--model", type=Path, help="a folder; omitted: SmolLM2-135M-Instruct")
    parser.add_argument("--checkout", type=Path, help="another commit's, as one more contender")
    options = parser.parse_args()
    workloads = {name: workload(name) for name in options.workloads}
    for peer, variable in _OWN_PYTHON.items():
        if peer in options.contenders and not _python_of(peer):
            print(f"{peer} skipped: install it, or set {variable} to a Python that has it")
            options.contenders.remove(peer)

    with TemporaryDirectory() as scratch, quiet():
        model = options.model.absolute() if options.model else write_fp32_model(Path(scratch))
        ceiling = matmul_ceiling(machine.DTYPES[options.precision])
        print(f"{device_name()}, {options.precision}: {ceiling / 1e9:.0f} GFLOP/s at best")
        for name, work in workloads.items():
            rows = work.conversations[: (options.steps + 1) * work.batch_size]
            job = Job(str(model), rows, work.batch_size, work.method, options.precision)
            able = [c for c in options.contenders if work.method == "sft" or c not in _ONLY_SFT]
            able += ["checkout"] if options.checkout else []
            rounds: dict[str, list[Result]] = {contender: [] for contender in able}
            for contender in able * options.rounds:
                is_ours = contender != "checkout"
                result = run(contender, job) if is_ours else run("soupctl", job, options.checkout)
                rounds[contender].append(result)
                print(f"{name:8} {contender:8} {result}", flush=True)
            if "soupctl" in rounds:
                flops = necessary_flops(model, rows, work.batch_size) * (work.method == "sft")
                summarise(name, rounds, flops / ceiling)


def _python_of(contender: str) -> str | None:
    at_hand = contender not in _OWN_PYTHON or find_spec(contender)
    return os.environ.get(_OWN_PYTHON.get(contender, ""), sys.executable if at_hand else None)


def run(contender: str, job: Job, root: Path = Path(__file__).parents[2]) -> Result:
    with TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(asdict(job)))
        source = (str(root.absolute() / part) for part in ("", "crds", "reconcilers"))
        paths = [*source, os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "HOME": folder,
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "SOUP_TELEMETRY": "0",
            "UNSLOTH_DISABLE_STATISTICS": "1",
            "TRITON_HOME": os.environ.get("TRITON_HOME", str(Path.home())),
        }
        command = [_python_of(contender), "-m", "tests.benchmarks.training_contenders", contender]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{contender} failed:\n{done.stdout}{done.stderr}")
        return Result(**json.loads(Path(folder, "result.json").read_text()))


def summarise(name: str, rounds: dict[str, list[Result]], floor: float) -> None:
    ours = rounds.pop("soupctl")
    if floor:
        share = floor / median(result.seconds for result in ours)
        print(f"{name:8} the floor is {floor:.3g} s, so {share:.0%} of the ceiling")
    for peer, results in rounds.items():
        pairs = list(zip(ours, results, strict=True))
        speeds = sorted(theirs.seconds / own.seconds for own, theirs in pairs)
        memory = median(own.gigabytes / theirs.gigabytes for own, theirs in pairs)
        print(
            f"{name:8} {median(speeds):.2f} times as fast as {peer} "
            f"({speeds[0]:.1f} to {speeds[-1]:.1f}), in {memory:.0%} of its memory"
        )


def matmul_ceiling(dtype: torch.dtype) -> float:
    """FLOP/s of the best of many products, of the shape of the model's widest layer."""
    rows = machine.pack_tokens()
    left, right = (torch.randn(size, 576, dtype=dtype, device=DEVICE) for size in (rows, 1536))
    model = trials.tiny_base().to(DEVICE, dtype)
    install_kernels(model)
    product = product_for(model)

    def five() -> None:
        for _ in range(5):
            product(left, right, None)
        torch.get_device_module(DEVICE).synchronize()

    return 5 * 2 * rows * 576 * 1536 / min(timeit.repeat(five, number=1, repeat=100))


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
        (tree,) = forest([sequence.context for sequence in sequences], sys.maxsize)
        labels = sum(sequence.trained.sum() for sequence in sequences)
        output = 4 * modules.lm_head.weight.numel() * labels
        steps.append((4 * frozen + 6 * adapter) * len(tree.ids) + output)
    return sum(steps) / len(steps)


if __name__ == "__main__":
    main()
