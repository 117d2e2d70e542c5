"""`plan --out FILE`, then `apply FILE`: exactly what was reviewed."""

import pytest

from tests.support.tiny import routing_rows


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "reviewed.plan"


def test_a_saved_plan_is_applied_without_asking_and_only_once(declared, saved):
    reviewed = declared.plan("--out", saved).work
    assert declared.ok("apply", saved, "-o", "json").work == reviewed
    again = declared.run("apply", saved)
    assert again.code == 3
    assert "its entry in soupctl.lock has changed" in again.out


def test_a_saved_plan_keeps_its_targets_and_replacements(applied, saved):
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    applied.plan(
        "--out", saved, "--target", "gate/quality/router", "--replace", "gate/quality/router"
    )
    assert applied.ok("apply", saved, "-o", "json").work == {"gate/quality/router": "evaluate"}


@pytest.mark.parametrize(
    ("move", "address", "what"),
    [
        (
            lambda w: w.edit("adapter/router", {"train.seed": 2}),
            "adapter/router",
            "manifest has changed",
        ),
        (
            lambda w: w.edit("gate/quality", {"checks.0.max": 9}),
            "gate/quality/router",
            "manifest has changed",
        ),
        (lambda w: w.write_tickets(routing_rows(201)), "dataset/tickets", "input `records`"),
        (lambda w: w.write("models/tiny/extra.json", "{}"), "model/tiny", "input `files`"),
        (lambda w: w.duplicate("adapter/router", "adapter/more"), "adapter/more", "was added"),
        (lambda w: w.remove("release/router"), "release/router", "was removed"),
        (
            lambda w: [(w / "keys/release.pub").unlink(), w.ok("keygen")],
            "release/router",
            "public key",
        ),
    ],
)
def test_a_saved_plan_is_refused_once_anything_has_moved(declared, saved, move, address, what):
    declared.plan("--out", saved)
    move(declared)
    result = declared.apply(saved, expect=3)
    assert any(
        found["address"] == address and what in found["detail"]
        for found in result.json["resource_drift"]
    )
    assert not (declared / "soupctl.lock").exists()


def test_a_saved_plan_is_refused_once_the_hub_branch_has_moved(declared, saved, hub, tiny_model):
    hub.push("acme/tiny", tiny_model)
    declared.edit("model/tiny", {"source": "hf://acme/tiny"})
    declared.plan("--out", saved)
    hub.push("acme/tiny", {path.name: b"{}" for path in tiny_model.iterdir()})
    assert "its commit has changed" in declared.apply(saved, expect=3).out


def test_a_saved_reuse_never_turns_into_training(applied, saved):
    applied.duplicate("adapter/router", "adapter/a", {"train.seed": 1, "gates": None})
    applied.apply()
    weights = applied.stored_weights("adapter/a")
    applied.edit("adapter/a", {"train.seed": 2})
    applied.apply()
    applied.edit("adapter/a", {"train.seed": 1})
    assert applied.plan("--out", saved).work == {"adapter/a": "reuse"}
    weights.unlink()
    result = applied.apply(saved, expect=3)
    assert (result.work, result.addresses("resource_drift")) == ({}, {"adapter/a"})


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}', '{"format_version": 2}'])
def test_a_file_that_is_no_saved_plan_is_an_error(declared, content):
    assert "some.plan" in declared.apply(declared.write("some.plan", content), expect=1).err
