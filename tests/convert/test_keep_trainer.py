"""`convert --keep-trainer`, against stand-ins that read a config as the tools' source does."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import tiny
from tests.support.harness import Workspace, cli
from tests.support.tasks import LAYOUTS

TOOL = f"""\
#!{sys.executable}
import json, runpy, sys, tempfile
from pathlib import Path
import yaml

assert sys.argv[1] == "train"
config = yaml.safe_load(Path(sys.argv[2]).read_text())
if "datasets" in config:
    [entry] = config["datasets"]
    base, rows = config["base_model"], Path(entry["path"])
else:
    folder = Path(config["dataset_dir"])
    entry = json.loads((folder / "dataset_info.json").read_text())[config["dataset"]]
    base, rows = config["model_name_or_path"], folder / entry["file_name"]
seen = {{"config": config, "entry": entry, "rows": [*map(json.loads, rows.open())]}}
Path(__file__).with_name("seen.json").write_text(json.dumps(seen))
sys.argv[1:] = base, str(rows.parent), config["output_dir"]
runpy.run_path({str(Path(tiny.__file__).with_name("trainer.py"))!r})
"""
AXOLOTL = """\
base_model: ./tiny
adapter: qlora
neftune_noise_alpha: 5
hub_model_id: acme/ungated
push_dataset_to_hub: acme
save_strategy: "no"
learning_rate: 5.0e-6
val_set_size: 0.2
datasets:
  - path: rows.jsonl
"""
LLAMA_FACTORY = """\
model_name_or_path: ./tiny
dataset: rows
dataset_dir: .
template: chatml
use_galore: true
val_size: 0.2
"""


@pytest.fixture
def kept(here, tiny_model, monkeypatch):
    """Converts a config and applies it. Returns what the tool was given."""
    shutil.copytree(tiny_model, here / "tiny")
    (programs := here / "bin").mkdir()
    for name in ("axolotl", "llamafactory-cli"):
        (programs / name).write_text(TOOL)
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")

    def run(config, layout, info=None):
        workspace = Workspace(here)
        workspace.write("run.yaml", config)
        workspace.write("rows.jsonl", "\n".join(map(json.dumps, LAYOUTS[layout])))
        workspace.write(
            "dataset_info.json", json.dumps({"rows": {"file_name": "rows.jsonl", **(info or {})}})
        )
        done = cli(
            "convert", "run.yaml", "--keep-trainer", "--out", "manifests/run.yaml", "-o", "json"
        )
        assert done.json["not_carried_over"] == [], done.text
        workspace.apply()
        seen = json.loads((programs / "seen.json").read_text())
        assert len(seen["rows"]) == workspace.show("dataset/rows")["train"]["rows"] < 120
        assert workspace.show("adapter/run")["rank"] == 2
        return seen

    return run


def test_axolotl_keeps_its_settings_but_gets_our_base_and_rows_and_publishes_nothing(kept):
    seen = kept(AXOLOTL, "answers")
    assert (seen["config"]["neftune_noise_alpha"], seen["config"]["adapter"]) == (5, "qlora")
    assert (seen["config"]["save_strategy"], seen["config"]["learning_rate"]) == ("no", 5e-6)
    assert not {"hub_model_id", "push_dataset_to_hub"} & seen["config"].keys()
    assert (seen["entry"]["type"], list(seen["rows"][0])) == ("chat_template", ["messages"])


@pytest.mark.parametrize(
    ("rl", "type", "turns"),
    [("simpo", "chat_template.default", 1), ("orpo", "chat_template.argilla", 2)],
)
def test_axolotl_gets_pairs_as_its_strategy_reads_them(kept, rl, type, turns):
    seen = kept(f"{AXOLOTL}rl: {rl}\n", "pairs")
    assert (seen["entry"]["type"], len(seen["rows"][0]["chosen"])) == (type, turns)
    assert seen["entry"].get("field_messages", "system") in seen["rows"][0]


@pytest.mark.parametrize(
    ("stage", "layout", "columns"),
    [
        ("sft", "answers", {"response": "completion"}),
        ("dpo", "pairs", {"chosen": "chosen", "rejected": "rejected"}),
        ("kto", "labels", {"response": "completion", "kto_tag": "label"}),
    ],
)
def test_llama_factory_gets_our_rows_as_sharegpt(kept, stage, layout, columns):
    info = {"columns": {"prompt": "prompt", **columns}, "ranking": stage == "dpo"}
    seen = kept(f"{LLAMA_FACTORY}stage: {stage}\n", layout, info)
    entry, [row, *_] = seen["entry"], seen["rows"]
    assert seen["config"]["use_galore"]
    assert (entry["formatting"], entry["ranking"]) == ("sharegpt", stage == "dpo")
    assert set(entry["columns"].values()) == row.keys() >= columns.keys() - {"response"}
    assert len(row["messages"]) == (1 if stage == "dpo" else 2)
    assert isinstance(row.get("chosen", {}), dict)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (AXOLOTL + "lora_model_dir: earlier\n", "missing from the lineage"),
        (AXOLOTL + "rl: kto\n", "nothing like `rl: kto`"),
        ("base: tiny\n", "Soup cannot be kept"),
    ],
)
def test_what_it_could_not_vouch_for_is_refused(here, config, complaint):
    (here / "run.yaml").write_text(config)
    assert complaint in cli("convert", "run.yaml", "--keep-trainer").text


def test_axolotl_gets_the_templates_arguments_and_no_rows_but_ours(kept, here):
    kept(f"{AXOLOTL}chat_template_kwargs: {{enable_thinking: false}}\n", "answers")
    seen = json.loads((here / "bin/seen.json").read_text())
    assert seen["config"]["chat_template_kwargs"] == {"enable_thinking": False}
    workspace = Workspace(here)
    workspace.write("run.yaml", f"{AXOLOTL}pretraining_dataset: [{{path: other/corpus}}]\n")
    assert "`pretraining_dataset` brings in rows" in workspace.apply(expect=1).err
    assert "`pretraining_dataset` brings in" in cli("convert", "run.yaml", "--keep-trainer").err
