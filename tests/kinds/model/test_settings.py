"""What a Model says of its template and its stops holds through training and into the release."""

import json
import shutil

import pytest

from tests.support.harness import cli
from tests.support.tiny import CHAT_TEMPLATE

MODEL = """\
apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: tiny}
spec:
  source: models/tiny
  chatTemplate: template.jinja
  templateArgs: %s
"""
SWITCH = "{% if enable_thinking is false %}[thinking is off]{% endif %}{{ more | tojson }}"


def test_template_arguments_keep_the_types_that_they_were_written_with(declared):
    written = "{enable_thinking: false, more: [3, 0.5, '3', \"false\", 1.2.0, {on: TRUE}, null]}"
    typed = {"enable_thinking": False, "more": [3, 0.5, "3", "false", "1.2.0", {"on": True}, None]}
    declared.write("template.jinja", SWITCH + CHAT_TEMPLATE)
    declared.write("manifests/model-tiny.yaml", MODEL % written)
    assert "[thinking is off]" in declared.ok("show", "adapter/router", "--tokens").out
    declared.apply()
    served = json.loads((declared / "dist/router/1.0.0/serving.json").read_text())
    locked = declared.entries["model/tiny"]["outputs"]
    assert [json.dumps(each["templateArgs"], sort_keys=True) for each in (served, locked)] == [
        json.dumps(typed)
    ] * 2
    assert declared.is_settled()


def test_a_word_that_versions_of_yaml_disagree_on_is_refused(declared):
    declared.write("manifests/model-tiny.yaml", MODEL % "{enable_thinking: no}")
    assert "write `true` or `false`, or put it in quotes" in declared.run("validate").err


def test_the_plan_says_when_arguments_had_been_read_as_text(declared):
    declared.edit("model/tiny", {"templateArgs": {"enable_thinking": "false"}})
    declared.apply("--target", "model/tiny")
    declared.edit("model/tiny", {"templateArgs": {"enable_thinking": False}})
    assert "the same `templateArgs` are now read differently" in declared.run("plan").out


def test_a_merged_release_stops_where_its_gates_stopped(declared):
    from transformers import AutoTokenizer, GenerationConfig

    template = CHAT_TEMPLATE.replace("<|im_start|>", "").replace("<|im_end|>", "<|im_start|>")
    declared.edit("model/tiny", {"chatTemplate": template, "stopTokens": "<|im_start|>"})
    declared.edit("release/router", {"format": "merged"})
    declared.apply()
    release = declared / "dist/router/1.0.0"
    stops = GenerationConfig.from_pretrained(release).eos_token_id
    tokens = AutoTokenizer.from_pretrained(release).convert_ids_to_tokens(stops)
    assert set(tokens) == {"<|im_end|>", "<|im_start|>"}
    assert declared.drift().code == 0


@pytest.mark.parametrize(
    ("changes", "file", "reason"),
    [
        ({"architectures": ["BertModel"]}, "notes.txt", "is a `BertModel`"),
        ({"is_encoder_decoder": True}, "notes.txt", "is an encoder-decoder model"),
        ({}, "modules.json", "is an embedding model"),
    ],
)
def test_a_base_that_is_no_causal_language_model_is_refused_by_init_and_plan(
    declared, hub, tmp_path, changes, file, reason
):
    folder = declared / "models/tiny"
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / file).write_text("[]")
    hub.push("acme/embed", folder)
    results = [cli("init", tmp_path / "new", "--model", each) for each in (folder, "acme/embed")]
    results.append(declared.run("plan"))
    shutil.rmtree(folder)
    declared.edit("model/tiny", {"source": "hf://acme/embed"})
    for result in (*results, declared.run("plan")):
        assert (result.code, f"{reason}, and no causal language model" in result.text) == (1, True)
