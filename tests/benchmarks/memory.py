"""The plan's estimate of peak memory, beside the trainer's real peak.

    python -m tests.benchmarks.memory [CASE...]

Each case is a workspace of its own, applied by the command line. The peak is the largest resident
size of any of its processes. It needs Linux, and downloads the models. With no case named, it runs
the first four, which docs/reference/devices.md records. `architectures` names all those of
docs/reference/model.md, which have random weights.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.harness import Workspace
from tests.sweeps import zoo

WORDS = ["the", "of", "and", "to", "in", "is", "you", "that", "it", "he", "was", "for", "on", "are"]

# The model, the words in a prompt and in an answer, and other settings.
CASES = {
    "135M-128": ("135M", 50, 50, {}),
    "135M-1024": ("135M", 490, 490, {}),
    "360M-128": ("360M", 50, 50, {}),
    "360M-1024": ("360M", 490, 490, {}),
    "135M-1024-recomputed": ("135M", 490, 490, {"execution.activationCheckpointing": True}),
    "135M-dpo": ("135M", 100, 200, {"train.method": "dpo"}),
    "135M-dora": ("135M", 400, 20, {"train.lora.useDora": True, "train.lora.dropout": 0.1}),
    "360M-128-4bit": ("360M", 50, 50, {"train.quantization": "4bit"}),
}
_WIDE = {"num_hidden_layers": 8, "hidden_size": 512, "intermediate_size": 1024}
_WIDE |= {"num_attention_heads": 32, "num_key_value_heads": 8}
_EXPERTS = dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 64)
_EXPERTS |= {"moe_intermediate_size": 256, "intermediate_size": 256, "num_experts_per_tok": 4}
_LATENT = {"num_key_value_heads": 32, "v_head_dim": 8}  # Narrower than its keys, as is usual.
LONG, SHORT = (140, 140, {}), (6, 6, {})
ARCHITECTURES = {
    "GptOss": ("GptOssForCausalLM", _WIDE, *LONG),
    "Bloom": ("BloomForCausalLM", _WIDE, *LONG),
    "Phi3": ("Phi3ForCausalLM", _WIDE, *LONG),
    "Gemma3": ("Gemma3ForConditionalGeneration", _WIDE, *LONG),
    "Gemma4": ("Gemma4ForConditionalGeneration", _WIDE, *LONG),
    "Mistral3": ("Mistral3ForConditionalGeneration", _WIDE, *LONG),
    "Qwen3.5": ("Qwen3_5ForConditionalGeneration", _WIDE, *LONG),
    "Granite4": ("GraniteMoeHybridForCausalLM, dense", _WIDE | {"mamba_n_heads": 32}, *LONG),
    "DeepseekV3": ("DeepseekV3ForCausalLM", _WIDE | _LATENT, *LONG),
    "Qwen3Moe": ("Qwen3MoeForCausalLM", _WIDE | _EXPERTS, *SHORT),
    "Qwen3Moe-long": ("Qwen3MoeForCausalLM", _WIDE | _EXPERTS, *LONG),
    "Mixtral": ("MixtralForCausalLM", _WIDE | _EXPERTS, *SHORT),
}


def declare(workspace: Workspace, case: str) -> None:
    if case in ARCHITECTURES:
        name, sizes, prompt, answer, settings = ARCHITECTURES[case]
        source = zoo.write_architecture(workspace / "base", name, **sizes).name
    else:
        size, prompt, answer, settings = CASES[case]
        source = f"hf://HuggingFaceTB/SmolLM2-{size}-Instruct"
    words, batch = random.Random(0), 8 if prompt + answer < 256 else 1
    answers = ("chosen", "rejected") if settings.get("train.method") else ("completion",)
    lengths = {"prompt": prompt, **dict.fromkeys(answers, answer)}
    rows = [
        {column: " ".join(words.choices(WORDS, k=k)) for column, k in lengths.items()}
        for _ in range(2 * batch)
    ]
    workspace.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    workspace.declare("model/smol", {"source": source})
    workspace.declare("dataset/rows", {"source": "rows.jsonl"})
    train = {"dataset": "rows", "batchSize": batch, "precision": "fp32"}
    workspace.declare("adapter/a", {"model": "smol", "train": train})
    workspace.edit("adapter/a", settings)


def estimate(workspace: Workspace) -> float:
    changes = workspace.plan("--replace", "adapter/a").json["resource_changes"]
    (change,) = (change for change in changes if change["address"] == "adapter/a")
    return change["estimate"]["peak_bytes"] / 1e9


def peak_of_apply(workspace: Workspace, *arguments: str) -> float:
    """From each process's own high-water mark: `wait4` would miss the ranks under torchrun."""
    kibibytes = 0
    with workspace.spawn("apply", "--auto-approve", *arguments) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                for child in psutil.Process(process.pid).children(recursive=True):
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    kibibytes = max([kibibytes, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.05)
        if process.returncode:
            raise SystemExit(process.communicate()[1])
    return kibibytes * 1024 / 1e9


def main() -> None:
    print("| Case | Bound before tokenising | Estimate | Measured | Error |\n|---|---|---|---|---|")
    chosen = ARCHITECTURES if sys.argv[1:] == ["architectures"] else sys.argv[1:]
    for case in chosen or list(CASES)[:4]:
        with tempfile.TemporaryDirectory() as folder:
            workspace = Workspace(Path(folder))
            declare(workspace, case)
            workspace.apply("--target", "model/smol")
            bound, measured, estimated = (
                estimate(workspace),
                peak_of_apply(workspace),
                estimate(workspace),
            )
        sizes = " | ".join(f"{size:.2f} GB" for size in (bound, estimated, measured))
        print(f"| {case} | {sizes} | {estimated / measured - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
