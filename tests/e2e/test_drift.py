"""Undeclared differences: `drift` and `apply` both notice, and `apply` writes nothing."""

import json
import shutil

import pytest

from soupctl.engine.state.lockfile import Lock
from tests.support.harness import WEIGHTS, flip_a_byte
from tests.support.tiny import routing_rows


def refuses(workspace, address, *words):
    """With a training pending, which is what must not start."""
    workspace.duplicate("adapter/router", "adapter/pending", {"train.seed": 7})
    before = workspace.files()
    for result in (workspace.drift(), workspace.apply(expect=3)):
        assert result.code == 3, result.text
        [finding, *_] = [
            found for found in result.json["resource_drift"] if found["address"] == address
        ]
        for word in words:
            assert word in f"{finding['detail']} {finding['remedy']}"
    assert workspace.files() == before
    workspace.remove("adapter/pending")
    return True


@pytest.fixture
def newer_peft(tmp_path, monkeypatch):
    """Makes peft 99.0 the version that is found first."""
    (metadata := tmp_path / "site/peft-99.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: peft\nVersion: 99.0\n")
    monkeypatch.syspath_prepend(tmp_path / "site")


def test_an_untouched_workspace_has_no_drift(applied):
    assert applied.ok("drift").out == "No drift: 6 resources checked.\n"
    assert "resource_changes" not in applied.drift().json


def test_pending_changes_are_not_drift(applied):
    applied.write_tickets(routing_rows(150))
    applied.edit("adapter/router", {"train.seed": 1})
    assert applied.drift().code == 0


def test_edited_base_weights_are_drift(applied):
    flip_a_byte(applied / "models/tiny/model.safetensors")
    assert refuses(
        applied, "model/tiny", "model.safetensors", "expected", "found", "lock --update model/tiny"
    )


def test_an_edited_chat_template_is_drift(applied):
    applied.write("models/tiny/chat_template.jinja", "{{ messages }}")
    assert refuses(applied, "model/tiny", "chat_template.jinja")


def test_a_declared_change_does_not_smuggle_in_altered_weights(applied):
    flip_a_byte(applied / "models/tiny/model.safetensors")
    applied.edit(
        "model/tiny", {"license": "mit", "trustRemoteCode": True, "source": "./models/tiny/"}
    )
    assert refuses(applied, "model/tiny", "model.safetensors")


def test_an_edited_pinned_dataset_is_drift_until_it_is_pinned_anew(applied):
    applied.edit("dataset/tickets", {"pinned": True})
    applied.apply()
    old = applied.show("dataset/tickets")["digest"]
    applied.write_tickets(routing_rows(150))
    assert refuses(applied, "dataset/tickets", "data/tickets.csv", "lock --update dataset/tickets")

    assert "reason" in applied.run("lock", "--update", "dataset/tickets").err
    applied.ok("lock", "--update", "dataset/tickets", "--reason", "Fewer rows")

    new = applied.show("dataset/tickets")["digest"]
    assert applied.entries["dataset/tickets"]["build"]["update"] == {
        "old": old,
        "new": new,
        "reason": "Fewer rows",
    }
    assert applied.drift().code == 0
    assert applied.plan("--no-release").work["adapter/router"] == "train"


def test_a_changed_package_is_drift_only_where_it_would_be_used(applied, newer_peft):
    assert refuses(applied, "environment/default", "peft", "found 99.0")
    assert applied.run("env", "check").code == 3
    assert applied.is_settled()
    applied.apply()


def test_a_new_pin_retrains_nothing_but_an_unsealed_release_is_scored_again(applied, newer_peft):
    applied.ok("lock", "--update", "environment/default", "--reason", "Upgrade peft")
    assert applied.run("env", "check").code == 0
    assert applied.is_settled()
    applied.edit("release/router", {"version": "1.0.1"})
    assert applied.apply().work == {"gate/quality/router": "evaluate", "release/router": "publish"}


def test_a_platform_without_a_pin_may_plan_but_not_train(applied, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    assert (applied.plan().code, applied.drift().code) == (0, 0)
    assert "riscv64-cpu has no pin" in applied.apply(expect=3).out
    applied.ok("lock", "--update", "environment/default", "--reason", "A new runner")
    assert len(applied.show("environment/default")["pins"]) == 2


def test_edited_bounds_are_a_change_that_env_export_honours(applied, request):
    pinned = next(iter(applied.show("environment/default")["pins"].values()))["packages"]
    assert f"peft=={pinned['peft']}\n" in applied.ok("env", "export").out
    applied.declare("environment/default", {"packages": ["PEFT >= 99"]})
    exported = applied.ok("env", "export").out
    assert "peft>=99\n" in exported
    assert f"trl=={pinned['trl']}\n" in exported
    assert applied.drift().code == 0
    assert "env export" in applied.apply(expect=1).err

    assert applied.run_without(("torch",), "apply", "--auto-approve").code == 0  # On a laptop.
    request.getfixturevalue("newer_peft")
    assert applied.apply().work == {"environment/default": "record"}
    assert applied.run("env", "check").code == 0


def test_an_altered_stored_adapter_is_drift_and_is_never_accepted(applied):
    flip_a_byte(applied.stored_weights())
    assert refuses(applied, "adapter/router", WEIGHTS, "--repair", "--replace adapter/router")
    assert applied.run("lock", "--update", "adapter/router", "--reason", "Trust me").code == 1


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            lambda folder: flip_a_byte(folder / "1.0.0" / WEIGHTS),
            f"dist/router/1.0.0/{WEIGHTS} is altered",
        ),
        (lambda folder: (folder / "1.0.0/extra.py").touch(), "extra.py was added"),
        (lambda folder: (folder / "1.0.0/model.sig").unlink(), "model.sig is missing"),
        (lambda folder: shutil.rmtree(folder.parent), "dist/router/1.0.0 is gone"),
        (lambda folder: (folder / "current").write_text("6.6.6"), "which is no release"),
    ],
)
def test_a_damaged_release_is_drift_that_repair_mends(applied, damage, words):
    before = applied.files()
    damage(applied / "dist/router")
    assert refuses(applied, "release/router", words)
    assert applied.apply("--repair").json["repaired"] == ["release/router"]
    assert applied.files() == before


def test_an_earlier_version_is_watched_too(applied):
    applied.edit("release/router", {"version": "1.0.1"})
    applied.apply()
    flip_a_byte(applied / "dist/router/1.0.0/README.md")
    assert "1.0.0/README.md" in applied.drift().json["resource_drift"][0]["detail"]
    applied.apply("--repair")
    assert applied.drift().code == 0


@pytest.fixture
def failed(applied):
    applied.edit("gate/quality", {"checks.0.max": 0.5})
    applied.edit("release/router", {"version": "1.0.1"})
    applied.apply(expect=4)
    return applied


def test_a_failed_verdict_edited_in_the_lock_is_drift(failed):
    failed.write(
        "soupctl.lock",
        failed.lock.replace(b'"failed"', b'"passed"').replace(
            b'"passed": false', b'"passed": true'
        ),
    )
    assert refuses(failed, "gate/quality/router", "restore the lockfile from git")
    failed.commit()
    assert failed.clone().plan("--no-refresh").code == 3


def test_a_forged_score_with_a_valid_checksum_is_not_believed(failed):
    lock = Lock.read(failed.root)
    entry = lock.entries["gate/quality/router"]
    [check] = entry.outputs["checks"]
    check["value"] = check["adapterScore"]["value"] = 0.1
    check["status"], entry.outputs["passed"] = "passed", True
    lock.write(lock.entries | {"gate/quality/router": entry.with_build()})
    assert refuses(failed, "gate/quality/router", "not one that the store has")

    failed.commit()
    clone = failed.clone()
    shutil.copytree(failed / "dist", clone / "dist")
    clone.edit("release/router", {"version": "1.0.0"})
    clone.duplicate("release/router", "release/forged")
    clone.apply(expect=4)
    assert not (clone / "dist/forged").exists()


def test_a_hyperparameter_edited_in_the_lock_is_drift(applied):
    lock = json.loads(applied.lock)
    lock["resources"]["adapter/router"]["spec"]["train"]["seed"] = 5
    applied.write("soupctl.lock", json.dumps(lock))
    assert refuses(applied, "adapter/router", "its own identity")


def test_drift_elsewhere_does_not_hold_up_a_target(applied):
    flip_a_byte(applied / "dist/router/1.0.0/README.md")
    applied.duplicate("adapter/router", "adapter/urgent", {"train.seed": 1})
    assert applied.apply("--target", "adapter/urgent").work == {"adapter/urgent": "train"}


@pytest.mark.parametrize(
    "store", [".soupctl/store", "./.soupctl/store/", "data/../.soupctl/store", None]
)
def test_one_place_is_one_store_however_it_is_spelt(applied, store, tmp_path):
    applied.plan("--out", tmp_path / "plan")
    applied.declare("workspace/main", {"store": store or str(applied / ".soupctl/store")})
    applied.apply(tmp_path / "plan")
    shutil.rmtree(applied / "dist")
    assert refuses(applied, "release/router", "dist/router/1.0.0 is gone")
