"""Nothing is trained twice: renames, twins, rollbacks and fresh clones."""

import shutil

import pytest

from tests.support.harness import flip_a_byte
from tests.support.tiny import routing_rows


def current(workspace):
    return (workspace / "dist/router/current").read_text().strip()


def roll_back(workspace, monkeypatch):
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", "nowhere")
    result = workspace.run_without(
        ("torch", "transformers", "peft", "trl"), "apply", "--auto-approve", "-o", "json"
    )
    assert result.code == 0, result.text
    return result


def test_a_rename_is_a_move(applied):
    for old, new in (
        ("adapter/router", "adapter/triage"),
        ("model/tiny", "model/base"),
        ("dataset/tickets", "dataset/rows"),
    ):
        applied.duplicate(old, new)
        applied.remove(old)
    applied.edit("adapter/triage", {"model": "base", "train.dataset": "rows"})
    applied.edit("release/router", {"adapter": "triage"})
    result = applied.apply()
    moves = {
        c["previous_address"]: (c["action"], c["address"]) for c in result.json["resource_changes"]
    }
    assert moves == {
        "model/tiny": ("move", "model/base"),
        "dataset/tickets": ("move", "dataset/rows"),
        "adapter/router": ("move", "adapter/triage"),
        "gate/quality/router": ("move", "gate/quality/triage"),
    }
    assert "adapter/router" not in applied.entries
    assert applied.is_settled()


def test_a_rename_does_not_hide_drift(applied):
    applied.duplicate("model/tiny", "model/base", {"license": "mit"})
    applied.remove("model/tiny")
    applied.edit("adapter/router", {"model": "base"})
    flip_a_byte(applied / "models/tiny/model.safetensors")
    assert applied.apply(expect=3).addresses("resource_drift") == {"model/base"}


def test_two_adapters_with_one_meaning_train_once(declared):
    declared.duplicate("adapter/router", "adapter/twin")
    for work in (declared.plan().work, declared.apply().work):
        assert (work["adapter/router"], work["adapter/twin"]) == ("train", "reuse")
    assert work["gate/quality/twin"] == "judge"


@pytest.mark.parametrize("lock_reverted", [True, False])
def test_a_revert_is_a_rollback_without_torch_or_a_key(applied, monkeypatch, lock_reverted):
    before = applied.lock
    applied.edit("adapter/router", {"train.lora.rank": 4})
    applied.write_tickets(routing_rows(210))
    applied.edit("release/router", {"version": "2.0.0"})
    change = applied.commit()
    applied.apply()
    record = applied.commit()
    assert current(applied) == "2.0.0"

    applied.git("revert", "--no-edit", *([record] if lock_reverted else []), change)
    assert applied.drift().code == (3 if lock_reverted else 0)  # Then nothing names 2.0.0.
    work = roll_back(applied, monkeypatch).work

    assert work["release/router"] == "promote"
    assert current(applied) == "1.0.0"
    assert applied.lock == before


@pytest.mark.parametrize("address", ["model/tiny", "dataset/tickets"])
def test_a_revert_past_a_new_pin_is_a_rollback_although_the_source_stays_new(
    applied, monkeypatch, address
):
    applied.edit("dataset/tickets", {"pinned": True})
    applied.apply()
    applied.git("rm", "-r", "--cached", "models", "data")
    applied.write(".gitignore", "/dist/\n/models/\n/data/\n")
    applied.commit()
    if address == "model/tiny":
        flip_a_byte(applied / "models/tiny/model.safetensors")
    else:
        applied.write_tickets(routing_rows(210))
    applied.ok("lock", "--update", address, "--reason", "A new drop")
    applied.edit("release/router", {"version": "2.0.0"})
    applied.apply()
    applied.git("revert", "--no-edit", applied.commit())

    assert roll_back(applied, monkeypatch).work == {"release/router": "promote"}
    assert current(applied) == "1.0.0"
    assert applied.drift().addresses("resource_drift") == {address}
    applied.duplicate("adapter/router", "adapter/new", {"train.seed": 1})
    assert applied.apply(expect=3).addresses("resource_drift") == {address}


def test_a_reverted_hub_revision_is_a_rollback_even_if_it_must_be_fetched_again(
    declared, hub, tiny_model, monkeypatch
):
    files = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    old, new = hub.push("acme/tiny", files), hub.push("acme/tiny", files | {"extra.json": b"{}"})
    for revision, version in ((old, "1.0.0"), (new, "2.0.0")):
        declared.edit("model/tiny", {"source": "hf://acme/tiny", "revision": revision})
        declared.edit("release/router", {"version": version})
        change = declared.commit()
        declared.apply()
        declared.commit()
    declared.git("revert", "--no-edit", change)
    shutil.rmtree(hub.cache)
    assert roll_back(declared, monkeypatch).work["adapter/router"] == "reuse"
    assert current(declared) == "1.0.0"


def test_a_lost_lock_is_rebuilt_from_the_store(applied, monkeypatch):
    before = applied.lock
    (applied / "soupctl.lock").unlink()
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", "nowhere")
    assert set(applied.apply().work.values()) == {"record", "reuse", "judge"}
    assert applied.lock == before


def test_a_fresh_clone_tells_not_here_from_changed_and_from_verified(applied):
    clone = applied.clone()
    shutil.rmtree(clone / "models")
    assert clone.plan("--no-refresh", "--detailed-exitcode").code == 0
    assert clone.is_settled()
    absent = {"model/tiny", "adapter/router", "gate/quality/router", "release/router"}
    report = clone.drift()
    assert (report.code, report.addresses("unchecked")) == (1, absent)
    assert clone.drift("--skip", "model", "--skip", "adapter,gate,release").code == 0
    rows = clone.ok("status", "-o", "json").json["resources"]
    assert {row["address"] for row in rows if row["state"] == "not here"} == absent

    clone.edit("gate/quality", {"checks.0.max": 99})
    assert clone.plan("--no-refresh").work == {"gate/quality/router": "judge"}
    clone.apply()
    assert clone.is_settled()
    clone.write_tickets(routing_rows(150))
    assert clone.plan("--no-refresh", "--no-release").work["adapter/router"] == "train"


def test_a_fresh_clone_takes_an_adapter_from_its_verified_release_or_stops(applied):
    clone = applied.clone()
    clone.edit("release/router", {"version": "1.0.1"})
    assert "--replace adapter/router" in clone.apply(expect=1).err

    shutil.copytree(applied / "dist", clone / "dist")
    clone.ok("keygen", "keys/other.pub")
    clone.edit("release/router", {"sign.publicKey": "keys/other.pub"})
    assert "no verified release" in clone.apply(expect=1).err

    clone.edit("release/router", {"sign.publicKey": "keys/release.pub"})
    work = clone.apply().work
    assert (work["adapter/router"], work["gate/quality/router"]) == ("fetch", "evaluate")
    assert clone.drift().code == 0


def test_history_lists_past_identities_and_scores_across_a_rename(applied):
    first = applied.entries["adapter/router"]["identity"]
    applied.remove("release/router")
    applied.edit("adapter/router", {"train.seed": 1})
    applied.apply()
    applied.commit("Another seed")
    applied.duplicate("adapter/router", "adapter/triage")
    applied.remove("adapter/router")
    applied.apply()

    past = applied.ok("history", "adapter/triage", "-o", "json").json["history"]

    assert [(each["address"], each["commit"] and each["commit"]["subject"]) for each in past] == [
        ("adapter/triage", None),
        ("adapter/router", "Another seed"),
        ("adapter/router", "Release 1.0.0"),
    ]
    assert past[2]["identity"] == first
    assert past[1]["checks"][0]["value"] != past[2]["checks"][0]["value"]
    assert "fit" in applied.ok("history", "release/router").out


def test_the_twin_of_an_adapter_that_is_held_back_trains_itself(applied):
    applied.edit("adapter/router", {"train.seed": 1})
    applied.duplicate("adapter/router", "adapter/twin")
    assert applied.apply(expect=4).work["adapter/twin"] == "train"


def test_machines_that_share_no_store_may_each_seal_one_version(declared):
    declared.commit()
    other = declared.clone()
    declared.apply()
    other.apply()
    other.write("soupctl.lock", declared.lock)
    assert other.apply().work == {"release/router": "record"}
    assert other.drift("--skip", "adapter,gate").code == 0


def test_an_unrelated_monitor_is_no_move_of_a_protected_one(applied):
    watching = {"release": "router", "dataset": "tickets", "source": "logs/a.jsonl"}
    applied.declare("monitor/old", watching | {"lifecycle": {"preventDestroy": True}})
    applied.apply()
    applied.duplicate("monitor/old", "monitor/new")
    applied.remove("monitor/old")
    assert applied.plan().actions == {"monitor/new": "move"}
    applied.declare("monitor/new", watching | {"source": "logs/b.jsonl"})
    result = applied.plan()
    assert (result.code, result.addresses("blocked")) == (4, {"monitor/old"})
    assert result.actions == {"monitor/new": "create"}
