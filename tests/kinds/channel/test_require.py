"""A Channel's `require.gates`."""

import shutil

from tests.support.channels import PROD, held, pin
from tests.support.releases import RELEASE, details


def test_a_version_comes_in_only_with_gates_that_could_have_stopped_it(staged):
    warning = {"name": "fit", "metric": "loss", "max": 0.001, "severity": "warn"}
    staged.declare("gate/safety", {"checks": [warning]})
    staged.edit("channel/prod", {"require": {"gates": ["quality", "safety"]}, "after": None})
    assert staged.apply().work == {PROD: "record"}
    pin(staged, "1.1.0")
    assert "1.1.0 has only quality" in details(staged.apply(expect=4), "blocked")

    staged.edit("adapter/router", {"gates": ["quality", "safety"]})
    staged.edit(RELEASE, {"version": "2"})
    pin(staged, "2")
    assert "it has only quality" in details(staged.plan("--no-refresh"), "blocked")
    staged.apply(expect=4)
    staged.edit("gate/safety", {"checks.0.severity": None, "checks.0.max": 99})
    assert "2 has only quality" in details(staged.apply(expect=4), "blocked")
    assert held(staged) == "1.0.0"

    staged.edit(RELEASE, {"version": "3"})
    pin(staged, "3")
    staged.apply()
    assert held(staged) == "3"
    pin(staged, "1.0.0")
    assert staged.apply().work == {PROD: "promote"}


def test_an_ungated_release_with_the_right_label_stays_out(applied):
    applied.duplicate("adapter/router", "adapter/other", {"gates": None})
    spec = applied.spec(RELEASE)
    applied.declare(RELEASE, spec, {"tier": "prod"})
    applied.declare("release/other", spec | {"adapter": "other", "ungated": True}, {"tier": "prod"})
    applied.declare("channel/prod", {"follow": {"tier": "prod"}, "require": {"gates": "quality"}})
    assert applied.apply(expect=4).addresses("blocked") == {"channel/prod/other"}
    assert (held(applied), (applied / "dist/other/_channels").exists()) == ("1.0.0", False)


def test_another_store_reads_the_gates_from_the_destination(staged):
    shutil.rmtree(staged / ".soupctl")
    staged.declare(
        "channel/next", {"versions": {"router": "1.0.0"}, "require": {"gates": "safety"}}
    )
    assert "has only quality" in details(staged.plan("--target", "channel/next"), "blocked")


def test_approvals_need_a_version_that_a_manifest_names(declared):
    declared.edit(RELEASE, {"version": None})
    declared.declare("channel/prod", {"follow": ["router"], "require": {"approvals": 1}})
    assert "has no `version`" in details(declared.apply(expect=4), "blocked")
