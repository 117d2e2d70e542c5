"""Will it fit, and how long will it take?"""

import json
import shutil

import pytest

from soupctl_reconcilers.llm.memory.dimensions import read_dimensions
from tests.support.harness import REPOSITORY, cli
from tests.support.tasks import LAYOUTS, ROUTER, add_adapter, add_dataset, details, planned
from tests.sweeps import zoo

LONG_ROWS = [{"prompt": f"{i} " + "x" * 400, "completion": "billing"} for i in range(8)]


def test_a_first_plan_gives_steps_and_a_bound_on_memory_without_torch(studio):
    add_adapter(studio, maxSteps=None, epochs=2, execution={"pricePerHour": 3})
    result = studio.run_without(["torch", "transformers", "tokenizers"], "plan", "-o", "json")
    (change,) = (c for c in result.json["resource_changes"] if c["address"] == ROUTER)
    assert change["estimate"].keys() == {"steps", "peak_bytes"}
    assert "for rows of 1,024 tokens" in change["summary"]
    studio.apply()
    assert change["estimate"]["steps"] == studio.show(ROUTER)["steps"]


def test_a_run_gives_later_plans_its_lengths_and_its_rate(studio):
    bound = planned(studio)["estimate"]["peak_bytes"]
    studio.apply()
    add_adapter(studio, maxSteps=100_000, execution={"pricePerHour": 3600})
    change = planned(studio)
    estimate = change["estimate"]
    assert estimate["peak_bytes"] < bound
    assert estimate["cost"] == estimate["seconds"] > 0
    assert (" here, costing " in change["summary"], "up to" in change["summary"]) == (True, False)

    add_dataset(studio, "answers", LAYOUTS["answers"][:-9])
    assert planned(studio)["estimate"]["seconds"] == pytest.approx(estimate["seconds"], rel=0.2)
    studio.edit(ROUTER, {"train.precision": "bf16"})
    assert "seconds" not in planned(studio)["estimate"]


def test_the_estimate_follows_the_settings(studio):
    def peak(**settings):
        add_adapter(studio, **settings)
        return planned(studio)["estimate"]["peak_bytes"]

    usual = peak()
    assert peak(lora={"rank": 256}) > usual < peak(maxLength=2048)
    assert peak(precision="bf16") < usual > peak(quantization="4bit")
    assert peak(execution={"packTokens": 4096}) > usual


def test_there_is_no_memory_estimate_without_a_config_to_go_by(studio):
    assert planned(studio, "--no-refresh")["estimate"] == {"steps": 2}
    studio.write("models/tiny/config.json", json.dumps({"hidden_size": "wide"}))
    assert planned(studio)["estimate"] == {"steps": 2}


def test_apply_shrinks_micro_batches_then_recomputes_and_only_then_refuses(studio):
    add_dataset(studio, "answers", LONG_ROWS, holdout=0)

    def peak(**execution):
        add_adapter(studio, execution=execution)
        return planned(studio, "--replace", ROUTER)["estimate"]["peak_bytes"]

    def apply_within(size, expect=0):
        add_adapter(studio, execution={"packTokens": 4096, "memoryGb": size / 1e9})
        return studio.apply("--replace", ROUTER, expect=expect)

    apply_within(1e12)
    roomy = details(studio)
    whole, least = peak(packTokens=4096), peak(packTokens=1)
    assert peak(packTokens=1, activationCheckpointing=True) < least < whole

    assert "to fit into memory" in apply_within(whole - 10).err
    assert details(studio)["execution"]["packTokens"] < 4096
    assert "activationCheckpointing" not in details(studio)["execution"]

    apply_within(least - 10)
    assert details(studio)["execution"]["activationCheckpointing"]
    assert dict(details(studio)["curve"]) == pytest.approx(dict(roomy["curve"]), rel=1e-4)

    lock = studio.lock
    assert "a smaller model" in apply_within(1e8, expect=1).err
    assert studio.lock == lock
    plan = studio.plan("--replace", ROUTER)
    assert (plan.code, plan.addresses("notices")) == (0, {ROUTER})


def test_layers_that_are_wider_than_the_config_says_are_counted(tmp_path):
    sizes = read_dimensions(zoo.write_architecture(tmp_path, "Gemma4ForConditionalGeneration"))
    mean_head = (16 + 512) // 2  # Of a sliding layer and a global one.
    assert (sizes.queries, sizes.keys, sizes.inner) == (4 * mean_head, 2 * mean_head, 128)


def test_the_preference_example_is_valid(tmp_path):
    example = shutil.copytree(REPOSITORY / "examples/preference", tmp_path / "example")
    assert cli("-C", example, "keygen").code == 0
    result = cli("-C", example, "validate")
    assert result.code == 0, result.text
