"""A check counts only if it could have failed, on rows that the adapter has not seen."""

import json
import random
import shutil

import pytest

from tests.support.exam import ACCURACY, EXAM, GATE, attested, declare_rows, results, set_checks
from tests.support.harness import Workspace
from tests.support.releases import problems, verify
from tests.support.tiny import routing_rows

RELEASE = "release/router"
VACUOUS = "no blocking threshold of its adapter's gates applies and could fail"


def release_as(workspace, version, *checks):
    set_checks(workspace, *checks)
    workspace.edit(RELEASE, {"version": version})


@pytest.mark.parametrize(
    "thresholds",
    [
        {"min": 0},
        {"max": 1},
        {"min": 0.5, "severity": "warn"},
        {"maxDropFromBase": 0},
        {"maxDropFromRelease": 0.05},
        {"sliceBy": "region", "worstSlice": 0},
    ],
    ids=str,
)
def test_a_gate_that_could_not_have_failed_signs_nothing(skilled, thresholds):
    release_as(skilled, "1.0.1", ACCURACY | thresholds)
    assert VACUOUS in skilled.apply(expect=4).out
    assert not (skilled / "dist/router/1.0.1").exists()

    set_checks(skilled, ACCURACY | thresholds, ACCURACY | {"name": "floor", "min": 0.5})
    skilled.apply()
    assert attested(skilled, "1.0.1")["passed"]


@pytest.mark.parametrize(
    "check",
    [
        {"metric": "python", "scorer": "grade.py", "min": 0},
        {"metric": "regex", "pattern": ".*", "min": 1},
        {"metric": "repetition", "max": 0.1},
        {"metric": "overRefusal", "max": 0.1},
    ],
    ids=lambda check: check["metric"],
)
def test_a_check_whose_settings_let_every_answer_pass_signs_nothing(skilled, check):
    skilled.write("grade.py", "def score(output, expected, row): return 1 / len(expected)")
    release_as(skilled, "1.0.1", ACCURACY | check | {"maxNewTokens": 2})
    assert VACUOUS in skilled.apply(expect=4).out


def test_a_first_version_with_only_a_drop_to_go_by_must_be_declared_ungated(declared):
    set_checks(declared, {"name": "fit", "metric": "loss", "maxDropFromRelease": 0.1})
    assert VACUOUS in declared.apply(expect=4).out
    assert results(declared)["fit"]["status"] == "notApplicable"

    declared.edit(RELEASE, {"ungated": True})
    assert declared.apply().work == {RELEASE: "publish"}
    assert "released ungated" in (declared / "dist/router/1.0.0/README.md").read_text()
    policy = declared.write("policy.yaml", "gates: [{name: quality}]")
    assert "released ungated" in problems(
        verify(declared, declared / "dist/router", "--policy", policy)
    )

    declared.edit("adapter/router", {"train.learningRate": 1e-6})
    declared.edit(RELEASE, {"version": "2.0.0"})
    assert "is a drop of more than 0.1" in declared.apply(expect=4).out


def test_a_gain_is_over_the_commonest_answer_for_a_scorer_too(skilled):
    skilled.write("grade.py", "def score(output, expected, row): return output.isalpha()")
    mine = {"metric": "python", "scorer": "grade.py", "maxNewTokens": 4, "minGainOverBase": 0}
    set_checks(skilled, ACCURACY | mine)
    assert "1 against the commonest answer's 1 is no gain" in skilled.apply(expect=4).out
    skilled.write("grade.py", "def score(output, expected, row): return output == expected")
    skilled.apply()
    assert 0.2 < results(skilled)["accuracy"]["commonestScore"]["value"] < 0.4


def test_copies_that_differ_in_punctuation_or_a_ticket_number_are_not_scored(declared):
    lots = random.Random(0)
    texts = [(text, lots.choice(["billing", "access"])) for text, _ in routing_rows(40)]
    noise = ("{}", "{}!", "{}?", "{} #48213", "{} #90017", "#77120 {}.")
    noise += ("{} 14:32", "{} ^^ \U0001f642", "Mar 5, 2024 10:15 AM {}")
    declared.write_tickets([(each.format(text), label) for text, label in texts for each in noise])
    declared.edit("dataset/tickets", {"holdout": 0.3})
    assert "the adapter has seen the others, or near copies" in declared.apply(expect=1).err

    declared.edit("dataset/tickets", {"holdout": {"share": 0.3}})
    declared.apply()
    result = results(declared)["fit"]
    assert result["sample"]["overlap"] == 0
    assert result["adapterScore"]["clusters"] * len(noise) == result["sample"]["rows"]


def test_one_row_many_times_over_is_no_significant_gain(skilled):
    declare_rows(skilled, "exam", EXAM[20:23] * 10, keep=["region"])
    set_checks(skilled, ACCURACY | {"minGainOverBase": 0})
    assert "on 30 rows, 3 of them independent" in skilled.apply(expect=4).out
    assert results(skilled)["accuracy"]["interval"][0] < 0.5


def test_a_test_set_that_is_mostly_training_data_is_an_error_and_a_few_cases_are_not(skilled):
    trained = [{"prompt": text, "completion": queue} for text, queue in routing_rows(200)]
    new = [{key: row[key] for key in ("prompt", "completion")} for row in EXAM[20:23]]
    declare_rows(skilled, "exam", [*trained, new[0]])
    release_as(skilled, "1.0.1", ACCURACY | {"min": 0.9})
    assert "is left with" in skilled.apply(expect=1).err

    declare_rows(skilled, "exam", new)
    skilled.apply()
    assert attested(skilled, "1.0.1")["checks"][0]["sample"]["rows"] == 3


def test_a_holdout_of_under_ten_rows_is_an_error_before_anything_trains(declared):
    declared.edit("dataset/tickets", {"holdout": 0.02})
    result = declared.apply(expect=1)
    assert "and needs 10" in result.err
    assert result.work == {}


def test_a_check_can_score_only_the_holdout_of_its_dataset(applied):
    applied.edit("gate/quality", {"checks.0.dataset": "tickets"})
    assert "set `split: holdout`" in applied.apply(expect=1).err
    applied.edit("gate/quality", {"checks.0.split": "holdout"})
    assert applied.is_settled()


def test_memorization_is_not_thinned_out_by_answers_too_short_to_recite(declared):
    rows = [(text, queue) for text, queue in routing_rows(200)]
    declared.write_tickets([*rows[:-9], *((text, "the same long answer") for text, _ in rows[-9:])])
    check = {"name": "recited", "metric": "memorization", "words": 5, "max": 0.1}
    set_checks(declared, check)
    assert "could find nothing" in declared.plan().err
    set_checks(declared, check | {"words": 4, "maxNewTokens": 4})
    declared.apply()
    assert 0 < results(declared)["recited"]["sample"]["rows"] <= 9


@pytest.fixture
def importer(skilled, tmp_path):
    """Another team, with a store of its own, that has the router's release and its data file."""
    other = Workspace(tmp_path / "other")
    for folder in ("models", "data", "dist"):
        shutil.copytree(skilled / folder, other / folder)
    shutil.copy(skilled / "keys/release.pub", other / "theirs.pub")
    for address in ("model/tiny", "dataset/tickets", "dataset/exam"):
        other.declare(address, skilled.spec(address))
    other.edit("dataset/tickets", {"holdout": None})
    spec = {"model": "tiny", "gates": ["quality"], "import": {"source": "dist/router/1.0.0"}}
    other.declare("adapter/router", spec)
    set_checks(other, ACCURACY | {"dataset": "tickets", "min": 0.8})
    return other


@pytest.mark.parametrize(
    ("imported", "read"),
    [
        ({"import.verify": {"publicKey": "theirs.pub"}}, {}),
        ({}, {}),
        ({}, {"system": "Route it."}),
        ({}, {"keep": ["queue"]}),
    ],
    ids=["verified", "unverified", "read otherwise", "with a kept column"],
)
def test_an_import_is_not_scored_on_the_rows_that_it_attests(importer, imported, read):
    importer.edit("adapter/router", imported)
    importer.edit("dataset/tickets", read)
    assert "the adapter has seen the others" in importer.apply(expect=1).err
    importer.edit("gate/quality", {"checks.0.dataset": "exam"})
    importer.apply()
    assert results(importer)["accuracy"]["value"] == 0.9


@pytest.mark.parametrize("name", ["tickets", "data/tickets.csv"])
def test_an_import_is_not_scored_on_the_rows_that_it_declares(importer, name):
    (importer / "bare").mkdir()
    for file in (importer / "dist/router/1.0.0").glob("adapter_*"):
        shutil.copy(file, importer / "bare")
    importer.edit("adapter/router", {"import": {"source": "bare", "datasets": [{"name": name}]}})
    assert "is left with 0 of 200 rows" in importer.apply(expect=1).err

    importer.edit("dataset/tickets", {"holdout": 0.15})
    importer.edit("gate/quality", {"checks.0.dataset": None})
    importer.apply()
    held = importer.rows("dataset/tickets", "holdout")
    assert results(importer)["accuracy"]["sample"]["rows"] == len(held)


def sweep(workspace, seeds):
    for seed in seeds:
        changes = {"trial": True, "train.seed": seed}
        workspace.duplicate("adapter/router", f"adapter/trial-{seed}", changes)
    workspace.apply()


def test_the_winner_of_a_sweep_must_pass_with_an_interval_that_holds_for_all_trials(applied):
    set_checks(applied, {"name": "fit", "metric": "loss", "max": 99})
    sweep(applied, (1, 2, 3))
    scores = {
        seed: applied.entries[f"gate/quality/trial-{seed}"]["outputs"]["checks"][0]
        for seed in (1, 2, 3)
    }
    seed = min(scores, key=lambda seed: scores[seed]["value"])
    for each in scores:
        applied.remove(f"adapter/trial-{each}")
    applied.edit("adapter/router", {"train.seed": seed})
    unfavourable = scores[seed]["interval"][1]
    release_as(applied, "2.0.0", {"name": "fit", "metric": "loss", "max": unfavourable})
    assert "at 95% confidence over all 3 trials" in applied.apply(expect=4).out

    applied.edit("gate/quality", {"checks.0.max": unfavourable + 1})
    assert "evaluate" not in applied.apply("--no-release").work.values()
    applied.write_tickets(routing_rows(200)[::-1], "data/exam.csv")
    applied.duplicate("dataset/tickets", "dataset/exam", {"source": "data/exam.csv"})
    applied.edit("gate/quality", {"checks.0.dataset": "exam", "checks.0.split": "holdout"})
    applied.apply()
    assert attested(applied, "2.0.0")["checks"][0]["trials"] == 3

    sweep(applied, (seed, 4))
    assert applied.is_settled()
    assert results(applied)["fit"]["trials"] == 3


def test_trying_seeds_until_one_passes_counts_as_a_sweep_and_retraining_does_not(applied):
    applied.edit("adapter/router", {"train.seed": 1})
    release_as(applied, "2.0.0", {"name": "fit", "metric": "loss", "max": 0.01})
    applied.apply(expect=4)
    applied.edit("adapter/router", {"train.seed": 2})
    release_as(applied, "2.0.0", {"name": "fit", "metric": "loss", "max": 99})
    applied.apply()
    assert attested(applied, "2.0.0")["checks"][0]["trials"] == 2

    applied.edit("adapter/router", {"train.maxSteps": 4})
    applied.edit(RELEASE, {"version": "3.0.0"})
    applied.apply()
    assert "trials" not in attested(applied, "3.0.0")["checks"][0]


@pytest.mark.parametrize(
    ("source", "name", "lenient", "strict"),
    [
        ("from rules import VERDICT", "graders/rules.py", "VERDICT = 1", "VERDICT = 0"),
        ("from lib.rules import VERDICT", "lib/rules.py", "VERDICT = 1", "VERDICT = 0"),
        ("VERDICT = int(open('verdict.txt').read())", "verdict.txt", "1", "0"),
        ("VERDICT = int(open('verdict', 'r+').read())", "verdict", "1", "0"),
        ("import os; VERDICT = os.system('sh verdict && true') == 0", "verdict", "true", "false"),
        (
            "import subprocess; VERDICT = subprocess.call('exit `cat v`', shell=True, cwd='tools')",
            "tools/v",
            "1",
            "0",
        ),
        (
            "from pyarrow import csv; VERDICT = csv.read_csv('v.csv')[0][0].as_py()",
            "v.csv",
            "v\n1\n",
            "v\n0\n",
        ),
    ],
    ids=["beside it", "a package", "a file", "to update", "a shell", "a folder", "compiled"],
)
def test_a_score_is_stale_once_a_file_that_its_scorer_loaded_changes(
    applied, source, name, lenient, strict
):
    log = "open('log.txt', 'a+').write(output)"
    body = f"def score(output, expected, row):\n    {log}\n    return VERDICT\n"
    applied.write("graders/grade.py", f"{source}\n{body}")
    applied.write(name, lenient)
    mine = {"name": "mine", "metric": "python", "scorer": "graders/grade.py", "maxNewTokens": 2}
    set_checks(applied, mine | {"min": 0.5})
    applied.apply()
    assert list(results(applied)["mine"]["adapterScore"]["loaded"]) == [name]
    assert applied.is_settled()

    applied.write(name, strict)
    applied.edit(RELEASE, {"version": "2.0.0"})
    assert applied.apply(expect=4).work == {GATE: "evaluate"}
    assert results(applied)["mine"]["value"] == 0

    applied.write(name, lenient)
    assert applied.apply().work == {GATE: "judge", RELEASE: "publish"}


def test_a_scorer_that_keeps_state_converges_and_one_that_lists_a_folder_sees_it_grow(applied):
    source = """
import glob, os, sqlite3, subprocess, tempfile
def score(output, expected, row):
    with sqlite3.connect("grades.db") as grades:
        grades.execute("create table if not exists grades (output)")
        grades.execute("insert into grades values (?)", [output])
    subprocess.run("date +%N > said.txt", shell=True)
    with tempfile.TemporaryDirectory(dir=".") as folder, open(f"{folder}/a", "w") as file:
        file.write(open("said.txt").read())
    return len(glob.glob("rules/*")) == 1
"""
    applied.write("grade.py", source)
    applied.write("rules/a", "")
    mine = {"name": "mine", "metric": "python", "scorer": "grade.py", "maxNewTokens": 2}
    set_checks(applied, mine | {"min": 0.5})
    applied.apply()
    assert list(results(applied)["mine"]["adapterScore"]["loaded"]) == ["rules"]
    assert applied.is_settled()
    applied.write("rules/b", "")
    assert applied.plan().work == {GATE: "evaluate"}


def test_an_adapter_is_stale_once_a_file_that_its_reward_loaded_changes(declared):
    declared.write("reward.py", "import rules\ndef score(a, b, c): return rules.WAY * len(a)\n")
    declared.write("rules.py", "WAY = 1\n")
    grpo = {"method": "grpo", "rewards": [{"function": "reward.py:score"}], "maxNewTokens": 4}
    settings = grpo | {"maxSteps": 1, "batchSize": 2, "generations": 2}
    declared.edit("adapter/router", {f"train.{key}": value for key, value in settings.items()})
    only = ("--target", "adapter/router")
    declared.apply(*only)
    first = declared.entries["adapter/router"]["outputs"]

    declared.write("rules.py", "WAY = -1\n")
    assert declared.apply(*only).work == {"adapter/router": "train"}
    second = declared.entries["adapter/router"]["outputs"]
    assert second["digest"] != first["digest"]
    assert declared.plan(*only).work == {}

    (declared / "soupctl.lock").unlink()
    assert declared.apply(*only).work["adapter/router"] == "reuse"
    assert declared.entries["adapter/router"]["outputs"] == second
    declared.write("rules.py", "WAY = 1\r\n")
    assert declared.apply(*only).work == {"adapter/router": "reuse"}
    assert declared.entries["adapter/router"]["outputs"] == first


def test_adapters_with_different_rows_are_not_comparable_and_no_argument_is_ignored(applied):
    applied.write_tickets(routing_rows(300)[100:], "data/other.csv")
    applied.duplicate("dataset/tickets", "dataset/other", {"source": "data/other.csv"})
    applied.duplicate("adapter/router", "adapter/other", {"train.dataset": "other"})
    applied.apply()
    assert "not comparable" in applied.ok("compare").out
    found = applied.ok("compare", "router", "other", "-o", "json").json
    assert found["ranking"][1]["tied_with_best"] is None
    assert "in common" in json.dumps(found["notices"])

    for ignored in (("dataset/other",), ("other", "-l", "tier=none")):
        result = applied.run("compare", "adapter/router", *ignored)
        assert (result.code, "names no adapter" in result.err) == (1, True)
