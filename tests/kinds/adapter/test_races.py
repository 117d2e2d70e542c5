"""Trials that race take a share of the steps, and none of them loses anything by it."""

import pytest

from soupctl_reconcilers.llm.train.trainer import Trainer
from tests.support.harness import ROUTER

RATES = {"a": 1e-5, "b": 1e-4, "c": 1e-3, "d": 1e-2}
TRIALS = [f"adapter/{name}" for name in RATES]


@pytest.fixture
def race(declared):
    declared.remove("release/router")
    for name, rate in RATES.items():
        changes = {"trial": {"race": "rates"}, "train.learningRate": rate, "train.maxSteps": 8}
        declared.duplicate("adapter/router", f"adapter/{name}", changes)
    declared.remove("adapter/router")
    return declared


@pytest.fixture
def steps(monkeypatch):
    taken, stock = [], Trainer._step

    def counting(trainer, step, batch):
        taken.append(step)
        return stock(trainer, step, batch)

    monkeypatch.setattr(Trainer, "_step", counting)
    return taken


def outputs(workspace, key):
    return [workspace.entries[address]["outputs"][key] for address in TRIALS]


def test_only_the_best_third_goes_on_and_the_rest_count_as_done(race, steps):
    plan = race.ok("plan").out
    assert "steps 3 to 4 of 8" in plan
    assert "if it is still in the race" in plan
    race.apply()
    assert (outputs(race, "steps"), len(steps)) == ([2, 2, 4, 8], 16)
    assert race.is_settled()
    scored = [name for name in RATES if race.entries[f"gate/quality/{name}"]["outputs"]["checks"]]
    assert scored == ["d"]
    assert "stopped at step 4 of 8" in race.ok("status").out
    compared = race.ok("compare", "-o", "json").json
    assert [each["address"] for each in compared["ranking"]] == ["adapter/d"]
    assert "stopped at step 2 of 8" in compared["notices"][0]["detail"]
    for command in (
        "show adapter/a",
        "show gate/quality/a",
        f"report --out {race.root}/report.html",
        "graph",
        "drift",
        "trace adapter/a",
    ):
        race.ok(*command.split())
    assert "stopped by its race" in race.run("reproduce", "adapter/a").err
    race.commit()
    assert race.clone().is_settled()


def test_out_of_the_race_a_trial_resumes_to_the_bytes_of_an_unbroken_run_even_after_gc(race, steps):
    for address in TRIALS:
        race.edit(address, {"train.lora.dropout": 0.1, "train.earlyStopping": {"patience": 9}})
    race.apply()
    race.ok("gc", "--keep-days", "0", "--auto-approve")
    for address in TRIALS:
        race.edit(address, {"trial": True})
    race.apply()
    resumed = outputs(race, "digest")
    assert (outputs(race, "steps"), len(steps)) == ([8] * 4, 32)
    race.apply(*(f"--replace={address}" for address in TRIALS))
    assert (outputs(race, "digest"), len(steps)) == (resumed, 64)


def test_entering_finished_trials_in_a_race_trains_nothing(race, steps):
    for address in TRIALS:
        race.edit(address, {"trial": True})
    race.apply()
    for address in TRIALS:
        race.edit(address, {"trial": {"race": "rates"}})
    assert "train" not in race.plan().work.values()
    race.apply()
    assert (outputs(race, "steps"), len(steps), race.is_settled()) == ([8] * 4, 32, True)


def test_a_late_trial_is_ranked_against_the_rounds_that_were_run(race, steps):
    race.apply()
    race.duplicate("adapter/a", "adapter/late", {"train.learningRate": 2e-5})
    race.apply()
    assert (outputs(race, "steps"), len(steps), race.is_settled()) == ([2, 2, 4, 8], 18, True)


def test_a_trial_that_diverges_holds_up_no_other(race):
    race.edit("adapter/a", {"train.learningRate": 1e30})
    [error] = race.apply(expect=1).json["errors"]
    assert "not finite" in error["message"]
    assert "adapter/a" not in race.entries
    assert race.entries["gate/quality/d"]["outputs"]["passed"]


def test_the_winner_is_released_with_no_training_and_as_the_best_of_all_that_ran(race):
    race.apply("--parallelism", "2")
    race.duplicate("adapter/d", "adapter/router", {"trial": None})
    race.declare("release/router", ROUTER["release/router"])
    for address in TRIALS:
        race.remove(address)
    assert "train" not in race.apply().work.values()
    [check] = race.entries["gate/quality/router"]["outputs"]["checks"]
    record = race.blob(race.entries["adapter/router"]["build"]["record"]).read_text()
    assert (check["trials"], "round" in record) == (4, False)


@pytest.mark.parametrize(
    ("address", "changes", "message"),
    [
        ("adapter/b", {"trial.race": "rate"}, "the race `rate` has no other trial"),
        ("adapter/b", {"trial": {}}, "race"),
        ("adapter/b", {"execution.validationRows": 8}, "whose `validationRows` differs"),
        ("adapter/b", {"execution.validationRows": 0}, "switches off"),
        ("adapter/b", {"trial": True, "train.from": "a"}, "adapter/b relies on this trial"),
        ("dataset/tickets", {"holdout": None}, "give its dataset a `holdout`"),
    ],
)
def test_a_race_that_could_not_be_ranked_is_refused(race, address, changes, message):
    race.edit(address, changes)
    refused = race.run("validate")
    assert (refused.code, message in refused.err) == (1, True), refused.err
