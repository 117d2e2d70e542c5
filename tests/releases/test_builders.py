import shutil

import pytest

from tests.support.channels import release_anew
from tests.support.harness import Workspace
from tests.support.releases import RELEASE

ADAPTER, GATE = "adapter/router", "gate/quality/router"


def turn_on(workspace, monkeypatch):
    kept = workspace.ok("keygen", workspace / "keys/builder.pub", "-o", "json").json["private_key"]
    monkeypatch.setenv(
        "SOUPCTL_BUILDER_KEY", str(shutil.move(kept, workspace.root.parent / "builder.key"))
    )
    builders = [{"publicKey": "keys/builder.pub"}]
    workspace.declare("workspace/default", {"builders": builders})


@pytest.fixture
def guarded(applied, monkeypatch):
    turn_on(applied, monkeypatch)
    applied.ok("store", "endorse")
    return applied


def plant(workspace, tmp_path, change):
    """Someone with no builder's key applies a change against the same store."""
    stranger = Workspace(shutil.copytree(workspace.root, tmp_path / "stranger"))
    stranger.declare("workspace/default", {"store": str(workspace / ".soupctl/store")})
    change(stranger)
    stranger.apply("--no-release")
    return stranger


def test_turning_it_on_retrains_nothing_and_seals_nothing_until_endorsed(applied, monkeypatch):
    turn_on(applied, monkeypatch)
    assert applied.is_settled()
    applied.edit(RELEASE, {"version": "1.0.1"})
    assert "store endorse" in applied.apply(expect=4).text
    assert set(applied.ok("store", "endorse", "-o", "json").json["endorsed"]) == {ADAPTER, GATE}
    applied.ok("gc", "--keep-days", "0", "--auto-approve")
    assert applied.apply().work == {RELEASE: "publish"}


def test_planted_weights_are_not_reused_but_a_builders_are(guarded, tmp_path):
    plant(guarded, tmp_path, lambda stranger: release_anew(stranger, "1.1.0"))
    guarded.commit()
    release_anew(guarded, "1.1.0")
    done = guarded.apply().work
    assert (done[ADAPTER], done[GATE]) == ("train", "evaluate")
    guarded.git("checkout", "soupctl.lock")
    assert guarded.plan().work[ADAPTER] == "reuse"


def test_a_planted_score_is_measured_again(guarded, tmp_path):
    def add_a_check(workspace):
        checks = workspace.spec("gate/quality")["checks"]
        more = {"name": "few", "metric": "loss", "max": 99, "maxRows": 5}
        workspace.edit("gate/quality", {"checks": [*checks, more]})

    plant(guarded, tmp_path, add_a_check)
    add_a_check(guarded)
    assert guarded.plan().work[GATE] == "evaluate"
    guarded.remove("workspace/default")
    assert guarded.plan().work[GATE] == "judge"


def test_a_good_record_counts_for_nothing_under_another_key(guarded, tmp_path):
    good = guarded.entries
    stranger = plant(guarded, tmp_path, lambda stranger: release_anew(stranger, "1.1.0"))
    lists, theirs = guarded / ".soupctl/store/lists", stranger.entries

    def folder(kind, key):
        return lists / kind / key.removeprefix("sha256:")

    def copy(kind, key, to):
        shutil.copytree(folder(kind, key), folder(kind, to), dirs_exist_ok=True)

    copy("builds", good[ADAPTER]["identity"], theirs[ADAPTER]["identity"])
    copy("signatures", good[ADAPTER]["build"]["record"], theirs[ADAPTER]["build"]["record"])
    for ours, planted in zip(
        *(each[GATE]["outputs"]["checks"] for each in (good, theirs)), strict=True
    ):
        copy("scores", ours["key"], planted["key"])
    release_anew(guarded, "1.1.0")
    assert guarded.apply("--target", ADAPTER).work[ADAPTER] == "train"
    assert guarded.plan().work[GATE] == "evaluate"


def test_a_machine_that_is_no_builder_trains_nothing(guarded, monkeypatch):
    monkeypatch.delenv("SOUPCTL_BUILDER_KEY")
    before = guarded.entries[ADAPTER]
    release_anew(guarded, "1.1.0")
    assert "SOUPCTL_BUILDER_KEY" in guarded.apply(expect=1).text
    assert guarded.entries[ADAPTER] == before
