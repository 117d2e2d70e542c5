"""Whichever path a model takes, its loss, gradients and answers are those of the stock model."""

import shutil

import numpy as np
import pytest
import torch
from peft import PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from soupctl_crds.adapter import Lora
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.data.collator import collate, token_losses
from soupctl_reconcilers.llm.data.encoder import encoder_for
from soupctl_reconcilers.llm.inference.scoring import Scorer
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.fallback import why_padded
from soupctl_reconcilers.llm.model.loading import load_model
from tests.llm.runs import chat, files, routing, run

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "llama": (GROUPED, None),
    "qwen2": (GROUPED, None),
    "qwen3": (GROUPED, None),
    "gemma2": (GROUPED | {"final_logit_softcapping": 2.0}, None),
    "phi3": ({}, None),
    "gpt2": ({}, None),
    "gpt_neox": ({}, None),
    "mistral": (GROUPED | {"sliding_window": 8}, "attention window"),
    "bloom": ({}, "bias by position"),
    "lfm2": (GROUPED | {"layer_types": ["conv", "full_attention"]}, "hybrid layers"),
    "mixtral": (GROUPED | {"num_local_experts": 4}, "router loss"),
}

SHARED = "a prefix that every row shares, and that is longer than one block of attention: "
RECORDS = [
    chat(SHARED + "hi", "one"),
    chat(SHARED + "hi", "one", "and then", "two"),
    chat(SHARED + "hi", "only"),
    chat(SHARED + "hi", "only"),
    chat(SHARED + "a longer question than the others", "three"),
    chat("unrelated", "four"),
]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request, base, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    shutil.copytree(base.folder, folder, dirs_exist_ok=True)
    tiny = AutoConfig.from_pretrained(base.folder)
    config = AutoConfig.for_model(
        request.param,
        vocab_size=tiny.vocab_size + 1,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=tiny.eos_token_id,
        pad_token_id=None,
        **ARCHITECTURES[request.param][0],
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return Base(folder, request.param)


def gradients(adapted, loss):
    trainable = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, trainable)])


def test_loss_and_gradients_are_those_of_each_row_alone(model):
    sequences = [
        sequence for record in RECORDS for sequence in encoder_for(model).sequences(record)
    ]
    borrowed = load_model(model, "fp32")
    fits_a_tree = why_padded(borrowed, max(map(len, sequences))) is None
    ours = lora.attach(borrowed, Lora(), seed=0).eval()
    for name, parameter in ours.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    stock = get_peft_model(
        AutoModelForCausalLM.from_pretrained(model.folder), ours.active_peft_config
    ).eval()
    stock.load_state_dict(ours.state_dict())

    expected = torch.zeros(())
    for sequence in sequences:
        ids = torch.as_tensor(sequence.ids, dtype=torch.long)[None]
        labels = ids.masked_fill(~torch.as_tensor(sequence.trained), -100)
        expected += stock(ids, labels=labels).loss * sequence.trained.sum()
    wanted = gradients(stock, expected)

    for layout in ["padded"] + ["prefix-tree"] * fits_a_tree:
        for budget in (20, 1000):
            loss = sum(
                token_losses(ours, p).sum() for p in collate(ours, sequences, layout, budget)
            )
            assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
            assert (gradients(ours, loss) - wanted).norm() < 1e-5 * wanted.norm()


def test_trains_on_the_right_path_and_answers_as_stock_peft_does(model, tmp_path):
    trained = run(model, tmp_path, maxSteps=2)
    if reason := ARCHITECTURES[model.digest][1]:
        assert trained.path == "padded"
        assert reason in trained.fallback_reason
    else:
        assert (trained.path, trained.fallback_reason) == ("prefix-tree", None)

    rows = [*routing(2), *enumerate(RECORDS[1:3], 3)]
    with Scorer(model, tmp_path / "adapter", "fp32") as scorer:
        answers = scorer.generate(rows, 4, Progress())
    stock = AutoModelForCausalLM.from_pretrained(model.folder)
    stock, encoder = PeftModel.from_pretrained(stock, tmp_path / "adapter"), encoder_for(model)
    for (_, record), answer in zip(rows, answers, strict=True):
        prompt = torch.as_tensor(encoder.prompt(record).ids.astype(np.int64))[None]
        new = stock.generate(input_ids=prompt, max_new_tokens=4)[0, prompt.shape[1] :]
        assert answer.text + "<|im_end|>" * answer.stopped == encoder.decode(new.tolist())


def test_grpo_samples_and_learns_on_either_path(model, tmp_path):
    settings = {"method": "grpo", "rewards": "contains", "maxNewTokens": 3, "generations": 3}
    trained = run(model, tmp_path, rows=2, reward=lambda answer, _: len(answer.text), **settings)
    assert trained.final_loss < -1


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("ignored", ["position_ids", "attention_mask"])
def test_the_probe_catches_a_model_that_ignores_part_of_the_tree(base, precision, ignored):
    model = load_model(base, precision)
    for layer in model.model.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            projection.weight.data = projection.weight.data * 10
    assert why_padded(model, 100) is None

    def ignore(_, arguments, keywords):
        return arguments, keywords | {ignored: None}

    model.register_forward_pre_hook(ignore, with_kwargs=True)
    assert "probe" in why_padded(model, 100)


def test_a_base_on_disk_trains_to_the_same_bytes(model, tmp_path):
    run(model, tmp_path / "whole", maxSteps=2)
    run(model, tmp_path / "streamed", maxSteps=2, execution={"offload": "disk"})
    assert files(tmp_path / "streamed") == files(tmp_path / "whole")
