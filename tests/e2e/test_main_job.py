"""Manifests in; a trained, gated, signed and attested adapter out."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import soupctl
from tests.support.harness import WEIGHTS, cli
from tests.support.tiny import routing_rows

EVERYTHING = {
    "environment/default": "record",
    "model/tiny": "record",
    "dataset/tickets": "record",
    "adapter/router": "train",
    "gate/quality/router": "evaluate",
    "release/router": "publish",
}
KEYLESS = {"identity": "ci@example.com", "issuer": "https://issuer.example.com"}
EXTRAS = (
    *("torch", "transformers", "peft", "trl", "jinja2"),
    *("arro3", "lightkube", "nacl", "obstore", "openpyxl", "sigstore", "tuf"),
)


def test_an_adapter_learns_what_its_base_cannot_do_and_is_released(declared):
    declared.edit("adapter/router", {"train.maxSteps": 40})
    check = {"name": "accuracy", "metric": "exactMatch", "min": 0.9, "minGainOverBase": 0.5}
    declared.edit("gate/quality", {"checks": [check]})
    assert declared.plan().work == EVERYTHING

    process = declared.spawn("apply", "--auto-approve", "-o", "json")
    out, err = process.communicate()

    assert process.returncode == 0, err
    assert {c["address"]: c["work"] for c in json.loads(out)["resource_changes"]} == EVERYTHING
    assert "adapter/router: step 40/40, loss " in err
    assert "\x1b" not in err
    [result] = declared.show("gate/quality/router")["checks"]
    assert (result["status"], result["baseValue"]) == ("passed", 0)
    assert result["value"] >= 0.9
    assert (declared / "dist/router/current").read_text() == "1.0.0\n"
    assert (
        cli("verify", declared / "dist/router/1.0.0", "--key", declared / "keys/release.pub").code
        == 0
    )


def test_a_second_apply_does_nothing_and_leaves_every_file_as_it_was(applied):
    before = applied.files()
    assert applied.apply().work == {}
    assert applied.files() == before


def test_plan_writes_nothing_and_exits_2_only_when_asked(declared):
    before = declared.files()
    assert declared.plan().code == 0
    assert declared.plan("--detailed-exitcode").code == 2
    assert declared.files() == before


def test_the_plan_names_the_field_and_the_inputs_that_changed(applied):
    applied.edit("adapter/router", {"train.lora.rank": 8})
    applied.edit("release/router", {"version": "1.1.0"})
    applied.write_tickets(routing_rows(220))

    changes = {change["address"]: change for change in applied.plan().json["resource_changes"]}

    adapter = changes["adapter/router"]
    assert (adapter["action"], adapter["work"]) == ("replace", "train")
    assert adapter["reasons"][0] == {"path": "spec.train.lora.rank", "before": 16, "after": 8}
    assert adapter["reasons"][1]["path"] == "dataset/tickets"
    assert "model/tiny" not in changes
    text = applied.ok("plan").out
    assert "spec.train.lora.rank   16 -> 8" in text
    assert "+20 rows (220 in all)" in text
    assert "Plan: 0 to add, 4 to change, 0 to delete. 1 to train, 2 up to date." in text
    markdown = applied.ok("plan", "-o", "markdown").out
    assert "| replace | adapter/router | train" in markdown


def test_a_failed_gate_exits_4_signs_nothing_and_lets_others_finish(declared):
    declared.declare("gate/strict", {"checks": [{"name": "fit", "metric": "loss", "max": 0.0001}]})
    declared.duplicate("adapter/router", "adapter/weak", {"gates": ["strict"], "train.seed": 1})
    declared.duplicate("release/router", "release/weak", {"adapter": "weak"})

    result = declared.apply(expect=4)

    assert result.addresses("blocked") == {"gate/strict/weak", "release/weak"}
    assert not (declared / "dist/weak").exists()
    assert (declared / "dist/router/1.0.0/model.sig").exists()
    assert declared.show("gate/strict/weak")["checks"][0]["status"] == "failed"
    assert declared.apply(expect=4).work == {}
    assert declared.drift().code == 0


def test_a_failed_gate_leaves_the_last_good_release_in_place(applied):
    applied.edit("adapter/router", {"train.learningRate": 1e-6})
    applied.edit("gate/quality", {"checks.0.minGainOverBase": 0.1})
    applied.edit("release/router", {"version": "2.0.0"})
    applied.apply(expect=4)
    assert sorted(path.name for path in applied.root.glob("dist/router/*")) == ["1.0.0", "current"]
    assert (applied / "dist/router/current").read_text() == "1.0.0\n"


def test_a_changed_threshold_is_judged_without_the_training_stack(applied):
    applied.edit("gate/quality", {"checks.0.max": 0.0001})
    result = applied.run_without(EXTRAS, "apply", "--auto-approve", "-o", "json")
    assert (result.code, result.work) == (4, {"gate/quality/router": "judge"})
    assert "stays as it is" in result.json["blocked"][-1]["detail"]


def test_an_added_check_scores_only_itself(applied):
    checks = [
        *applied.spec("gate/quality")["checks"],
        {"name": "hits", "metric": "exactMatch", "min": 0, "maxRows": 5},
    ]
    applied.edit("gate/quality", {"checks": checks})
    result = applied.apply()
    assert result.work == {"gate/quality/router": "evaluate"}
    assert "hits: scoring the adapter on 5 rows" in result.err
    assert "fit: scoring" not in result.err


def test_the_base_is_scored_once_for_all_adapters(applied):
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    progress = applied.apply().err
    assert "scoring the adapter" in progress
    assert "scoring the base" not in progress


def test_retraining_a_published_version_is_blocked_before_it_trains(applied):
    applied.edit("adapter/router", {"train.seed": 1})
    before = applied.lock
    result = applied.apply(expect=4)
    assert result.work == {}
    assert "raise the version" in result.out
    assert applied.lock == before


def test_without_a_version_the_adapters_digest_names_the_release(applied):
    applied.edit("release/router", {"version": None})
    assert applied.apply().work == {"release/router": "publish"}
    digest = applied.show("adapter/router")["digest"]
    assert (applied / "dist/router/current").read_text().strip() == digest[7:19]


def test_without_a_terminal_or_approval_apply_refuses(declared):
    process = declared.spawn("apply")
    _, err = process.communicate()
    assert process.returncode == 1
    assert "--auto-approve" in err
    assert not (declared / "soupctl.lock").exists()


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1)])
def test_on_a_terminal_apply_asks_first(applied, answer, code):
    applied.edit("gate/quality", {"checks.0.max": 99})
    before = applied.lock
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    done = subprocess.run(
        [sys.executable, "-m", "soupctl", "apply"],
        cwd=applied / "data",
        stdin=theirs,
        capture_output=True,
    )
    os.close(ours), os.close(theirs)
    assert done.returncode == code
    assert (applied.lock == before) == (answer == "n")


def test_the_light_install_does_everything_but_train(applied, tmp_path):
    for command in (
        ["init", tmp_path / "new", "--data", "data/tickets.csv", "--model", "models/tiny"],
        ["validate"],
        ["plan"],
        ["drift"],
        ["status"],
        ["verify", "dist/router", "--key", "keys/release.pub"],
    ):
        result = applied.run_without(EXTRAS, *command)
        assert result.code == 0, result.text
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    result = applied.run_without(EXTRAS, "apply", "--auto-approve")
    assert result.code == 1
    assert "soupctl[train]" in result.err


@pytest.mark.parametrize(
    ("address", "changes", "extra"),
    [
        ("dataset/tickets", {"source": "data/tickets.parquet"}, "tables"),
        ("dataset/tickets", {"source": "s3://bucket/tickets.csv"}, "cloud"),
        ("release/router", {"version": "2", "sign": {"keyless": KEYLESS}}, "cloud"),
    ],
)
def test_the_light_install_names_the_extra_that_it_lacks(applied, address, changes, extra):
    pq.write_table(csv.read_csv(applied / "data/tickets.csv"), applied / "data/tickets.parquet")
    applied.edit(address, changes)
    result = applied.run_without(EXTRAS, "apply", "--auto-approve")
    assert (result.code, f"soupctl[{extra}]" in result.err) == (1, True), result.text


def test_every_adapter_is_checked_before_the_first_one_trains(declared):
    declared.duplicate("adapter/router", "adapter/short", {"train.maxLength": 4})
    declared.duplicate("adapter/router", "adapter/typo", {"train.lora.targetModules": ["qproj"]})
    result = declared.apply(expect=1)
    assert result.addresses("errors") == {"adapter/short", "adapter/typo"}
    assert "manifests/adapter-short.yaml:" in result.err
    assert result.work == {}


def test_a_model_without_a_template_is_given_one_by_its_manifest(declared):
    template = declared / "models/tiny/chat_template.jinja"
    template.rename(declared / "chat.jinja")
    assert "chatTemplate" in declared.apply(expect=1).err
    declared.edit("model/tiny", {"chatTemplate": "chat.jinja"})
    declared.apply()
    assert (declared / "dist/router/1.0.0/chat_template.jinja").read_text() == (
        declared / "chat.jinja"
    ).read_text()
    declared.write("chat.jinja", "{# edited #}" + (declared / "chat.jinja").read_text())
    assert declared.plan("--no-release").work["adapter/router"] == "train"


def test_show_marks_the_tokens_that_are_trained(declared):
    [first, *_] = declared.ok("show", "adapter/router", "--tokens", "-o", "json").json["tokens"]
    queue = routing_rows(first["row"])[-1][1]
    assert [piece["text"] for piece in first["pieces"] if piece["trained"]] == [
        f"{queue}<|im_end|>"
    ]
    assert f"⟦{queue}<|im_end|>⟧" in declared.ok("show", "adapter/router", "--tokens").out


def test_rows_that_the_adapter_was_trained_on_are_left_out_of_its_score(applied):
    seen = [(text.upper(), queue) for text, queue in routing_rows(200)]
    applied.write_tickets([*seen, *routing_rows(400)[200:]], "data/exam.csv")
    applied.duplicate(
        "dataset/tickets", "dataset/exam", {"source": "data/exam.csv", "holdout": None}
    )
    applied.edit("gate/quality", {"checks.0.dataset": "exam"})
    applied.apply()
    trained = applied.show("dataset/tickets")["train"]["rows"]
    sample = applied.show("gate/quality/router")["checks"][0]["sample"]
    assert (sample["overlap"], sample["rows"]) == (trained, 400 - trained)


def test_a_check_left_with_no_rows_is_an_error_at_plan_time(declared):
    declared.edit("dataset/tickets", {"holdout": None})
    assert "has no holdout" in declared.plan().err
    declared.edit("gate/quality", {"checks.0.dataset": "tickets"})
    result = declared.plan()
    assert result.code == 1
    assert "left with 0 of 200 rows" in result.err


def test_status_and_show_say_what_exists(applied):
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    states = {
        row["address"]: row["state"] for row in applied.ok("status", "-o", "json").json["resources"]
    }
    assert states == dict.fromkeys(EVERYTHING, "ready") | dict.fromkeys(
        ["adapter/other", "gate/quality/other"], "pending"
    )
    shown = applied.show("adapter/router")
    assert shown["identity"] == applied.entries["adapter/router"]["identity"]
    assert sorted(path.name for path in Path(shown["path"]).iterdir()) == [
        "adapter_config.json",
        WEIGHTS,
    ]
    for address in EVERYTHING:
        assert applied.entries[address]["identity"][7:19] in applied.ok("show", address).out


def test_init_writes_a_valid_workspace_and_overwrites_nothing(tmp_path):
    assert cli("init", tmp_path / "new").code == 0
    assert cli("validate", "-C", tmp_path / "new").out == "Valid: 6 resources.\n"
    assert not any(b"PRIVATE KEY" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    assert cli("init", tmp_path / "new").code == 1


@pytest.mark.parametrize(
    "arguments",
    [["plan", "--nope"], ["nope"], ["show"], ["verify"], ["plan", "-o", "xml"], []],
)
def test_bad_usage_exits_1_since_2_means_changes(arguments):
    result = cli(*arguments)
    assert result.code == 1
    assert "Usage" in result.err


def test_the_public_functions_do_the_main_job(declared):
    assert soupctl.plan(declared.root).to_json()["resource_changes"][0]["action"] == "create"
    assert soupctl.apply(declared.root).exit_code == 0
    assert soupctl.drift(declared.root).exit_code == 0
    assert (
        soupctl.verify(declared / "dist/router", key=declared / "keys/release.pub").version
        == "1.0.0"
    )
    with pytest.raises(soupctl.SoupError, match="no resource at"):
        soupctl.plan(declared.root, targets=["adapter/nope"])


def test_one_apply_loads_each_base_once(declared, monkeypatch):
    from transformers import AutoModelForCausalLM

    declared.remove("release/router")
    declared.edit("adapter/router", {"train.precision": "auto", "train.maxSteps": 1})
    for name in ("one", "two"):
        shutil.copytree(declared / "models/tiny", declared / name)
        declared.write(f"{name}/name.json", f'"{name}"')
        declared.declare(f"model/{name}", {"source": name})
    for name, model in (("a", "one"), ("b", "two"), ("c", "one")):
        declared.duplicate(
            "adapter/router", f"adapter/{name}", {"model": model, "train.seed": ord(name)}
        )
    declared.remove("adapter/router")
    loaded, load = [], AutoModelForCausalLM.from_pretrained

    def counted(folder, **options):
        loaded.append(folder.name)
        return load(folder, **options)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", counted)
    declared.apply()
    assert loaded == ["one", "two"]
