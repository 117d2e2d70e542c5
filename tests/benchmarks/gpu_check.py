"""`make gpu-check`: does soupctl work on this device, and how fast? It downloads nothing.

Its models have random weights. On a CPU the benchmarks take a smaller one, and fewer steps.
"""

import contextlib
import io
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import LlamaConfig, LlamaForCausalLM

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.doctor import device_name
from tests.benchmarks import generation, training
from tests.benchmarks.training_contenders import Job
from tests.benchmarks.workloads import ROUTING_PROMPT, Conversation
from tests.support import tiny
from tests.support.harness import Workspace, cli

Row = tuple[str, bool, str]

IS_GPU = machine.device() == "cuda"
_ACCURACY = {"name": "accuracy", "metric": "exactMatch", "min": 0.8}
_VARIANTS = {
    "plain": {},
    "4bit": {"train.quantization": "4bit"},
    "offload": {"execution.offload": "cpu"},
}


def doctor(_: Path) -> Iterator[Row]:
    for path in cli("doctor", "-o", "json").json["paths"]:
        found = path["failure"] or f"{path['error']:.1e} off, where {path['tolerance']} is allowed"
        yield f"doctor: {path['path']}, {path['precision']}", path["agrees"], found


def releases(scratch: Path) -> Iterator[Row]:
    tiny.write_tiny_model(scratch / "tiny")
    for name, changes in _VARIANTS.items():
        (workspace := Workspace(scratch / name)).declare_router(scratch / "tiny")
        workspace.edit("adapter/router", {"train.maxSteps": 60, "train.precision": None} | changes)
        workspace.edit("gate/quality", {"checks": [_ACCURACY]})
        if (done := workspace.run("apply", "--auto-approve")).code:
            yield f"train, gate and sign: {name}", False, " ".join(done.err.split())[-300:]
            continue
        used = workspace.show("adapter/router")["provenance"]["details"]
        [check] = workspace.show("gate/quality/router")["checks"]
        found = f"{check['value']:.2f} right, on {used['device']} in {used['precision']}"
        yield f"train, gate and sign: {name}", used["device"] == machine.device(), found


def speed(scratch: Path) -> Iterator[Row]:
    model, precision = _random_model(scratch / "wide"), machine.precision("auto")
    rows = _conversations(16 * (41 if IS_GPU else 4))
    job = Job(str(model), rows, 16, "sft", precision)
    ours, plain = (training.run(contender, job) for contender in ("soupctl", "plain"))
    memory = f", in {ours.gigabytes / plain.gigabytes:.0%} of its memory" if IS_GPU else ""
    yield "a step", True, f"{plain.seconds / ours.seconds:.1f} times as fast as peft's{memory}"

    adapter = generation.trained_adapter(model, scratch, _conversations(480))
    seconds, answers = generation.alone(generation.soupctl, model, adapter, rows)
    slower, theirs = generation.alone(generation.plain, model, adapter, rows, 16)
    same = sum(a == b for a, b in zip(answers, theirs, strict=True))
    found = f"{slower / seconds:.1f} times as fast as `generate`, {same} of {len(rows)} the same"
    yield "a gate's answers", same >= 0.95 * len(rows), found


def _conversations(count: int) -> list[Conversation]:
    roles = ("system", "user", "assistant")
    return [
        [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]
        for turns in ((ROUTING_PROMPT[:60], *row) for row in tiny.routing_rows(count))
    ]


def _random_model(folder: Path) -> Path:
    """On a GPU it has the layers of SmolLM2-135M."""
    tokenizer = tiny.tiny_tokenizer(tiny.CHAT_TEMPLATE)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30 if IS_GPU else 2,
        num_attention_heads=9,
        num_key_value_heads=3,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def main() -> int:
    began, rows = time.monotonic(), list[Row]()
    with TemporaryDirectory() as scratch, quiet(), contextlib.redirect_stdout(io.StringIO()):
        os.environ.update(XDG_CONFIG_HOME=scratch, HF_HUB_OFFLINE="1", SOUPCTL_IN_PROCESS="1")
        for check in (doctor, releases, speed):
            try:
                rows.extend(check(Path(scratch)))
            except (Exception, SystemExit) as error:  # The other checks are still worth having.
                rows.append((check.__name__, False, " ".join(repr(error).split())[-300:]))
    print(f"{device_name()} ({machine.device()}), in {time.monotonic() - began:.0f} s")
    width = max(len(name) for name, _, _ in rows)
    for name, is_ok, found in rows:
        print(f"{name:{width}}   {'ok' if is_ok else 'FAILED':6}   {found}")
    return int(not all(is_ok for _, is_ok, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
