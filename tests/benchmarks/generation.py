"""Seconds to answer the routing rows of a gate, beside a plain batched `generate` loop.

    SOUPCTL_PUBLIC_DATA=DIR python -m tests.benchmarks.generation

Each contender runs in a process of its own, since soupctl tunes the allocator of the one it is in.
Loading the model and the adapter is timed; importing the libraries is not.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import peft.tuners.lora.bnb  # noqa: F401 - else peft imports it, for seconds, with the first adapter
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from soupctl_crds.adapter import Execution, Train
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.inference.scoring import Scorer
from soupctl_reconcilers.llm.machine import device
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
from soupctl_reconcilers.llm.train.run import TrainingData, train
from tests.benchmarks.workloads import (
    LEARNING_RATE,
    Clock,
    Conversation,
    banking,
    numbered,
    write_fp32_model,
)

MAX_NEW_TOKENS = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[16], help="the loop's")
    parser.add_argument("--adapter", type=Path, help="omitted: one is trained for 30 steps")
    parser.add_argument("--rounds", type=int, default=3, help="in which the contenders take turns")
    parser.add_argument("--model", type=Path, help="a folder; omitted: SmolLM2-135M-Instruct")
    options = parser.parse_args()
    rows = banking("test.csv")[: options.rows]

    with TemporaryDirectory() as scratch, quiet():
        model = options.model or write_fp32_model(Path(scratch, "model"))
        adapter = options.adapter or trained_adapter(model, Path(scratch), banking("train.csv"))
        for _ in range(options.rounds):
            compare(model, adapter, rows, options.batch_sizes)


def compare(model: Path, adapter: Path, rows: list[Conversation], batch_sizes: list[int]) -> None:
    ours, answers = alone(soupctl, model, adapter, rows)
    right = sum(a == row[-1]["content"] for a, row in zip(answers, rows, strict=True))
    print(f"soupctl          {ours:6.1f} s   {right} of {len(rows)} right", flush=True)
    for batch_size in batch_sizes:
        seconds, theirs = alone(plain, model, adapter, rows, batch_size)
        same = sum(a == b for a, b in zip(answers, theirs, strict=True))
        print(
            f"plain, batch {batch_size:<3} {seconds:6.1f} s   "
            f"{seconds / ours:.1f} times as long, {same} of {len(rows)} answers the same",
            flush=True,
        )


def trained_adapter(model: Path, scratch: Path, rows: list[Conversation]) -> Path:
    """Enough training that answers are labels that stop, as they are at a real gate."""
    spec = Train.model_validate({"dataset": "rows", "maxSteps": 30, "learningRate": LEARNING_RATE})
    train(
        Base(model, "benchmark"),
        TrainingData([numbered(rows[: 30 * spec.batch_size])]),
        spec,
        Execution(),
        output=scratch / "adapter",
        checkpoints=Checkpoints(scratch / "checkpoints"),
        base_name="base",
        base_revision=None,
        progress=Progress(),
    )
    return scratch / "adapter"


def soupctl(model: Path, adapter: Path, rows: list[Conversation]) -> list[str]:
    with Scorer(Base(model, "benchmark"), adapter, "fp32") as scorer:
        return [
            answer.text for answer in scorer.generate(numbered(rows), MAX_NEW_TOKENS, Progress())
        ]


@torch.inference_mode()
def plain(model: Path, adapter: Path, rows: list[Conversation], batch_size: int) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(device())
    adapted = PeftModel.from_pretrained(base, adapter)
    answers = []
    for start in range(0, len(rows), batch_size):
        inputs = tokenizer.apply_chat_template(
            [row[:-1] for row in rows[start : start + batch_size]],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        ).to(device())
        ids = adapted.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        new = ids[:, inputs.input_ids.shape[1] :]
        answers += tokenizer.batch_decode(new, skip_special_tokens=True)
    return answers


def alone(contender: Callable[..., list[str]], *arguments: Any) -> tuple[float, list[str]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_timed, contender, *arguments).result()


@quiet()
def _timed(contender: Callable[..., list[str]], *arguments: Any) -> tuple[float, list[str]]:
    start = Clock.now()
    answers = contender(*arguments)
    end = Clock.now()
    print(f"(other programs used {end.other_cores_since(start):.2f} cores)", end=" ", flush=True)
    return end.wall - start.wall, answers


if __name__ == "__main__":
    main()
