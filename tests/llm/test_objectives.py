"""Over trees, over padded rows and in any micro-batches, losses and gradients are those of trl."""

from collections import Counter
from types import SimpleNamespace
from typing import get_args

import pytest
import torch
from datasets import Dataset
from peft import get_peft_model
from transformers import AutoModelForCausalLM
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, KTOConfig, KTOTrainer

from soupctl_crds.training import DpoLoss, Lora
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.data.collator import collate_groups
from soupctl_reconcilers.llm.data.sequence import Tokens
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.loading import load_model
from soupctl_reconcilers.llm.train.methods.grpo import GRPO, token_loss
from soupctl_reconcilers.llm.train.preprocessing import Preprocessor
from soupctl_reconcilers.llm.train.schedule import epoch_order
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
    adapted = lora.attach(load_model(base, "fp32"), Lora(), seed=0)
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.03)
    return adapted


@quiet()
def trl_trainer(base, model, trainer, config, rows, folder, rewards=None, **settings):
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
        **({"reward_funcs": rewards} if rewards else {}),
        args=arguments,
        train_dataset=Dataset.from_list(rows),
        processing_class=Preprocessor(base, spec()).encoder.tokenizer,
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


def assert_same(model, preprocessor, examples, theirs, expected):
    wanted = gradient(theirs, expected)
    for layout, budget in (("prefix-tree", 1000), ("prefix-tree", 1), ("padded", 100)):
        objective = preprocessor.objective(
            model,
            preprocessor.spec,
            preprocessor.encoder,
            preprocessor.limit,
            layout,
            budget,
            model.disable_adapter,
        )
        loss, found = 0, 0
        for part in objective.losses(examples):
            loss, found = loss + part.item(), found + gradient(model, part)
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        assert (found - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("loss", get_args(DpoLoss))
def test_each_dpo_loss_is_trls(base, model, trl_dpo, loss):
    preprocessor = Preprocessor(base, spec(method="dpo", lossType=loss, beta=0.3))
    examples = [preprocessor.example(record) for record in PAIRS]
    trl_dpo.loss_types, trl_dpo.beta, trl_dpo.label_smoothing = [loss], 0.3, 0.1
    batch = padded([x.chosen[0] for x in examples] + [x.rejected[0] for x in examples])
    assert_same(
        model, preprocessor, examples, trl_dpo.model, trl_dpo.compute_loss(trl_dpo.model, batch)
    )


@pytest.mark.parametrize("rotation", [1, -1])
def test_the_kto_loss_is_trls(base, model, tmp_path, rotation):
    rows = [
        {"prompt": p, "completion": c, "label": bool(i % 2)} for i, (p, c, _) in enumerate(ROWS)
    ]
    theirs = trl_trainer(base, model, KTOTrainer, KTOConfig, rows, tmp_path, desirable_weight=2)
    preprocessor = Preprocessor(base, spec(method="kto", desirableWeight=2))
    records = LABELLED[::rotation]
    examples = [preprocessor.example(record) for record in records]
    crossed = [
        preprocessor.encoder.sequences(
            {"messages": [record["messages"][0], records[i - 1]["messages"][1]]}
        )[0]
        for i, record in enumerate(records)
    ]
    batch = padded([x.sequences[0] for x in examples]) | padded(crossed, "KL_")
    batch["label"] = torch.tensor([record["label"] for record in records])
    assert_same(
        model, preprocessor, examples, theirs.model, theirs.compute_loss(theirs.model, batch)
    )


@pytest.mark.filterwarnings("ignore")
def test_the_orpo_loss_is_trls_odds_ratio_and_the_loss_of_the_chosen_answers(base, model):
    from trl.experimental.orpo import ORPOTrainer

    preprocessor = Preprocessor(base, spec(method="orpo", beta=0.5))
    examples = [preprocessor.example(record) for record in PAIRS]
    batch = padded([x.chosen[0] for x in examples] + [x.rejected[0] for x in examples])
    labels = batch["input_ids"].masked_fill(batch.pop("completion_mask") == 0, -100)
    chosen, rejected = ORPOTrainer.get_batch_logps(model(**batch).logits, labels, True).chunk(2)
    settings = SimpleNamespace(beta=0.5, accelerator=SimpleNamespace(device="cpu"))
    preference = ORPOTrainer.odds_ratio_loss(settings, chosen, rejected)[0].mean()
    imitation = model(**{k: v[:3] for k, v in batch.items()}, labels=labels[:3]).loss
    assert_same(model, preprocessor, examples, model, imitation - preference)


def test_grpo_follows_the_advantage_and_is_drawn_to_the_reference():
    policy = torch.tensor([-1.0, -2.0, -3.0], requires_grad=True)
    reference, advantages = torch.tensor([-1.5, -2.0, -1.0]), torch.tensor([1.0, -2.0, 0.0])
    token_loss(policy, reference, advantages, beta=0.1).sum().backward()
    assert torch.allclose(policy.grad, 0.1 * (policy - reference) - advantages)


def test_the_gradient_of_grpo_is_trls_on_the_same_answers(base, model, tmp_path, monkeypatch):
    """trl samples, rewards and standardises. Its value leaves out the mean reward, and ours the
    mean advantage, which unequal lengths make other than zero."""
    rows = [{"prompt": [{"role": "user", "content": prompt}]} for prompt, _, _ in ROWS[:2]]

    def reward(completion_ids, **_):
        given.extend(float(sum(ids) % 7) for ids in completion_ids)
        return given

    given = []
    settings = {"num_generations": 3, "per_device_train_batch_size": 6, "max_completion_length": 5}
    theirs = trl_trainer(
        base,
        model,
        GRPOTrainer,
        GRPOConfig,
        rows,
        tmp_path,
        reward,
        beta=0.2,
        temperature=0.8,
        **settings,
    )
    theirs.model.train()
    theirs.current_gradient_accumulation_steps = 1
    batch = theirs._generate_and_score_completions([row for row in rows for _ in range(3)])
    answers = [
        ids[mask.bool()].tolist()
        for ids, mask in zip(batch["completion_ids"], batch["completion_mask"], strict=True)
    ]
    grpo = {"method": "grpo", "rewards": "contains", "generations": 3, "maxNewTokens": 5}
    preprocessor = Preprocessor(base, spec(beta=0.2, temperature=0.8, **grpo))
    examples = [preprocessor.example(chat(prompt, "x")) for prompt, _, _ in ROWS[:2]]
    sampled = [Tokens.of(examples[i // 3].chosen[0].ids, ids) for i, ids in enumerate(answers)]
    rewards = torch.tensor(given, dtype=torch.float64).view(2, 3)
    monkeypatch.setattr(GRPO, "_rollouts", lambda *_: (sampled, rewards))
    lengths = batch["completion_mask"].sum(1)
    left_out = (batch["advantages"] * lengths).sum() / lengths.sum() - rewards.mean()
    expected = theirs._compute_loss(theirs.model, batch) + left_out
    assert_same(model, preprocessor, examples, theirs.model, expected)


def test_a_pair_shares_its_prompt_and_stays_in_one_micro_batch(base, model):
    preprocessor = Preprocessor(base, spec(method="dpo"))
    groups = [preprocessor.example(record).sequences for record in PAIRS]
    found = list(collate_groups(model, groups, "prefix-tree", 1))
    assert sorted(members for members, _ in found) == [[0], [1], [2]]
    for (member,), micro in found:
        chosen, rejected = groups[member]
        assert micro.inputs["input_ids"].numel() <= len(chosen) + rejected.trained.sum()


def test_over_the_epochs_a_mixture_gives_each_row_its_weight():
    mixture = spec(dataset=[{"name": "a", "weight": 0.5}, {"name": "b", "weight": 2}])
    seen = Counter(row for epoch in range(2) for row in epoch_order([4, 3], mixture, epoch))
    assert seen == {0: 1, 1: 1, 2: 1, 3: 1, 4: 4, 5: 4, 6: 4}
