"""LoRA's variants, quantized bases, validation and divergence."""

import json
import sys
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.support.tasks import (
    LAYOUTS,
    ROUTER,
    add_adapter,
    add_dataset,
    details,
    held_out,
    holdout_loss,
)


def tie_embeddings(studio):
    model = AutoModelForCausalLM.from_pretrained(studio / "models/tiny")
    model.config.tie_word_embeddings = True
    model.lm_head.weight = model.model.embed_tokens.weight
    model.save_pretrained(studio / "models/tiny")


def test_each_variant_gives_other_weights_that_reload_to_what_was_trained(studio):
    variants = {
        "plain": {},
        "rslora": {"useRslora": True},
        "dora": {"useDora": True},
        "saved": {"modulesToSave": ["lm_head", "input_layernorm", "o_proj"]},
    }
    for name, lora in variants.items():
        add_adapter(studio, f"adapter/{name}", lora=lora)
    studio.apply()
    losses = {name: studio.show(f"adapter/{name}")["validationLoss"] for name in variants}
    assert len(set(losses.values())) == len(variants)
    for name, loss in losses.items():
        assert holdout_loss(studio, f"adapter/{name}") == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(("module", "precision"), [("embed_tokens", "fp32"), ("lm_head", "bf16")])
def test_trained_embeddings_stay_tied_to_the_output_layer(studio, module, precision):
    tie_embeddings(studio)
    add_adapter(studio, lora={"modulesToSave": module}, precision=precision)
    studio.apply()
    base = AutoModelForCausalLM.from_pretrained(studio / "models/tiny")
    before = base.lm_head.weight.clone()
    loaded = PeftModel.from_pretrained(base, studio.show(ROUTER)["path"])
    head, embeddings = loaded.get_output_embeddings(), loaded.get_input_embeddings()
    assert torch.equal(head.weight, embeddings.weight)
    assert (head.weight - before).abs().max() > 5e-3
    tolerance = 1e-4 if precision == "fp32" else 2e-2
    assert holdout_loss(studio) == pytest.approx(
        studio.show(ROUTER)["validationLoss"], rel=tolerance
    )


def test_the_reference_has_none_of_the_modules_that_are_trained_whole(studio):
    add_dataset(studio, "pairs")
    lora = {"modulesToSave": "lm_head", "targetModules": "q_proj", "alpha": 1e-9}
    add_adapter(studio, method="dpo", dataset="pairs", lora=lora)
    studio.apply()
    (_, first), (_, second) = details(studio)["curve"]
    assert second < first - 1e-3


@pytest.mark.parametrize(
    ("train", "complaint"),
    [
        ({"lora": {"modulesToSave": "embed_token"}}, "did you mean `embed_tokens`?"),
        ({"lora": {"modulesToSave": "q_proj", "targetModules": "q_proj"}}, "both adapted and"),
        ({"lora": {"modulesToSave": "q_proj"}, "quantization": "4bit"}, "is quantized"),
    ],
    ids=range(3),
)
def test_a_module_that_cannot_be_saved_is_refused(studio, train, complaint):
    add_adapter(studio, **train)
    assert complaint in studio.apply(expect=1).err


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_an_adapter_of_a_quantized_base_improves_the_whole_one(studio, bits):
    add_adapter(studio, "adapter/whole", maxSteps=1)
    add_adapter(studio, quantization=bits, maxSteps=8)
    assert "bitsandbytes" not in studio.apply().err
    ours, whole = (details(studio, a)["curve"][0][1] for a in (ROUTER, "adapter/whole"))
    assert 0 < abs(ours - whole) < 0.1 * whole
    assert holdout_loss(studio) < holdout_loss(studio, None) / 2
    assert "bitsandbytes" in details(studio)["environment"]["packages"]
    config = json.loads(Path(studio.show(ROUTER)["path"], "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == "tiny"


def test_each_setting_of_the_optimizer_gives_other_weights(studio):
    settings = {"optimizer": "adamw8bit", "adamBeta1": 0.5, "adamBeta2": 0.5, "adamEpsilon": 1e-3}
    train = {
        "maxSteps": 3,
        "batchSize": 2,
        "lora": {"rank": 64},
        "execution": {"validationRows": 0},
    }
    add_adapter(studio, **train)
    for key, value in (settings | {"warmupSteps": 3}).items():
        add_adapter(studio, f"adapter/{key.lower()}", **train, **{key: value})
    studio.apply()
    adapters = [entry for address, entry in studio.entries.items() if "adapter/" in address]
    assert len({entry["outputs"]["digest"] for entry in adapters}) == 6
    add_adapter(studio, **train, optimizer="adamw", adamBeta1=0.9)
    assert studio.is_settled()


@pytest.mark.parametrize("train", [{"quantization": "4bit"}, {"optimizer": "adamw8bit"}], ids=str)
def test_a_setting_that_lacks_bitsandbytes_names_the_extra(studio, monkeypatch, train):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    add_adapter(studio, **train)
    assert "soupctl[qlora]" in studio.apply(expect=1).err


def test_validation_changes_neither_the_identity_nor_the_bytes(studio):
    settings = {"maxSteps": 5, "lora": {"dropout": 0.2}, "maxLength": 30}
    add_adapter(studio, execution={"validationSteps": 2}, **settings)
    studio.apply()
    first = studio.show(ROUTER)
    assert [step for step, _ in details(studio)["validationCurve"]] == [2, 4, 5]
    assert details(studio)["validationCurve"][-1][1] == first["validationLoss"]

    rows, held = list(LAYOUTS["answers"]), held_out(studio)
    rows[held[0][0] - 1] = rows[held[0][0] - 1] | {"completion": "far too long " * 20}
    add_dataset(studio, "answers", rows)
    assert ROUTER not in studio.plan().work
    studio.apply("--replace", ROUTER)
    assert details(studio)["validationRows"] == len(held) - 1

    add_adapter(studio, execution={"validationRows": 0}, **settings)
    studio.apply("--replace", ROUTER)
    assert "validationLoss" not in studio.show(ROUTER)
    assert studio.show(ROUTER)["digest"] == first["digest"]


@pytest.mark.parametrize(
    "train",
    [{}, {"method": "grpo", "rewards": {"builtin": "regex", "pattern": " "}, "maxNewTokens": 2}],
    ids=["sft", "grpo"],
)
def test_a_loss_that_is_not_finite_stops_the_run_and_records_nothing(studio, train):
    add_adapter(studio, learningRate=1e30, maxSteps=4, **train)
    assert "not finite" in studio.apply(expect=1).err
    assert ROUTER not in studio.entries
    assert studio.plan().work == {ROUTER: "train"}


def test_a_gpu_that_torch_cannot_use_is_refused_rather_than_left_idle(declared, monkeypatch):
    monkeypatch.setattr("soupctl_reconcilers.hardware.host.accelerator", lambda: "cuda")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    assert "has a GPU, and torch cannot use it" in declared.apply(expect=1).err
