"""One contender's training run, in the folder that `training.py` prepared for it.

All are timed alike, by a hook on the optimizer. Each imports its own libraries, since soup runs
in an environment of its own.
"""

import json
import os
import re
import resource
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.benchmarks.workloads import ALPHA, LEARNING_RATE, RANK, Clock, Conversation

BETA, GENERATIONS, NEW_TOKENS, REWARDED = 0.1, 8, 16, r"\byou"
LAYERS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Job:
    model: str
    rows: list[Conversation]
    batch_size: int
    method: str
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return {"fp32": torch.float32, "bf16": torch.bfloat16}[self.precision]

    def records(self) -> list[dict]:
        """In trl's columns. A rejected answer is the right one for the row before."""
        if self.method == "dpo":
            return [
                {"prompt": row[:-1], "chosen": row[-1:], "rejected": _unlike(row, self.rows[i - 1])}
                for i, row in enumerate(self.rows)
            ]
        return [{"prompt": row[:-1], "completion": row[-1:]} for row in self.rows]


def _unlike(row: Conversation, other: Conversation) -> Conversation:
    return other[-1:] if other[-1] != row[-1] else [row[-1] | {"content": "unknown"}]


def soupctl(job: Job) -> None:
    """Through `apply`, with no worker process, so that the hook sees its steps."""
    os.environ["SOUPCTL_IN_PROCESS"] = "1"
    from soupctl_reconcilers.llm.train.schedule import row_order
    from tests.support.harness import Workspace

    at_place = dict(zip(row_order(len(job.rows), 0, epoch=0), job.records(), strict=True))
    shuffles_into_order = [at_place[place] for place in range(len(job.rows))]
    train = {
        "method": job.method,
        "dataset": "rows",
        "lora": {"rank": RANK, "alpha": ALPHA},
        "batchSize": job.batch_size,
        "learningRate": LEARNING_RATE,
        "precision": job.precision,
    }
    if job.method == "grpo":
        reward = {"builtin": "regex", "pattern": REWARDED}
        train |= {"rewards": [reward], "generations": GENERATIONS, "maxNewTokens": NEW_TOKENS}
    workspace = Workspace(Path("workspace").absolute())
    workspace.write("rows.jsonl", "\n".join(map(json.dumps, shuffles_into_order)))
    (workspace / "base").symlink_to(job.model)
    workspace.declare("model/base", {"source": "base"})
    workspace.declare("dataset/rows", {"source": "rows.jsonl"})
    workspace.declare("adapter/timed", {"model": "base", "train": train})
    workspace.apply()


def plain(job: Job) -> None:
    from peft import get_peft_model
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(job.model)
    adapted = get_peft_model(_base(job), _lora()).train()
    optimizer = torch.optim.AdamW(adapted.parameters(), lr=LEARNING_RATE)
    for start in range(0, len(job.rows), job.batch_size):
        batch = job.rows[start : start + job.batch_size]
        inputs = tokenizer.apply_chat_template(batch, padding=True, return_tensors="pt")
        labels = inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)
        for label, messages in zip(labels, batch, strict=True):
            prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)
            label[: len(prompt.input_ids)] = -100
        adapted(**inputs.to(DEVICE), labels=labels.to(DEVICE), use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def trl(job: Job) -> None:
    _by_trl(job, _base(job), peft_config=_lora())


def unsloth(job: Job) -> None:
    from unsloth import FastLanguageModel

    model, _ = FastLanguageModel.from_pretrained(job.model, dtype=job.dtype, load_in_4bit=False)
    shape = {"r": RANK, "lora_alpha": ALPHA, "target_modules": LAYERS}
    _by_trl(job, FastLanguageModel.get_peft_model(model, **shape, use_gradient_checkpointing=False))


def _by_trl(job: Job, model: object, **given: object) -> None:
    import trl
    from datasets import Dataset
    from transformers import AutoTokenizer

    def rewarded(completions: list[Conversation], **_: object) -> list[float]:
        return [float(bool(re.search(REWARDED, turn["content"]))) for (turn,) in completions]

    settings: dict[str, object] = {"per_device_train_batch_size": job.batch_size}
    if job.method == "grpo":
        given["reward_funcs"] = rewarded
        settings = {
            "per_device_train_batch_size": job.batch_size * GENERATIONS,
            "num_generations": GENERATIONS,
            "max_completion_length": NEW_TOKENS,
            "shuffle_dataset": False,
        }
    config = getattr(trl, f"{job.method.upper()}Config")
    is_renamed = hasattr(config, "activation_checkpointing")  # Unsloth needs an older transformers.
    settings["activation_checkpointing" if is_renamed else "gradient_checkpointing"] = False
    arguments = config(
        output_dir="output",
        num_train_epochs=1,
        learning_rate=LEARNING_RATE,
        train_sampling_strategy="sequential",
        bf16=job.precision == "bf16",
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        report_to="none",
        **settings,
        **({} if job.method == "sft" else {"beta": BETA}),
    )
    getattr(trl, f"{job.method.upper()}Trainer")(
        model,
        args=arguments,
        train_dataset=Dataset.from_list(job.records()),
        processing_class=AutoTokenizer.from_pretrained(job.model),
        **given,
    ).train()


def soup(job: Job) -> None:
    from soup_cli.cli import app

    Path("rows.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in job.rows))
    config = {
        "base": job.model,
        "data": {"train": "rows.jsonl", "format": "chatml", "val_split": 0, "max_length": 1024},
        "training": {
            "epochs": 1,
            "lr": LEARNING_RATE,
            "batch_size": job.batch_size,
            "gradient_accumulation_steps": 1,
            "quantization": "none",
            "lora": {"r": RANK, "alpha": ALPHA, "dropout": 0, "target_modules": LAYERS},
        },
    }
    Path("soup.yaml").write_text(json.dumps(config))
    # It has no setting for the order of rows.
    torch.utils.data.RandomSampler.__iter__ = lambda sampler: iter(range(len(sampler)))
    app(["train", "--config", "soup.yaml", "--yes"], standalone_mode=False)


def _base(job: Job) -> object:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(job.model, dtype=job.dtype).to(DEVICE)


def _lora() -> object:
    from peft import LoraConfig

    return LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="CAUSAL_LM")


CONTENDERS = {run.__name__: run for run in (soupctl, plain, trl, unsloth, soup)}


def main(contender: str) -> None:
    job, ends = Job(**json.loads(Path("job.json").read_text())), list[Clock]()

    def note(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if sum(len(group["params"]) for group in optimizer.param_groups) > 2 * len(LAYERS):
            torch.get_device_module(DEVICE).synchronize()  # The fewer are of soupctl's trials.
            ends.append(Clock.now())

    register_optimizer_step_post_hook(note)
    CONTENDERS[contender](job)
    assert len(ends) * job.batch_size == len(job.rows), f"{len(ends)} steps ran"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    result = {
        "seconds": (ends[-1].wall - ends[0].wall) / (len(ends) - 1),
        "other_cores": ends[-1].other_cores_since(ends[0]),
        "gigabytes": (torch.cuda.max_memory_reserved() if DEVICE == "cuda" else peak) / 1e9,
    }
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1])
