"""`maxDropFromRelease`: against what was last published, and never against the candidate."""

import shutil

import pytest

from tests.support.exam import ACCURACY, EXAM, GATE, attested, declare_rows, results, set_checks
from tests.support.harness import WEIGHTS, flip_a_byte
from tests.support.tiny import write_tiny_model


def propose_a_worse_router(workspace):
    workspace.edit("adapter/router", {"train.maxSteps": 1})
    workspace.edit("release/router", {"version": "2.0.0"})


def test_a_first_release_is_attested_without_a_baseline_and_stays_so(skilled):
    gate = attested(skilled, "1.0.0")
    assert "`maxDropFromRelease` does not apply" in gate["checks"][0]["detail"]
    assert "baseline" not in gate
    assert skilled.is_settled()


def test_a_regression_is_blocked_and_show_names_the_rows_that_were_lost(skilled):
    propose_a_worse_router(skilled)
    result = skilled.apply(expect=4)
    assert "against release 1.0.0's 0.9 is a drop of more than 0.05" in result.out
    assert "scoring the release" not in result.err
    assert (skilled / "dist/router/current").read_text() == "1.0.0\n"

    [lost] = skilled.show(GATE)["regressions"]
    assert lost["baseline"] == "release 1.0.0"
    assert len(lost["rows"]) == results(skilled)["accuracy"]["versusRelease"]["lower"] > 40
    assert all(r["baselineOutput"] == r["expected"] != r["output"] for r in lost["rows"])
    assert lost["rows"][0]["prompt"] in skilled.ok("show", GATE).out
    assert lost["rows"][0]["prompt"] not in skilled.run("plan").text


def test_publishing_does_not_reopen_the_gate_and_the_next_candidate_meets_the_new_release(skilled):
    propose_a_worse_router(skilled)
    skilled.edit("gate/quality", {"checks.0.maxDropFromRelease": 1})
    skilled.apply()
    assert attested(skilled, "2.0.0")["baseline"]["version"] == "1.0.0"
    assert skilled.is_settled()
    assert skilled.plan("--no-refresh", "--detailed-exitcode").code == 0
    skilled.ok("gc", "--keep-days", "0", "--auto-approve")
    assert skilled.drift().code == 0

    before = skilled.lock
    (skilled / "soupctl.lock").unlink()
    skilled.apply()
    assert skilled.lock == before

    skilled.edit("adapter/router", {"train.seed": 1})
    skilled.edit("release/router", {"version": "3.0.0"})
    skilled.apply()
    assert attested(skilled, "3.0.0")["baseline"]["version"] == "2.0.0"


def test_a_rollback_is_not_measured_against_the_release_that_it_undoes(skilled):
    before = skilled.lock
    propose_a_worse_router(skilled)
    skilled.edit("gate/quality", {"checks.0.maxDropFromRelease": 1})
    skilled.apply()
    skilled.git("checkout", "--", "manifests")
    assert skilled.apply().work[GATE] == "judge"
    assert skilled.lock == before


def test_new_rows_are_put_to_the_release_too(skilled):
    propose_a_worse_router(skilled)
    declare_rows(skilled, "exam", EXAM[12:], keep=["region"])
    assert "scoring the release on 48 rows" in skilled.apply(expect=4).err
    assert results(skilled)["accuracy"]["releaseScore"]["value"] == 1


def test_a_fresh_clone_needs_a_copy_of_the_release_and_says_so_before_training(skilled):
    clone = skilled.clone()
    propose_a_worse_router(clone)
    result = clone.apply(expect=1)
    assert "no copy of it is at hand" in result.err
    assert "adapter/router" not in result.work

    shutil.copytree(skilled / "dist", clone / "dist")
    assert "against release 1.0.0's 0.9" in clone.apply(expect=4).out


@pytest.mark.parametrize("same_rows", [True, False])
def test_a_release_is_never_loaded_onto_another_base(skilled, same_rows):
    write_tiny_model(skilled / "models/other", seed=1)
    skilled.declare("model/other", {"source": "models/other"})
    skilled.edit("adapter/router", {"model": "other"})
    propose_a_worse_router(skilled)
    if same_rows:
        assert "against release 1.0.0's 0.9" in skilled.apply(expect=4).out
    else:
        set_checks(skilled, ACCURACY | {"maxRows": 10, "maxDropFromRelease": 0})
        assert "it has another base" in skilled.apply(expect=1).err


def test_two_releases_of_one_adapter_give_no_one_baseline(skilled):
    skilled.duplicate("release/router", "release/staging")
    assert "has no one baseline" in skilled.run("validate").err


@pytest.mark.parametrize("lost", [(), (".soupctl",), ("dist",)], ids=str)
def test_without_the_lock_the_store_or_a_destination_gives_the_baseline(skilled, lost):
    good = skilled.spec("adapter/router")
    (skilled / "soupctl.lock").unlink()
    for folder in lost:
        shutil.rmtree(skilled / folder)
    propose_a_worse_router(skilled)
    assert "against release 1.0.0's 0.9 is a drop" in skilled.apply(expect=4).out
    assert skilled.plan().work == {}
    assert not (skilled / "dist/router/2.0.0").exists()

    skilled.declare("adapter/router", good)
    skilled.edit("adapter/router", {"train.maxSteps": 51})
    skilled.apply()
    assert attested(skilled, "2.0.0")["baseline"]["version"] == "1.0.0"


def test_a_destination_that_cannot_be_believed_is_no_reason_to_skip_the_comparison(skilled):
    (skilled / "soupctl.lock").unlink()
    shutil.rmtree(skilled / ".soupctl")
    flip_a_byte(skilled / "dist/router/1.0.0" / WEIGHTS)
    propose_a_worse_router(skilled)
    assert "is to be compared with, and does not verify" in skilled.apply(expect=1).err


@pytest.mark.parametrize("lost", [(), (".soupctl",)], ids=str)
def test_without_the_lock_a_channel_still_gives_what_it_holds(skilled, lost):
    skilled.declare("channel/prod", {"versions": {"router": "1.0.0"}})
    skilled.edit("gate/quality", {"checks.0.against": "prod"})
    skilled.apply()
    (skilled / "soupctl.lock").unlink()
    for folder in lost:
        shutil.rmtree(skilled / folder)
    propose_a_worse_router(skilled)
    result = skilled.apply("--exclude", "channel", expect=4)
    assert "against release 1.0.0's 0.9 is a drop" in result.out


def test_old_weights_under_a_new_version_meet_the_release_that_is_in_force(skilled):
    good = skilled.spec("adapter/router")
    propose_a_worse_router(skilled)
    skilled.edit("gate/quality", {"checks.0.maxDropFromRelease": 1})
    skilled.apply()
    worse = skilled.spec("adapter/router")
    skilled.declare("adapter/router", good)
    skilled.edit("release/router", {"version": "3.0.0"})
    skilled.apply()
    assert attested(skilled, "3.0.0")["baseline"]["version"] == "2.0.0"

    skilled.declare("adapter/router", worse)
    skilled.edit("gate/quality", {"checks.0.maxDropFromRelease": 0.05})
    skilled.edit("release/router", {"version": "4.0.0"})
    assert "against release 3.0.0's 0.9 is a drop" in skilled.apply(expect=4).out


def test_the_release_gets_no_credit_for_rows_that_a_new_split_holds_out(skilled):
    before = len(skilled.rows("dataset/tickets", "holdout"))
    set_checks(skilled, {"name": "accuracy", "metric": "exactMatch", "min": 0.5})
    skilled.edit("gate/quality", {"checks.0.maxDropFromRelease": 0.2})
    skilled.edit("dataset/tickets", {"holdout": 0.3})
    skilled.edit("release/router", {"version": "2.0.0"})
    skilled.apply()
    result = results(skilled)["accuracy"]
    assert result["versusRelease"]["rows"] == before < result["versusBase"]["rows"]
