"""A pointer that was moved is shown as a change and put back. To `drift` it is drift."""

import pytest

import soupctl

CURRENT = "dist/router/current"


@pytest.fixture
def released_twice(applied):
    applied.edit("release/router", {"version": "1.0.1"})
    applied.apply()
    return applied


def test_a_pointer_moved_to_an_older_version_is_drift_that_apply_puts_back(released_twice):
    workspace, before = released_twice, released_twice.files()
    workspace.write(CURRENT, "1.0.0\n")
    drift = workspace.drift()
    assert drift.code == 3
    assert drift.json["resource_drift"][0]["detail"] == f"{CURRENT} names 1.0.0"
    assert workspace.plan("--detailed-exitcode").code == 2
    assert workspace.apply().work == {"release/router": "promote"}
    assert workspace.files() == before
    assert workspace.drift().code == 0


def test_a_pointer_goes_back_even_while_the_next_version_fails_its_gate(released_twice):
    workspace = released_twice
    workspace.edit("gate/quality", {"checks.0.max": 0.5})
    workspace.edit("release/router", {"version": "2.0.0"})
    workspace.apply(expect=4)
    lock = workspace.lock
    workspace.write(CURRENT, "1.0.0\n")
    assert workspace.plan().work == {"release/router": "promote"}
    assert workspace.apply(expect=4).work == {"release/router": "promote"}
    assert ((workspace / CURRENT).read_text(), workspace.lock) == ("1.0.1\n", lock)


def test_a_pointer_to_the_version_that_the_manifest_names_is_only_a_pending_change(released_twice):
    released_twice.edit("release/router", {"version": "1.0.0"})
    released_twice.write(CURRENT, "1.0.0\n")
    assert released_twice.drift().code == 0
    assert released_twice.apply().work == {"release/router": "record"}


@pytest.mark.parametrize(
    ("declared_version", "shown_with", "moved_to"),
    [("1.0.1", "1.0.1", "1.0.0"), ("1.0.0", "1.0.0", "1.0.1")],
)
def test_a_saved_plan_moves_no_pointer_that_it_did_not_show(
    released_twice, tmp_path, declared_version, shown_with, moved_to
):
    workspace = released_twice
    workspace.edit("release/router", {"version": declared_version})
    workspace.write(CURRENT, shown_with)
    assert "promote" not in workspace.plan("--out", tmp_path / "plan").work.values()
    workspace.write(CURRENT, moved_to)
    assert workspace.apply(tmp_path / "plan", expect=3).addresses("resource_drift") == {
        "release/router"
    }
    assert (workspace / CURRENT).read_text() == moved_to


def test_a_pointer_that_moves_while_the_plan_is_being_approved_is_left_alone(released_twice):
    released_twice.edit("release/router", {"lifecycle.preventDestroy": True})
    outcome = soupctl.apply(
        released_twice.root, approve=lambda _: released_twice.write(CURRENT, "1.0.0")
    )
    assert "the plan did not show" in outcome.errors[0].message
    assert (released_twice / CURRENT).read_text() == "1.0.0"
