"""A converted run trains on the text that the other tool would have written."""

import json
import shutil

import pytest
from safetensors import safe_open

from tests.scaffold.reading import specs
from tests.support.harness import Workspace

AXOLOTL = "base_model: models/tiny\nadapter: lora\nlora_r: 2\nlora_alpha: 4\nlearning_rate: 1e-4\n"
FACTORY = "model_name_or_path: models/tiny\ndataset: rows\ndataset_dir: .\n"
SOUP = "base: models/tiny\ntraining: {quantization: none}\n"
ALPACA = {"instruction": "check my invoice", "input": "today", "output": "billing"}
TURNS = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "billing"}]


@pytest.fixture
def trainer(here, tiny_model):
    """The folder that the other tool runs in."""
    shutil.copytree(tiny_model, here / "models/tiny")
    (here / "dataset_info.json").write_text('{"rows": {"file_name": "rows.jsonl"}}')
    return Workspace(here)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def convert(trainer, config, rows, *options):
    trainer.write("rows.jsonl", lines(rows))
    trainer.write("run.yaml", config)
    result = trainer.ok(
        "convert", "run.yaml", "--out", "manifests/run.yaml", "-o", "json", *options
    )
    left = [each["setting"] for each in result.json["not_carried_over"]]
    return specs(result.json["manifests"]), left, " ".join(result.json["notes"])


def marked(trainer):
    """The first row, with what is trained in brackets."""
    [row, *_] = trainer.ok("show", "adapter/run", "--tokens", "-o", "json").json["tokens"]
    return "".join(f"[{p['text']}]" if p["trained"] else p["text"] for p in row["pieces"])


@pytest.mark.parametrize(
    ("config", "row", "ending"),
    [
        (
            AXOLOTL + "datasets: [{path: rows.jsonl, type: alpaca}]",
            ALPACA,
            "completes the request.\n\n### Instruction:\ncheck my invoice\n\n### Input:\ntoday"
            "\n\n### Response:\n[billing<|im_end|>]",
        ),
        (
            AXOLOTL + "datasets: [{path: rows.jsonl, type: alpaca}]\n"
            "special_tokens: {eos_token: <|im_start|>}",
            ALPACA | {"input": ""},
            "### Instruction:\ncheck my invoice\n\n### Response:\n[billing<|im_start|>]",
        ),
        (
            AXOLOTL + "datasets:\n  - path: rows.jsonl\n"
            '    type: {field_instruction: task, format: "{instruction}/{input}\\n"}',
            {"system": "brief\n", "task": "hello", "input": "today", "output": "billing"},
            "brief\nhello/today\n[billing<|im_end|>]",
        ),
        (
            AXOLOTL + "chat_template: chatml\n"
            "datasets: [{path: rows.jsonl, type: chat_template, field_messages: turns}]",
            {"turns": TURNS},
            "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n[billing<|im_end|>]",
        ),
        (
            FACTORY + "template: alpaca",
            ALPACA,
            "request.\n\n### Instruction:\ncheck my invoice\ntoday\n\n### Response:\n"
            "[billing<|im_end|>]",
        ),
        (
            SOUP + "data: {train: rows.jsonl, val_split: 0}",
            ALPACA,
            "check my invoice\ntoday<|im_end|>\n<|im_start|>assistant\n[billing<|im_end|>]",
        ),
    ],
)
def test_prompts_and_trained_tokens_are_the_originals(trainer, config, row, ending):
    convert(trainer, config, [row])
    assert marked(trainer).rstrip("\n").endswith(ending)


def test_columns_that_axolotl_reads_by_default_are_kept(trainer):
    tools = [{"type": "function", "function": {"name": "track", "parameters": {}}}]
    entry = "datasets: [{path: rows.jsonl, type: chat_template, field_messages: turns}]"
    found, _, _ = convert(trainer, AXOLOTL + entry, [{"turns": TURNS, "tools": tools}])
    assert found["Dataset"]["columns"] == {"messages": "turns", "tools": "tools"}


def test_a_format_without_tools_does_not_skip_their_turns(trainer):
    call = {"role": "assistant", "tool_calls": [{"name": "track", "arguments": {}}]}
    turns = [TURNS[0], call, {"role": "tool", "content": "late"}, TURNS[1]]
    entry = "chat_template: chatml\ndatasets: [{path: rows.jsonl, type: chat_template}]"
    convert(trainer, AXOLOTL + entry, [{"messages": turns}])
    refused = trainer.run("show", "adapter/run", "--tokens")
    assert (refused.code, "no place for tools" in refused.text) == (1, True), refused.text


@pytest.mark.parametrize(("rows", "take"), [("[:3]", 3), ("[:50%]", "50%"), ("[:9]", None)])
def test_a_cap_that_bites_becomes_a_sample_and_is_noted(trainer, rows, take):
    entry = f"datasets: [{{path: rows.jsonl, type: chat_template, split: 'train{rows}'}}]"
    found, left, notes = convert(trainer, AXOLOTL + entry, [{"messages": TURNS}] * 6)
    assert (found["Dataset"].get("take"), left) == (take, [])
    assert ("takes the first rows" in notes) == bool(take)


PACKED = AXOLOTL + "sample_packing: true\nmicro_batch_size: 2\nsequence_len: 500\n"
FIFTY_TOKENS = [{"messages": [turn | {"content": "word" * 20} for turn in TURNS]}]


def test_a_batch_of_packs_is_counted_in_rows(trainer):
    entry = "datasets: [{path: rows.jsonl, type: chat_template}]"
    found, left, notes = convert(trainer, PACKED + entry, FIFTY_TOKENS)
    assert (found["Adapter"]["train"]["batchSize"], left) == (20, [])
    assert "counts packs" in notes


@pytest.mark.parametrize(
    ("options", "expected"), [((), (2, ["sample_packing"])), (("--fetch",), (20, []))]
)
def test_rows_on_the_hub_are_measured_only_when_asked(trainer, hub, options, expected):
    hub.push("datasets/acme/chats", {"train.jsonl": lines(FIFTY_TOKENS).encode()})
    entry = "datasets: [{path: acme/chats, type: chat_template}]"
    found, left, _ = convert(trainer, PACKED + entry, [], *options)
    assert (found["Adapter"]["train"]["batchSize"], left) == expected


def test_a_run_that_adapts_only_parameters_trains_only_those(trainer):
    entry = "datasets: [{path: rows.jsonl, type: alpaca}]\nmax_steps: 1\n"
    convert(trainer, AXOLOTL + entry + "lora_target_parameters: [up_proj.weight]", [ALPACA])
    trainer.apply()
    names = safe_open(trainer.stored_weights("adapter/run"), "numpy").keys()
    assert {name.split(".lora_")[0].rpartition(".")[2] for name in names} == {"up_proj"}


def test_an_adapter_with_neither_layers_nor_parameters_is_refused(declared):
    declared.edit("adapter/router", {"train.lora.targetModules": []})
    assert "`targetModules` is empty" in declared.run("validate").err
