"""Each format in its own consumer, against peft."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tests.kinds.release.test_withdrawal import REASON, withdraw
from tests.support.doubles.model_servers import complete, load
from tests.support.fixtures.servers import base_of
from tests.support.gguf_base import write_gguf_base
from tests.support.harness import program
from tests.support.llama import Router, ask, likeliest
from tests.support.releases import RELEASE, predicate, problems, verify

TEXT = "please check my invoice today"
UNEVEN = {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {"q_proj": 40}, "use_rslora": True}


def imported(workspace, family, tied, lora, dtype=torch.float32):
    """A random base of that family, and a random adapter for it. Returns their folders."""
    base, adapter = workspace / "base", workspace / "vendor"
    tokenizer = PreTrainedTokenizerFast.from_pretrained(base_of(workspace))
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=tied,
        initializer_range=0.2,
        eos_token_id=tokenizer.eos_token_id,
        bos_token_id=None,
        **sizes,
    )
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(base, max_shard_size="100KB")
    tokenizer.save_pretrained(base)
    settings = {"r": 4, "lora_alpha": 4, "target_modules": "all-linear", **lora}
    adapted = get_peft_model(model, LoraConfig(**settings))
    for name, weight in adapted.named_parameters():
        if weight.requires_grad and "lora_A" not in name:
            weight.data += 0.06 * torch.randn_like(weight)
    adapted.save_pretrained(adapter)
    workspace.edit("model/tiny", {"source": "base"})
    workspace.declare("adapter/router", {"model": "tiny", "import": {"source": "vendor"}})
    workspace.remove("gate/quality")
    workspace.edit(RELEASE, {"ungated": True})
    return base, adapter


def scores(base, model):
    return complete(
        model, PreTrainedTokenizerFast.from_pretrained(base), [{"role": "user", "content": TEXT}]
    )[1]


def in_llamacpp(base, release):
    presets, model = (
        release.parents[2] / "presets.ini",
        write_gguf_base(base, base.parent / "b.gguf"),
    )
    presets.write_text(f"[router]\nmodel = {model}\nlora = {release / 'adapter.gguf'}\n")
    with Router(program("llama-server"), presets) as router:
        return likeliest(ask(router, text=TEXT))


def in_mlx(base, release):
    mx, mlx_lm = pytest.importorskip("mlx.core"), pytest.importorskip("mlx_lm")
    model, _ = mlx_lm.load(str(base), adapter_path=str(release))
    messages = [{"role": "user", "content": TEXT}]
    ids = PreTrainedTokenizerFast.from_pretrained(base).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    return (
        torch.tensor(np.array(model(mx.array([ids]))[0, -1]))
        .log_softmax(-1)
        .topk(5)
        .values.tolist()
    )


def in_transformers(_, release):
    return scores(release, load(release)).topk(5).values.tolist()


CONSUMERS = {"gguf": in_llamacpp, "mlx": in_mlx, "merged": in_transformers}


@pytest.mark.parametrize(
    ("format", "family", "tied", "lora"),
    [
        *((each, "llama", True, UNEVEN) for each in CONSUMERS),
        *((each, "qwen3", False, {}) for each in CONSUMERS),
        ("gguf", "qwen2", False, {"target_modules": ["q_proj", "k_proj"]}),
        ("merged", "llama", False, {"use_dora": True, "modules_to_save": ["lm_head"]}),
    ],
)
def test_a_format_answers_as_peft_does(declared, format, family, tied, lora):
    base, adapter = imported(declared, family, tied, lora)
    declared.edit(RELEASE, {"format": format})
    declared.apply()
    release = declared / "dist/router/1.0.0"
    wanted, bare = (
        scores(base, load(base, each)).topk(5).values.tolist() for each in (adapter, None)
    )
    assert wanted != pytest.approx(bare, abs=0.1)
    assert CONSUMERS[format](base, release) == pytest.approx(wanted, abs=0.02)
    digest = declared.show("adapter/router")["digest"]
    assert verify(declared, release).json["digest"] == digest
    needs = predicate(release, "provenance")["buildDefinition"]["resolvedDependencies"]
    assert {"sha256": digest.removeprefix("sha256:")} in [each["digest"] for each in needs]
    assert declared.drift().code == 0


def test_a_merge_rounds_to_bf16_as_torch_does(declared):
    base, adapter = imported(declared, "llama", True, {}, torch.bfloat16)
    declared.edit(RELEASE, {"format": "merged"})
    declared.apply()
    exact = PeftModel.from_pretrained(load(base).float(), adapter).merge_and_unload().bfloat16()
    ours = load(declared / "dist/router/1.0.0").state_dict()
    assert (
        np.mean([(ours[name] == each).float().mean() for name, each in exact.state_dict().items()])
        > 0.999
    )


def test_second_formats_are_sealed_without_torch_and_a_merge_is_gated_again(
    applied, remote, monkeypatch
):
    monkeypatch.chdir(applied.root)
    drop = {"name": "fit", "metric": "loss", "max": 99, "maxDropFromRelease": 1}
    applied.edit("gate/quality", {"checks": [drop]})
    applied.apply()
    for format in ("gguf", "mlx"):
        applied.duplicate(RELEASE, f"release/{format}", {"format": format})
    light = applied.run_without(["torch", "transformers"], "apply", "--auto-approve")
    assert light.code == 0, light.text
    applied.duplicate(
        RELEASE, "release/whole", {"format": "merged", "publish": [remote.destination]}
    )
    assert applied.apply().work == {
        "adapter/router/merged": "merge",
        "gate/quality/router/merged": "evaluate",
        "release/whole": "publish",
    }
    plain, merged = (
        applied.show(f"gate/quality/router{end}")["checks"][0] for end in ("", "/merged")
    )
    assert merged["value"] == pytest.approx(plain["value"], abs=0.01)
    assert merged["key"] != plain["key"]
    assert applied.is_settled()
    for command in ("status", "graph", "report"):
        applied.ok(command)
    whole = remote.at("1.0.0").replace("router", "whole")
    assert len(verify(applied, whole).json["gates"]) == 2
    assert applied.drift().code == 0
    withdraw(applied, "1.0.0", "release/whole", erase=True)
    applied.apply()
    assert REASON in problems(verify(applied, whole))


@pytest.mark.parametrize(
    ("format", "lora", "words"),
    [
        ("gguf", {"useDora": True}, "with DoRA"),
        ("mlx", {"modulesToSave": ["lm_head"]}, "weights besides its updates"),
        ("mlx", {"targetModules": ["lm_head"]}, "a change to `lm_head`"),
    ],
)
def test_what_a_format_cannot_express_is_refused_before_training(declared, format, lora, words):
    declared.edit("adapter/router", {"train.lora": lora})
    declared.edit(RELEASE, {"format": format})
    assert words in declared.apply(expect=4).text
    assert "adapter/router" not in declared.entries


def test_a_change_to_tied_embeddings_cannot_be_merged(declared):
    imported(declared, "llama", True, {"target_modules": ["q_proj", "lm_head"]})
    declared.edit(RELEASE, {"format": "merged"})
    assert "ties to another layer" in declared.apply(expect=4).text


def test_a_sealed_version_keeps_its_format(applied):
    applied.edit(RELEASE, {"format": "gguf"})
    assert "was released as `peft`" in applied.apply(expect=4).text


def test_a_continuation_is_judged_by_the_shape_that_it_inherits(declared):
    parent = {"train.lora": {"useDora": True}, "train.maxSteps": 1, "gates": None}
    declared.duplicate("adapter/router", "adapter/parent", parent)
    declared.edit("adapter/router", {"train.from": "parent"})
    declared.edit(RELEASE, {"format": "gguf"})
    assert "cannot express an adapter with DoRA" in declared.apply(expect=4).text
    assert not (declared / "dist").exists()


def test_a_server_is_not_given_an_import_whose_scales_it_would_ignore(declared):
    imported(declared, "llama", True, UNEVEN)
    declared.declare("channel/prod", {"follow": ["router"]})
    for type, code, ignored in (("vllm", 0, 0), ("sglang", 4, 3)):
        server = {"channel": "prod", "type": type, "urls": ["http://127.0.0.1:1"], "dir": "served"}
        declared.declare("server/prod", server)
        planned = declared.run("plan")
        assert (planned.code, planned.text.count(f"`{type}` ignores")) == (code, ignored)


def test_a_child_has_its_parents_shape_before_either_is_trained(declared):
    declared.duplicate("adapter/router", "adapter/parent", {"train.lora.useDora": True})
    declared.edit("adapter/router", {"train.from": "parent"})
    declared.edit(RELEASE, {"format": "gguf"})
    planned = declared.run("plan")
    assert (planned.code, "`gguf` cannot express an adapter with DoRA" in planned.out) == (4, True)
