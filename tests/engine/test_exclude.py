"""`--exclude` leaves a resource out, with all that depends on it."""

import json

import pytest


@pytest.fixture
def broken(applied):
    """Beside a pending release, an adapter whose data cannot be read."""
    applied.edit("release/router", {"version": "1.0.1"})
    applied.write("data/bad.jsonl", "{")
    applied.declare("dataset/bad", {"source": "data/bad.jsonl", "holdout": 0.1})
    applied.duplicate("adapter/router", "adapter/bad", {"train.dataset": "bad"})
    return applied


def test_an_excluded_broken_file_holds_nothing_else_up(broken):
    assert broken.plan().code == 1
    assert broken.apply("--exclude", "dataset/bad").work == {"release/router": "publish"}
    assert broken.drift("--exclude", "dataset/bad").code == 0


def test_a_kind_can_be_excluded_and_no_release_is_that(declared):
    without = declared.plan("--exclude", "Release").work
    assert without == declared.plan("--no-release").work
    assert declared.plan().work.keys() - without.keys() == {"release/router"}
    sources = {"environment/default", "model/tiny", "dataset/tickets"}
    assert declared.plan("--exclude", "adapter").work.keys() == sources
    assert declared.plan("--exclude", "gate/quality").work.keys() == {*sources, "adapter/router"}


def test_an_excluded_resource_keeps_its_entry_when_it_is_deleted_or_renamed(applied):
    applied.duplicate("release/router", "release/renamed")
    applied.remove("release/router")
    assert applied.plan("--exclude", "release/renamed").work == {}
    applied.remove("release/renamed")
    assert applied.plan("--exclude", "release/router").work == {}


@pytest.mark.parametrize(
    ("given", "meant"), [("adaptor", "adapter"), ("adapter/ruter", "adapter/router")]
)
def test_a_misspelt_exclusion_is_an_error(declared, given, meant):
    result = declared.plan("--exclude", given)
    assert (result.code, result.json["errors"][0]["remedy"]) == (1, f"did you mean `{meant}`?")


def test_a_saved_plan_keeps_its_exclusions_under_either_name(applied, tmp_path):
    applied.edit("release/router", {"version": "1.0.1"})
    applied.plan("--out", saved := tmp_path / "plan", "--exclude", "release")
    assert applied.apply(saved).work == {}
    document = json.loads(saved.read_text())
    document["scope"]["without_kinds"] = document["scope"].pop("exclude")
    saved.write_text(json.dumps(document))
    assert applied.apply(saved).work == {}
