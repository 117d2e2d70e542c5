"""The routing task in each layout of data, and ways to look at what was learnt."""

import json
from pathlib import Path

from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.inference.scoring import Scorer
from tests.llm.runs import chat
from tests.support.tiny import QUEUES, routing_rows

ROUTER = "adapter/router"
ROWS = routing_rows(120)
UNSEEN = routing_rows(150)[120:]


def wrong(queue):
    queues = list(QUEUES)
    return queues[queues.index(queue) - 2]


LAYOUTS = {
    "answers": [{"prompt": text, "completion": queue} for text, queue in ROWS],
    "pairs": [{"prompt": text, "chosen": queue, "rejected": wrong(queue)} for text, queue in ROWS],
    "labels": [
        {"prompt": text, "completion": queue if i % 2 else wrong(queue), "label": bool(i % 2)}
        for i, (text, queue) in enumerate(ROWS)
    ],
    "prose": [{"text": f"{text} {queue}"} for text, queue in ROWS],
}


def add_dataset(workspace, name, rows=None, **spec):
    workspace.write(f"data/{name}.jsonl", "\n".join(map(json.dumps, rows or LAYOUTS[name])))
    workspace.declare(f"dataset/{name}", {"source": f"data/{name}.jsonl", "holdout": 0.15} | spec)


def add_adapter(workspace, address=ROUTER, execution=None, **train):
    defaults = {"dataset": "answers", "maxSteps": 2, "learningRate": 5e-3, "precision": "fp32"}
    train = {key: value for key, value in (defaults | train).items() if value is not None}
    workspace.declare(address, {"model": "tiny", "train": train, "execution": execution or {}})


def details(workspace, address=ROUTER):
    return workspace.show(address)["provenance"]["details"]


def scorer(workspace, address=ROUTER):
    base = Base(workspace / "models/tiny", workspace.show("model/tiny")["digest"])
    return Scorer(base, Path(workspace.show(address)["path"]) if address else None, "fp32")


def held_out(studio):
    return studio.rows("dataset/answers", "holdout")


def holdout_loss(studio, address=ROUTER):
    """By the saved files, loaded with stock peft."""
    with scorer(studio, address) as model:
        sums, counts = zip(*model.losses(held_out(studio), Progress()), strict=True)
    return sum(sums) / sum(counts)


def preference_accuracy(workspace, address=ROUTER):
    """On unseen prompts: how often the right queue is likelier than the wrong one."""
    rows = [chat(text, answer) for text, queue in UNSEEN for answer in (queue, wrong(queue))]
    with scorer(workspace, address) as model:
        losses = [total for total, _ in model.losses(list(enumerate(rows)), Progress())]
    return sum(good < bad for good, bad in zip(losses[::2], losses[1::2], strict=True)) / len(
        UNSEEN
    )


def planned(workspace, *arguments, address=ROUTER):
    changes = workspace.plan(*arguments).json["resource_changes"]
    return next(change for change in changes if change["address"] == address)
