"""Jobs for `Torchrun`. A launch is dear, so one of them trains by every method in turn."""

import json
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import patch

import psutil

from soupctl.executors.executor import Job
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.events import Cancelled, Progress
from tests.support.tiny import routing_rows

GRPO = {"method": "grpo", "rewards": ["exactMatch"], "generations": 3, "maxNewTokens": 8}
METHODS = {
    "sft": {},
    "pretrain": {"method": "pretrain", "maxLength": 24},
    "dpo": {"method": "dpo"},
    "orpo": {"method": "orpo"},
    "kto": {"method": "kto", "beta": 1},
    "grpo": GRPO,
}
SHARDED = ["sft", "kto"]
RANDOM = GRPO | {"lora": {"dropout": 0.2}}


def uneven_rows(n):
    """Every third answer is a dozen times as long, so a mean of means is far from the mean."""
    return [
        (text, queue + f" {text}" * 4 * (i % 3 == 0))
        for i, (text, queue) in enumerate(routing_rows(n))
    ]


def record_for(method, index, text, answer):
    from tests.llm.runs import chat

    if method == "pretrain":
        return {"text": f"{text} {answer}"}
    if method in ("dpo", "orpo"):
        sides = {"chosen": answer, "rejected": "sorry"}
        return chat(text, **{k: [{"role": "assistant", "content": v}] for k, v in sides.items()})
    return chat(text, answer, **({"label": bool(index % 2)} if method == "kto" else {}))


def train(base, folder, settings, processes=1, progress=None, **execution):
    """Nine rows in fours: each epoch ends with a batch of one, and so does the validation."""
    from soupctl_crds.execution import Execution
    from soupctl_reconcilers.llm.train import run
    from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
    from soupctl_reconcilers.records.sample import choose
    from tests.llm.runs import spec

    wanted = spec(maxSteps=6, **settings)
    rows = [(i, record_for(wanted.method, i, *row)) for i, row in enumerate(uneven_rows(14))]
    training_data = run.TrainingData(
        [rows[:9]], choose(rows[9:], rows[:9], 5), reward=lambda answer, _: len(answer.text) % 7
    )
    with suppress(Cancelled):
        trained = run.train(
            base,
            training_data,
            wanted,
            Execution.model_validate({"processes": processes, "packTokens": 20} | execution),
            output=folder / "adapter",
            checkpoints=Checkpoints(folder / "checkpoints"),
            base_name="acme/tiny",
            base_revision=None,
            progress=progress or Progress(),
        )
        losses = [loss for _, loss in trained.curve + trained.validation_curve]
        (folder / "run.json").write_text(json.dumps([losses, trained.resumed_from]))


def scripted_answers():
    """Each process draws samples of its own. These depend on the prompt alone."""

    def decode(_, prompts):
        seen, answers = Counter(), []
        for prompt in prompts:
            seen[prompt.tobytes()] += 1
            length = 1 + (int(prompt.sum()) + 3 * seen[prompt.tobytes()]) % 8
            answers.append(prompt[2 : 2 + length].tolist())
        return answers

    return patch("soupctl_reconcilers.llm.inference.decoding.Decoder.decode", decode)


def share_held(base):
    """Of the weights in the layers' matrices, after a pass."""
    import torch

    from soupctl_reconcilers.llm.model.loading import load_model
    from soupctl_reconcilers.llm.train import distributed, sharding

    model = load_model(base, "fp32", offload="disk").requires_grad_(False)
    sharding.shard(model, distributed.current())
    with torch.no_grad():
        model(torch.ones(1, 3, dtype=torch.long))
    matrices = [weight for weight in model.model.layers.parameters() if weight.dim() > 1]
    return sum(w.to_local().numel() for w in matrices) / sum(w.numel() for w in matrices)


def job(kind, folder, facts=None, progress=None):
    context = Context(folder, None, None, Purpose.APPLY, progress or Progress())
    return kind("build", None, facts, context, processes=2)


@dataclass(frozen=True)
class EveryMethod(Job):
    """soupctl stops its last run. Then the second process fails."""

    def run(self):
        from soupctl_reconcilers.llm.train import distributed
        from tests.llm.runs import Watcher

        base, folder, is_main = self.facts, self.context.root, distributed.current().is_main
        with scripted_answers():
            for name, settings in METHODS.items():
                train(base, folder / name, settings, 2)
            for name in SHARDED:
                train(base, folder / f"sharded-{name}", METHODS[name], 2, shard=True)
        train(base, folder / "sharded-random", RANDOM, 2, shard=True, activationCheckpointing=True)
        (folder / f"held-{is_main}.json").write_text(json.dumps(share_held(base)))
        train(base, folder / "unbroken", RANDOM, 2)
        train(base, folder / "resumed", RANDOM, 2, Watcher(stop_at=None if is_main else 2))
        train(base, folder / "resumed", RANDOM, 2)
        train(base, folder / "told", {}, 2, self.context.progress)

        if is_main:
            distributed.current().sum(0)
            time.sleep(600)
        distributed.current().sum(0)
        launcher = psutil.Process().parent()
        sockets = [s for p in (launcher, *launcher.children()) for s in p.net_connections()]
        (folder / "addresses.json").write_text(json.dumps([s.laddr.ip for s in sockets]))
        raise SoupError("the second process objects", "heed it")


@dataclass(frozen=True)
class Idle(Job):
    def run(self):
        (self.context.root / f"{os.getpid()}.pid").touch()
        time.sleep(600)
