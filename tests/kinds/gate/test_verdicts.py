"""From scores to a verdict: thresholds, confidence, slices and severity."""

import json

import pytest
from scipy import stats

from soupctl_crds.gate import Check
from tests.benchmarks.gate_simulation import status, unweighted
from tests.support.exam import (
    ACCURACY,
    EXAM,
    GATE,
    WITHOUT_TORCH,
    attested,
    declare_rows,
    evidence,
    results,
    set_checks,
)


def shares(right, rows):
    return unweighted([1] * right + [0] * (rows - right))


@pytest.mark.parametrize(
    ("thresholds", "ours", "theirs", "rows", "verdict"),
    [
        ({"minGainOverBase": 0.001}, 501, 500, 1_000, "failed"),
        ({"minGainOverBase": 0.1}, 90, 80, 100, "passed"),
        ({"minGainOverBase": 0.1, "confidence": 0.95}, 90, 80, 100, "failed"),
        ({"minGainOverBase": 0}, 5, 0, 5, "failed"),
        ({"minGainOverBase": 0}, 6, 0, 6, "passed"),
        ({"minGainOverBase": 0}, 0, 50, 50, "failed"),
        ({"minGainOverBase": 0.5, "lowerIsBetter": True}, 0, 50, 50, "passed"),
        ({"maxDropFromBase": 0.1}, 70, 80, 100, "passed"),
        ({"maxDropFromBase": 0.1}, 69, 80, 100, "failed"),
        ({"maxDropFromBase": 0.05, "confidence": 0.95}, 10, 10, 10, "failed"),
        ({"maxDropFromBase": 0.05, "confidence": 0.95}, 100, 100, 100, "passed"),
        ({"max": 0.1}, 0, 0, 10, "passed"),
        ({"max": 0.1, "confidence": 0.95}, 0, 0, 10, "failed"),
        ({"min": 0.9, "severity": "warn"}, 1, 0, 10, "warned"),
        ({"min": 0.9, "maxDropFromRelease": 0}, 1, 0, 10, "failed"),
    ],
)
def test_thresholds_are_held_against_paired_scores(thresholds, ours, theirs, rows, verdict):
    check = Check(name="c", metric="contains", **thresholds)
    assert status(check, shares(ours, rows), shares(theirs, rows)) == verdict


def test_a_bound_that_one_row_cannot_give_is_an_error_even_where_failures_only_warn():
    check = Check(name="c", metric="loss", max=9, confidence=0.95, severity="warn")
    assert status(check, [(1.5, 4)], [(2.5, 4)]) == "error"


def test_a_score_has_its_rows_its_interval_and_evidence_that_stays_in_the_store(skilled):
    result = results(skilled)["accuracy"]
    wilson = stats.binomtest(54, 60).proportion_ci(method="wilson")
    assert (result["value"], result["adapterScore"]["rows"]) == (0.9, 60)
    assert result["interval"] == pytest.approx(wilson)
    header, rows = evidence(skilled, result["adapterScore"])
    assert header["decoding"]["strategy"] == "greedy"
    assert "torch" in header["environment"]["packages"]
    assert [row["output"] for row in rows] == [row["completion"].lower() for row in EXAM]
    assert [row["record"]["messages"][0]["content"] for row in rows] == [r["prompt"] for r in EXAM]
    published = json.dumps(attested(skilled, "1.0.0")) + skilled.lock.decode()
    assert not any(row["prompt"] in published for row in EXAM)
    assert "0.7985 to 0.9534" in skilled.ok("show", GATE).out


def test_a_fresh_clone_without_torch_judges_confidence_and_severity_from_the_lock(skilled):
    clone = skilled.clone()
    set_checks(clone, ACCURACY | {"min": 0.85, "minGainOverBase": 0.5, "confidence": 0.99})
    tightened = clone.run_without(WITHOUT_TORCH, "apply", "--auto-approve", "-o", "json")
    assert (tightened.code, tightened.work) == (4, {GATE: "judge"})
    assert "at 99% confidence) is below the minimum of 0.85" in tightened.out
    assert "stays as it is" in tightened.out

    clone.edit("gate/quality", {"checks.0.severity": "warn"})
    assert clone.plan("--no-refresh").work == {GATE: "judge"}
    clone.apply()
    assert results(clone)["accuracy"]["status"] == "warned"
    assert clone.is_settled()


def test_a_warning_blocks_nothing_and_is_attested_as_one(skilled):
    floor = ACCURACY | {"name": "floor", "min": 0.5}
    set_checks(skilled, ACCURACY | {"min": 1, "severity": "warn"}, floor)
    skilled.edit("release/router", {"version": "1.0.1"})
    assert skilled.apply().work == {GATE: "judge", "release/router": "publish"}
    check, _ = attested(skilled, "1.0.1")["checks"]
    assert (check["status"], check["severity"]) == ("warned", "warn")
    assert "warns: 0.9 is below" in skilled.ok("plan").out


def test_the_worst_slice_fails_a_good_average_and_nothing_is_scored_again(skilled):
    set_checks(skilled, ACCURACY | {"min": 0.8, "sliceBy": "region", "worstSlice": 0.8})
    result = skilled.apply(expect=4)
    assert result.work == {GATE: "judge"}
    assert "`region=south` scores 0.5" in result.out
    slices = results(skilled)["accuracy"]["slices"]
    assert {name: (each["value"], each["rows"]) for name, each in slices.items()} == {
        "north": (1, 48),
        "south": (0.5, 12),
    }
    assert "region=south" in skilled.ok("show", GATE).out

    skilled.commit()
    clone = skilled.clone()
    clone.edit("gate/quality", {"checks.0.worstSlice": 0.5})
    assert clone.apply().work == {GATE: "judge"}


def test_free_text_is_never_published_as_the_names_of_slices(skilled):
    declare_rows(skilled, "exam", [r | {"region": r["prompt"] * 9} for r in EXAM], keep=["region"])
    set_checks(skilled, ACCURACY | {"min": 0.8, "sliceBy": "region"})
    assert "a few short categories" in skilled.apply(expect=1).err


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"pattern": "a"}, "`pattern` has no effect on `exactMatch`"),
        ({"metric": "regex"}, "`regex` needs `pattern`"),
        ({"metric": "regex", "pattern": "("}, "not a regular expression"),
        ({"metric": "multipleChoice"}, "needs `choices` or `choicesColumn`"),
        ({"metric": "forgetting", "dataset": None}, "needs `dataset`"),
        ({"metric": "memorization"}, "`dataset` has no effect"),
        ({"metric": "memorization", "dataset": None, "maxNewTokens": 11}, "recite 12 words"),
        ({"metric": "python", "scorer": "nowhere.py"}, "there is no file nowhere.py"),
        ({"metric": "python", "scorer": "models/tiny/README.md"}, "this is not Python"),
        ({"metric": "jsonSchema", "schemaFile": "data/exam.jsonl"}, "data/exam.jsonl:2:1"),
        ({"worstSlice": 0.5}, "there are no slices"),
        ({"sliceBy": "country"}, "does not keep a column `country`"),
        ({"metric": "modeCollapse", "max": 50}, "write 0.5 for 50%"),
        ({"min": -1}, "`exactMatch` runs from 0 to 1"),
        ({"maxDropFromBase": 5}, "`maxDropFromBase` cannot be 5"),
        ({"metric": "perplexity"}, "runs from 1 upwards"),
        ({"split": "holdout"}, "dataset/exam has no holdout"),
        ({"split": "holdout", "dataset": None}, "no `dataset` to split"),
        ({"confidence": 95}, "`confidence` cannot be"),
    ],
)
def test_a_check_that_could_not_do_what_it_says_is_refused(skilled, changes, complaint):
    set_checks(skilled, ACCURACY | {"min": 0.5})
    skilled.edit("gate/quality", {f"checks.0.{key}": value for key, value in changes.items()})
    result = skilled.run("validate")
    assert result.code == 1
    assert complaint in result.err
