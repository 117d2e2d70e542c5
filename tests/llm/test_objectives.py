"""Over trees, over padded rows and in any packs, losses and gradients are those of trl."""

from collections import Counter
from types import SimpleNamespace
from typing import get_args

import pytest
import torch
from datasets import Dataset
from peft import get_peft_model
from transformers import AutoModelForCausalLM
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer

from soupctl_crds.training import DpoLoss, Lora
from soupctl_reconcilers.llm import lora, losses
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.lessons import Course
from soupctl_reconcilers.llm.loading import borrow
from soupctl_reconcilers.llm.objectives import Objective
from soupctl_reconcilers.llm.packs import packs_of_groups
from soupctl_reconcilers.llm.schedule import epoch_order
from tests.llm.runs import chat, spec

ROWS = [
    ("hello check my invoice", "billing", "no idea at all"),
    ("hello fix the parcel today", "shipping it is", "shipping"),
    ("urgent login", "access", "billing"),
]
PAIRS = [
    chat(prompt, **{side: [{"role": "assistant", "content": text}] for side, text in sides.items()})
    for prompt, sides in ((p, {"chosen": c, "rejected": r}) for p, c, r in ROWS)
]
LABELLED = [chat(prompt, answer, label=bool(i % 2)) for i, (prompt, answer, _) in enumerate(ROWS)]


@pytest.fixture(scope="module")
def model(base):
    adapted = lora.attach(borrow(base, "fp32"), Lora(), seed=0)
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.03)
    return adapted


@quiet()
def trl_trainer(base, model, trainer, config, rows, folder, **settings):
    stock = get_peft_model(
        AutoModelForCausalLM.from_pretrained(base.folder), model.active_peft_config
    )
    arguments = config(
        str(folder),
        use_cpu=True,
        bf16=False,
        report_to="none",
        activation_checkpointing=False,
        **settings,
    )
    unreporting = type("Trainer", (trainer,), {"_send_telemetry": lambda _: None})
    built = unreporting(
        stock,
        args=arguments,
        train_dataset=Dataset.from_list(rows),
        processing_class=Course(base, spec()).encoder.tokenizer,
    )
    stock.load_state_dict(model.state_dict(), strict=False)  # After trl has copied its reference.
    return built


@pytest.fixture(scope="module")
def trl_dpo(base, model, tmp_path_factory):
    rows = [dict(zip(("prompt", "chosen", "rejected"), row, strict=True)) for row in ROWS]
    return trl_trainer(base, model, DPOTrainer, DPOConfig, rows, tmp_path_factory.mktemp("dpo"))


def padded(sequences, prefix=""):
    def stack(rows):
        return torch.nn.utils.rnn.pad_sequence([torch.as_tensor(r).long() for r in rows], True)

    return {
        f"{prefix}input_ids": stack(s.ids for s in sequences),
        f"{prefix}attention_mask": stack([1] * len(s) for s in sequences),
        f"{prefix}completion_mask": stack(s.trained for s in sequences),
    }


def gradient(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, lora.trainable(model))])


def assert_same(model, course, lessons, theirs, expected):
    wanted = gradient(theirs, expected)
    for layout, budget in (("prefix-tree", 1000), ("prefix-tree", 1), ("padded", 100)):
        objective = Objective(model, course.spec, course, layout, budget, model.disable_adapter)
        loss, found = 0, 0
        for part in objective.parts(lessons):
            loss, found = loss + part.item(), found + gradient(model, part)
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        assert (found - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("loss", get_args(DpoLoss))
def test_each_dpo_loss_is_trls(base, model, trl_dpo, loss):
    course = Course(base, spec(method="dpo", lossType=loss, beta=0.3))
    lessons = [course.lesson(record) for record in PAIRS]
    trl_dpo.loss_types, trl_dpo.beta, trl_dpo.label_smoothing = [loss], 0.3, 0.1
    batch = padded([x.good[0] for x in lessons] + [x.bad[0] for x in lessons])
    assert_same(model, course, lessons, trl_dpo.model, trl_dpo.compute_loss(trl_dpo.model, batch))


@pytest.mark.parametrize("rotation", [1, -1])
def test_the_kto_loss_is_trls(base, model, tmp_path, rotation):
    rows = [
        {"prompt": p, "completion": c, "label": bool(i % 2)} for i, (p, c, _) in enumerate(ROWS)
    ]
    theirs = trl_trainer(base, model, KTOTrainer, KTOConfig, rows, tmp_path, desirable_weight=2)
    course = Course(base, spec(method="kto", desirableWeight=2))
    records = LABELLED[::rotation]
    lessons = [course.lesson(record) for record in records]
    crossed = [
        course.encoder.example(
            {"messages": [record["messages"][0], records[i - 1]["messages"][1]]}
        )[0]
        for i, record in enumerate(records)
    ]
    batch = padded([x.sequences[0] for x in lessons]) | padded(crossed, "KL_")
    batch["label"] = torch.tensor([record["label"] for record in records])
    assert_same(model, course, lessons, theirs.model, theirs.compute_loss(theirs.model, batch))


@pytest.mark.filterwarnings("ignore")
def test_the_orpo_loss_is_trls_odds_ratio_and_the_loss_of_the_chosen_answers(base, model):
    from trl.experimental.orpo import ORPOTrainer

    course = Course(base, spec(method="orpo", beta=0.5))
    lessons = [course.lesson(record) for record in PAIRS]
    batch = padded([x.good[0] for x in lessons] + [x.bad[0] for x in lessons])
    labels = batch["input_ids"].masked_fill(batch.pop("completion_mask") == 0, -100)
    chosen, rejected = ORPOTrainer.get_batch_logps(model(**batch).logits, labels, True).chunk(2)
    settings = SimpleNamespace(beta=0.5, accelerator=SimpleNamespace(device="cpu"))
    preference = ORPOTrainer.odds_ratio_loss(settings, chosen, rejected)[0].mean()
    imitation = model(**{k: v[:3] for k, v in batch.items()}, labels=labels[:3]).loss
    assert_same(model, course, lessons, model, imitation - preference)


def test_grpo_follows_the_advantage_and_is_drawn_to_the_reference():
    policy = torch.tensor([-1.0, -2.0, -3.0], requires_grad=True)
    reference, advantages = torch.tensor([-1.5, -2.0, -1.0]), torch.tensor([1.0, -2.0, 0.0])
    losses.grpo(policy, reference, advantages, beta=0.1).sum().backward()
    assert torch.allclose(policy.grad, 0.1 * (policy - reference) - advantages)


def test_a_pair_shares_its_prompt_and_stays_in_one_pack(base, model):
    course = Course(base, spec(method="dpo"))
    groups = [course.lesson(record).sequences for record in PAIRS]
    found = list(packs_of_groups(model, groups, "prefix-tree", 1))
    assert sorted(members for members, _ in found) == [[0], [1], [2]]
    for (member,), pack in found:
        chosen, rejected = groups[member]
        assert pack.inputs["input_ids"].numel() <= len(chosen) + rejected.trained.sum()


def test_over_the_epochs_a_mixture_gives_each_row_its_weight():
    mixture = spec(dataset=[{"name": "a", "weight": 0.5}, {"name": "b", "weight": 2}])
    seen = Counter(row for epoch in range(2) for row in epoch_order([4, 3], mixture, epoch))
    assert seen == {0: 1, 1: 1, 2: 1, 3: 1, 4: 4, 5: 4, 6: 4}
