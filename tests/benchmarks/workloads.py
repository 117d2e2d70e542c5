"""The model and the rows that every contender is given. Imports nothing of soupctl's."""

import csv
import json
import os
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, ALPHA, LEARNING_RATE = 16, 32, 1e-3

ROUTING_PROMPT = (
    "You route customer messages for a retail bank. Read the message and answer with the one "
    "intent label that fits it best, in lower case with underscores, and nothing else. Never give "
    "advice, never ask a question, and never repeat account details."
)

Conversation = list[dict[str, str]]


@dataclass(frozen=True)
class Workload:
    batch_size: int
    conversations: list[Conversation]
    method: str = "sft"


@dataclass(frozen=True)
class Clock:
    """Tells a slow contender from a busy machine."""

    wall: float
    other_programs: float

    @classmethod
    def now(cls) -> Self:
        machine = psutil.cpu_times()
        busy = machine.user + machine.nice + machine.system
        return cls(time.perf_counter(), busy - time.process_time())

    def other_cores_since(self, start: Self) -> float:
        return max(0, (self.other_programs - start.other_programs) / (self.wall - start.wall))


def workload(name: str) -> Workload:
    if name == "routing":
        return Workload(16, banking("train.csv"))
    if name in ("dpo", "grpo"):
        return Workload({"dpo": 8, "grpo": 2}[name], banking("train.csv"), name)
    lines = _data("gsm8k/test.jsonl").read_text(encoding="utf-8").splitlines()
    problems = [json.loads(line) for line in lines]
    return Workload(8, _mixed([_exchange(p["question"], p["answer"]) for p in problems]))


def banking(file: str) -> list[Conversation]:
    system = {"role": "system", "content": ROUTING_PROMPT}
    with _data(f"banking77/{file}").open(encoding="utf-8", newline="") as lines:
        rows = list(csv.DictReader(lines))
    return _mixed([[system, *_exchange(row["text"], row["category"])] for row in rows])


def numbered(conversations: list[Conversation]) -> list[Any]:
    return [(i, {"messages": messages}) for i, messages in enumerate(conversations, 1)]


def write_fp32_model(folder: Path) -> Path:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


def _exchange(question: str, answer: str) -> Conversation:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _mixed(conversations: list[Conversation]) -> list[Conversation]:
    """Banking77 is sorted by intent, and like rows side by side would flatter a prefix tree."""
    return random.Random(0).sample(conversations, len(conversations))


def _data(name: str) -> Path:
    folder = os.environ.get("SOUPCTL_PUBLIC_DATA", "../shared/data")
    if not (Path(folder) / name).is_file():
        print(f"skipped: set SOUPCTL_PUBLIC_DATA to a folder that holds {name}")
        sys.exit(0)
    return Path(folder) / name
