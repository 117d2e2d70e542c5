"""Two branches, one merge, no retraining."""

import pytest

from tests.support.tiny import routing_rows


def on_branch(workspace, name, change):
    workspace.git("switch", "--create", name, "main")
    change()
    workspace.apply()
    workspace.commit(name)


@pytest.mark.parametrize("style", ["merge", "diff3"])
@pytest.mark.parametrize("committed", [False, True])
def test_one_command_resolves_the_conflict_of_two_new_adapters(applied, style, committed):
    on_branch(
        applied, "left", lambda: applied.duplicate("adapter/router", "adapter/a", {"train.seed": 1})
    )
    on_branch(
        applied,
        "right",
        lambda: applied.duplicate("adapter/router", "adapter/b", {"train.seed": 2}),
    )
    assert "CONFLICT" in applied.git(
        "-c", f"merge.conflictStyle={style}", "merge", "left", check=False
    )
    if committed:
        applied.commit("With the markers in it")
    for command in ("plan", "apply", "drift", "status", "gc"):
        result = applied.run(command)
        assert (result.code, "run `soupctl lock`" in result.err) == (1, True)

    applied.ok("lock")

    assert applied.is_settled()
    assert {"adapter/a", "adapter/b"} <= applied.entries.keys()
    assert applied.ok("lock").out == "The lockfile has no conflict.\n"


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_where_both_changed_an_adapter_the_merged_manifest_decides(applied, side):
    applied.remove("release/router")
    applied.apply()
    applied.commit()
    on_branch(applied, "left", lambda: applied.edit("adapter/router", {"train.seed": 1}))
    on_branch(applied, "right", lambda: applied.edit("adapter/router", {"train.seed": 2}))
    applied.git("merge", "left", check=False)
    applied.git("checkout", f"--{side}", "manifests")
    assert applied.ok("lock", "-o", "json").json["kept"] == dict.fromkeys(
        ["adapter/router", "gate/quality/router"], side
    )
    assert applied.is_settled()


def test_data_from_one_branch_and_an_adapter_from_the_other_leave_only_new_work(applied):
    applied.remove("release/router")
    applied.apply()
    applied.commit()
    on_branch(applied, "left", lambda: applied.write_tickets(routing_rows(220)))
    on_branch(
        applied,
        "right",
        lambda: applied.duplicate("adapter/router", "adapter/b", {"train.seed": 2}),
    )
    applied.git("merge", "left", check=False)
    applied.ok("lock")
    assert applied.plan().work == {"adapter/b": "train", "gate/quality/b": "evaluate"}
