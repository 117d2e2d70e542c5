"""Each family as soupctl writes it, in the real llama.cpp, against transformers."""

import json

import httpx2
import pytest
import torch
from transformers import AutoTokenizer

from soupctl_reconcilers.formats.gguf import model as gguf_model
from soupctl_reconcilers.formats.gguf.architecture import UnsupportedError, architecture_of
from tests.formats.families import AWKWARD, FAMILIES, write_family
from tests.support.gguf_base import write_gguf_base
from tests.support.harness import program
from tests.support.llama import Router


@pytest.mark.parametrize("family", FAMILIES)
def test_it_has_the_tokens_and_the_probabilities_of_the_original(tmp_path, family, monkeypatch):
    monkeypatch.setattr(gguf_model, "_AT_ONCE", 3000)
    model, presets = write_family(folder := tmp_path / "base", family), tmp_path / "presets.ini"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    presets.write_text(f"[m]\nmodel = {write_gguf_base(folder, tmp_path / 'm.gguf')}\n")
    with Router(
        program("llama-server"), presets, "-fa", "off", "-ctk", "f32", "-ctv", "f32"
    ) as router:

        def post(path, **body):
            url = f"{router.url}/{path}"
            return httpx2.post(url, json={"model": "m", **body}, trust_env=False, timeout=60).json()

        for text in AWKWARD:
            messages = [{"role": "user", "content": text}]
            wanted = tokenizer.apply_chat_template(messages, return_dict=False)
            prompt = post("apply-template", messages=messages)["prompt"]
            assert post("tokenize", content=prompt, add_special=True)["tokens"] == wanted, text
        ids = tokenizer.encode(" ".join(AWKWARD))
        reply = post("completion", prompt=ids, n_predict=1, n_probs=20, grammar='root ::= "a"')
    found = {t["id"]: t["logprob"] for t in reply["completion_probabilities"][0]["top_logprobs"]}
    theirs = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    assert found == pytest.approx({token: float(theirs[token]) for token in found}, abs=5e-3)


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("Llama 2", {"model_type": "gpt2"}, "is a gpt2"),
        ("Llama 2", {"hidden_act": "relu"}, "the activation relu"),
        ("Llama 2", {"rope_parameters": {"rope_type": "dynamic"}}, "by `dynamic`"),
        ("Llama 2", {"quantization_config": {"bits": 4}}, "is saved quantized"),
        ("Qwen 3", {"use_sliding_window": True}, "sliding window"),
        ("Gemma 2", {"query_pre_attn_scalar": 7}, "other attention"),
    ],
)
def test_what_llamacpp_would_compute_otherwise_is_refused(tmp_path, family, changes, words):
    write_family(tmp_path, family)
    with pytest.raises(UnsupportedError, match=words):
        architecture_of(json.loads((tmp_path / "config.json").read_text()) | changes)


def test_a_config_from_before_transformers_5_means_the_same(tmp_path):
    write_family(tmp_path, "Gemma 3")
    new = json.loads((tmp_path / "config.json").read_text())
    old = {
        key: value for key, value in new.items() if key not in ("rope_parameters", "layer_types")
    }
    old |= {"rope_theta": 1e6, "rope_local_freq_base": 1e4, "sliding_window_pattern": 6}
    old |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    assert architecture_of(old) == architecture_of(new)
