"""Wrapped, fused, quantized and mixed bases: each release loads, or is refused before it trains."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from tests.support.exam import set_checks
from tests.support.harness import WEIGHTS
from tests.sweeps import zoo
from tests.sweeps.models import declare, load_release, try_architecture

FIT = {"name": "fit", "metric": "loss", "max": 99}


def on(workspace, architecture, **train):
    zoo.write_architecture(workspace / "models/tiny", architecture)
    set_checks(declare(workspace, steps=3, **train), FIT)
    return workspace


@pytest.mark.parametrize(
    "architecture",
    [
        "Qwen3_5ForConditionalGeneration",
        "Mistral3ForConditionalGeneration",
        "Gemma3ForConditionalGeneration",
        "Gemma4ForConditionalGeneration",
        "Llama4ForConditionalGeneration",
        "GraniteMoeHybridForCausalLM, dense",
        "MixtralForCausalLM",
    ],
)
def test_a_release_loads_in_stock_peft_and_is_imported_again(workspace, architecture):
    _, adapts_experts = try_architecture(workspace, architecture)
    assert (adapts_experts == "yes") == (architecture == "MixtralForCausalLM")


@pytest.mark.parametrize(
    ("architecture", "lora", "layers"),
    [
        ("Phi3ForCausalLM", {"targetModules": ["q_proj", "v_proj"]}, {"qkv_proj"}),
        (
            "Qwen3MoeForCausalLM",
            {"targetModules": ["gate_proj", "up_proj", "down_proj"]},
            {"experts"},
        ),
        (
            "LlamaForCausalLM",
            {"targetModules": r".*\.1\.self_attn\.[qk]_proj"},
            {"q_proj", "k_proj"},
        ),
        (
            "GptOssForCausalLM",
            {"targetModules": "q_proj", "targetParameters": "experts.down_proj"},
            {"q_proj", "experts"},
        ),
    ],
)
def test_targets_reach_fused_layers_and_experts(workspace, architecture, lora, layers):
    on(workspace, architecture, lora=lora)
    if "qkv_proj" in layers:
        assert "fuses `q_proj` and `v_proj` into `qkv_proj`" in workspace.ok("plan").out
    workspace.apply()
    names = (name.replace(".base_layer", "") for name in load_release(workspace, architecture))
    assert {name.split(".")[-3] for name in names} == layers


def test_a_merge_of_adapted_experts_is_refused_at_plan(workspace):
    on(workspace, "Qwen3MoeForCausalLM").duplicate("adapter/router", "adapter/b", {"train.seed": 1})
    sources = [{"adapter": name, "weight": 0.5} for name in ("router", "b")]
    workspace.declare("adapter/both", {"model": "tiny", "merge": {"sources": sources}})
    result = workspace.run("plan")
    assert (result.code, "it has adapted experts" in result.text) == (1, True), result.text


def test_a_base_that_is_saved_quantized_is_gated(declared, tiny_model):
    four_bits = BitsAndBytesConfig(load_in_4bit=True)
    model = AutoModelForCausalLM.from_pretrained(tiny_model, quantization_config=four_bits)
    model.save_pretrained(declared / "models/tiny")
    declared.apply()
    declared.edit("adapter/router", {"train.quantization": "4bit"})
    assert "cannot be quantized again" in declared.apply("--no-release", expect=1).err


def test_a_stop_token_that_the_base_never_trained_is_a_notice_before_training(declared):
    assert "never trained" not in declared.ok("plan").out
    path = declared / "models/tiny/model.safetensors"
    weights = load_file(path)
    stop = json.loads(path.with_name("config.json").read_text())["eos_token_id"]
    for layer in ("lm_head", "model.embed_tokens"):
        weights[f"{layer}.weight"][stop] = 0
    save_file(weights, path, {"format": "pt"})
    notice = (
        "stop token `<|im_end|>`, so answers may not end: add `lm_head` to `lora.modulesToSave`"
    )
    assert notice in declared.ok("plan").out
    declared.edit("adapter/router", {"train.lora.modulesToSave": "lm_head"})
    assert "never trained" not in declared.ok("plan").out


def test_an_import_that_changes_nothing_is_refused(applied):
    path = shutil.copytree(applied / "dist/router/1.0.0", applied / "vendor") / WEIGHTS
    weights = {n: torch.zeros_like(w) if "lora_B" in n else w for n, w in load_file(path).items()}
    path.unlink()
    save_file(weights, path)
    applied.declare("adapter/idle", {"model": "tiny", "import": {"source": "vendor"}})
    (applied / "vendor/model.sig").unlink()
    assert "changes nothing" in applied.apply(expect=1).err


def test_a_stored_build_that_fails_the_load_check_is_not_released(workspace, monkeypatch):
    on(workspace, "Qwen3_5ForConditionalGeneration")
    with monkeypatch.context() as patch:  # As earlier versions did, load only its text part.
        patch.setattr("soupctl_reconcilers.llm.model.loading._named_class", lambda _: None)
        patch.setattr("soupctl_reconcilers.llm.model.loading._held", {})
        workspace.apply("--no-release")
    assert "apply --replace adapter/router" in workspace.apply(expect=1).err
    assert not (workspace / "dist").exists()
    workspace.apply("--replace", "adapter/router")
    assert "language_model" in load_release(workspace, "Qwen3_5ForConditionalGeneration")[0]
