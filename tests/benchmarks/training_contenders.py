"""One contender's training run, in the folder that `training.py` prepared for it.

All are timed alike, by a hook on the optimizer. Each imports its own libraries, since soup runs
in an environment of its own.
"""

import json
import resource
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.benchmarks.workloads import ALPHA, LEARNING_RATE, RANK, Clock, Conversation, numbered


def soupctl(model: Path, rows: list[Conversation], batch_size: int) -> None:
    from soupctl_crds.adapter import Execution, Train
    from soupctl_reconcilers.events import Progress
    from soupctl_reconcilers.llm.base import Base
    from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
    from soupctl_reconcilers.llm.train.run import TrainingData, train
    from soupctl_reconcilers.llm.train.schedule import row_order

    spec = Train.model_validate(
        {
            "dataset": "rows",
            "lora": {"rank": RANK, "alpha": ALPHA},
            "batchSize": batch_size,
            "learningRate": LEARNING_RATE,
            "precision": "fp32",
        }
    )
    at_place = dict(zip(row_order(len(rows), spec.seed, epoch=0), rows, strict=True))
    shuffles_into_order = [at_place[place] for place in range(len(rows))]
    train(
        Base(model, "benchmark"),
        TrainingData([numbered(shuffles_into_order)]),
        spec,
        Execution(),
        output=Path("output"),
        checkpoints=Checkpoints(Path("checkpoints")),
        base_name="base",
        base_revision=None,
        progress=Progress(),
    )


def plain(model: Path, rows: list[Conversation], batch_size: int) -> None:
    from peft import get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(model), _lora()).train()
    optimizer = torch.optim.AdamW(adapted.parameters(), lr=LEARNING_RATE)
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        inputs = tokenizer.apply_chat_template(batch, padding=True, return_tensors="pt")
        labels = inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)
        for label, messages in zip(labels, batch, strict=True):
            prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)
            label[: len(prompt.input_ids)] = -100
        adapted(**inputs, labels=labels, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def trl(model: Path, rows: list[Conversation], batch_size: int) -> None:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    arguments = SFTConfig(
        output_dir="output",
        per_device_train_batch_size=batch_size,
        num_train_epochs=1,
        learning_rate=LEARNING_RATE,
        train_sampling_strategy="sequential",
        activation_checkpointing=False,
        bf16=False,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
    )
    dataset = Dataset.from_list([{"prompt": row[:-1], "completion": row[-1:]} for row in rows])
    SFTTrainer(str(model), arguments, train_dataset=dataset, peft_config=_lora()).train()


def soup(model: Path, rows: list[Conversation], batch_size: int) -> None:
    from soup_cli.cli import app

    Path("rows.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
    layers = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    config = {
        "base": str(model),
        "data": {"train": "rows.jsonl", "format": "chatml", "val_split": 0, "max_length": 1024},
        "training": {
            "epochs": 1,
            "lr": LEARNING_RATE,
            "batch_size": batch_size,
            "gradient_accumulation_steps": 1,
            "quantization": "none",
            "lora": {"r": RANK, "alpha": ALPHA, "dropout": 0, "target_modules": layers},
        },
    }
    Path("soup.yaml").write_text(json.dumps(config))
    # It has no setting for the order of rows.
    torch.utils.data.RandomSampler.__iter__ = lambda sampler: iter(range(len(sampler)))
    app(["train", "--config", "soup.yaml", "--yes"], standalone_mode=False)


def _lora() -> object:
    from peft import LoraConfig

    return LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="CAUSAL_LM")


CONTENDERS = {run.__name__: run for run in (soupctl, plain, trl, soup)}


def main(contender: str) -> None:
    job = json.loads(Path("job.json").read_text())
    ends: list[Clock] = []
    register_optimizer_step_post_hook(lambda *_: ends.append(Clock.now()))
    CONTENDERS[contender](Path(job["model"]), job["rows"], job["batch_size"])
    assert len(ends) * job["batch_size"] == len(job["rows"]), f"{len(ends)} steps ran"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = {
        "seconds": (ends[-1].wall - ends[0].wall) / (len(ends) - 1),
        "other_cores": ends[-1].other_cores_since(ends[0]),
        "gigabytes": peak / 1e9 * (1 if sys.platform == "darwin" else 1024),
    }
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1])
