"""--target, --replace, label selectors and preventDestroy."""

import pytest

from tests.support.tiny import routing_rows


def test_an_adapter_that_was_not_targeted_stays_visibly_stale(applied):
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    applied.apply()
    applied.write_tickets(routing_rows(230))
    assert applied.apply("--target", "adapter/other").work == {
        "dataset/tickets": "record",
        "adapter/other": "train",
    }
    plan = applied.plan("--no-release")
    assert plan.work["adapter/router"] == "train"
    assert "adapter/other" not in plan.work


def test_replace_builds_again_and_the_store_keeps_both_builds(applied):
    first = applied.entries["adapter/router"]
    assert applied.apply("--replace", "adapter/router", "--no-release").work == {
        "adapter/router": "train"
    }
    second = applied.entries["adapter/router"]
    assert first["outputs"] == second["outputs"]
    listed = {path.name for path in applied.root.glob(".soupctl/store/lists/builds/*/*")}
    assert listed == {entry["build"]["record"][7:] for entry in (first, second)}
    assert len(listed) == 2
    assert applied.is_settled()


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [("team=a", {"a"}), ("team,team!=a", {"b"}), ("team=a,tier=x", {"a"}), ("!team", {"router"})],
)
def test_a_selector_chooses_resources_with_their_inputs(declared, selector, chosen):
    for name, labels in (("a", {"team": "a", "tier": "x"}), ("b", {"team": "b"})):
        declared.declare(f"adapter/{name}", declared.spec("adapter/router") | {"gates": []}, labels)
    work = declared.plan("-l", selector).work
    assert {address[8:] for address in work if address.startswith("adapter/")} == chosen
    assert "dataset/tickets" in work


@pytest.mark.parametrize(
    "arguments",
    [
        ["-l", "team=nobody"],
        ["-l", "a in (b)"],
        ["--target", "adapter"],
        ["--replace", "adapter/routr"],
    ],
)
def test_options_that_choose_nothing_are_an_error(declared, arguments):
    assert declared.plan(*arguments).code == 1


def test_protection_outlives_the_manifest(applied):
    applied.remove("release/router")
    applied.edit("adapter/router", {"lifecycle.preventDestroy": True})
    applied.apply()
    spec = applied.spec("adapter/router")

    applied.edit("adapter/router", {"train.seed": 1})
    assert "adapter/router" in applied.apply(expect=4).addresses("blocked")
    applied.remove("adapter/router")
    assert applied.apply(expect=4).addresses("blocked") == {"adapter/router"}
    assert applied.entries["adapter/router"]["lifecycle"] == {"preventDestroy": True}

    applied.declare("adapter/router", spec | {"lifecycle": {}})
    applied.apply()
    weights = applied.stored_weights()
    applied.remove("adapter/router")
    assert applied.apply().actions["adapter/router"] == "delete"
    assert weights.exists()
    assert (applied / "dist/router/1.0.0").exists()
