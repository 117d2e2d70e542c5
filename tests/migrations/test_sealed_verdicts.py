"""What soupctl 0.2.0 signed keeps its verdict, and today's rules judge whatever comes next."""

import shutil

import pytest

from tests.support.exam import EXAM, declare_rows
from tests.support.harness import REPOSITORY, Workspace


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Six releases, of which only `sound` would be signed today."""
    monkeypatch.setattr("platform.machine", lambda: "other")  # Its packages are not today's.
    fixture = REPOSITORY / "tests/fixtures/verdicts-1"
    return Workspace(shutil.copytree(fixture, tmp_path / "stored"))


def test_it_plans_nothing_and_still_verifies(stored):
    before = stored.files()
    assert stored.is_settled()
    assert stored.plan("--no-refresh", "--detailed-exitcode").code == 0
    assert stored.apply().work == {}
    assert stored.drift().code == 0
    assert stored.files() == before
    stored.ok("verify", stored / "dist/constant", "--key", stored / "keys/release.pub")


def test_status_points_out_what_would_be_refused(stored):
    rows = stored.ok("status", "-o", "json").json["resources"]
    found = {row["address"]: " ".join(row["objections"]) for row in rows if row["objections"]}
    wanted = {
        "release/bought": "the adapter has seen the others",
        "release/constant": "0.84 against the commonest answer's 0.84 is no gain",
        "release/copies": "near copies",
        "release/percent": "`max` cannot be 50",
        "release/rewarded": "takes 51 of 60 rows",
    }
    assert {address for address in found if address.startswith("release/")} == wanted.keys()
    assert all(words in found[address] for address, words in wanted.items()), found
    assert "could fail" in found["release/percent"]
    assert {row["state"] for row in rows} == {"ready"}
    assert "today's rules would refuse it" in stored.ok("status").out


def test_a_lost_lock_and_a_rollback_keep_the_verdicts_and_score_nothing(stored):
    (stored / "soupctl.lock").unlink()
    assert not {"train", "evaluate"} & set(stored.apply().work.values())
    stored.edit("adapter/constant", {"train.maxSteps": 60})
    stored.edit("release/constant", {"version": "1.0.0"})
    assert set(stored.apply().work.values()) == {"reuse", "judge", "promote"}
    assert stored.is_settled()


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("constant", 4, "commonest answer"),
        ("percent", 4, "could fail"),
        ("copies", 1, "near copies"),
        ("bought", 1, "has seen the others"),
        ("sound", 0, "3.0.0 in dist"),
        ("rewarded", 4, "takes 51 of 60 rows"),
    ],
)
def test_a_new_version_is_judged_by_todays_rules_and_trains_nothing(stored, name, code, words):
    release = f"release/{name}"
    before = stored.spec(release)
    stored.ok("keygen", "keys/new.pub")
    stored.ok("lock", "--update", "environment/default", "--reason", "Another machine")
    stored.edit(release, {"version": "3.0.0", "sign.publicKey": "keys/new.pub"})
    result = stored.apply("--target", release, expect=code)
    assert words in result.text
    assert "train" not in result.work.values()
    assert (stored / f"dist/{name}/3.0.0").exists() == (code == 0)

    stored.declare(release, before)
    stored.apply("--target", release)


def test_a_gate_that_nothing_uses_stops_no_plan(stored):
    stored.declare("gate/spare", {"checks": [{"name": "a", "metric": "exactMatch", "max": 50}]})
    assert stored.is_settled()


def test_a_rollback_is_not_stopped_by_too_few_rows_for_a_check_that_came_later(stored):
    stored.ok("lock", "--update", "environment/default", "--reason", "Another machine")
    declare_rows(stored, "few", EXAM[:12], holdout={"share": 0.3})
    gate = f"gate/{stored.spec('adapter/constant')['gates'][0]}"
    few = {"name": "few", "metric": "loss", "dataset": "few", "split": "holdout", "max": 99}
    stored.edit(gate, {"checks": [*stored.spec(gate)["checks"], few]})
    only = ("--target", "release/constant")
    assert "and needs 10" in stored.apply(*only, expect=1).err

    stored.edit("adapter/constant", {"train.maxSteps": 60})
    stored.edit("release/constant", {"version": "1.0.0"})
    assert stored.apply(*only).work["release/constant"] == "promote"
    assert stored.plan(*only).work == {}
