"""`gc` deletes what nothing needs; `--purge` erases data and all that came of it."""

import os
import shutil

import pytest

from soupctl.engine.config.workspace import Workspace
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import open_store
from tests.operations.test_trace import question
from tests.support.harness import WEIGHTS
from tests.support.tiny import routing_rows

NOW = ("gc", "--keep-days", "0", "--auto-approve")


def build(workspace, seed):
    workspace.duplicate("adapter/router", "adapter/trial", {"train.seed": seed})
    workspace.apply()
    return workspace.stored_weights("adapter/trial")


def holds_planted_rows(workspace):
    files = (path for path in workspace.root.glob(".soupctl/**/*") if path.is_file())
    return any(b"planted" in path.read_bytes() for path in files)


def test_gc_keeps_what_any_branch_tag_or_release_names(applied):
    released = applied.stored_weights()
    applied.git("switch", "--create", "side")
    on_branch = build(applied, 1)
    applied.commit()
    applied.git("switch", "--detach", "main")
    tagged = build(applied, 2)
    applied.git("tag", "--annotate", "--message=v2", "v2", applied.commit())
    applied.git("switch", "main")
    forgotten, uncommitted = build(applied, 3), build(applied, 4)

    applied.ok("gc", "--auto-approve")
    assert forgotten.name[:12] in applied.ok("gc", "--keep-days", "0", "--dry-run").out
    assert applied.run("gc", "--keep-days", "0").code == 1
    assert forgotten.exists()
    applied.ok(*NOW)

    assert [p.exists() for p in (released, on_branch, tagged, uncommitted, forgotten)] == [
        True
    ] * 4 + [False]
    assert applied.drift().code == 0
    assert applied.ok(*NOW, "-o", "json").json["blobs"] == {}


def test_a_release_that_no_lock_names_can_still_be_rolled_back_to_after_gc(applied):
    applied.edit("adapter/router", {"train.seed": 1})
    applied.write_tickets(routing_rows(210))
    applied.edit("release/router", {"version": "2"})
    applied.apply()
    applied.commit()
    applied.ok(*NOW)
    applied.git("checkout", "HEAD~", "--", "manifests", "data")
    assert set(applied.apply().work.values()) == {"record", "reuse", "judge", "promote"}


def test_gc_keeps_what_a_running_build_reads(applied):
    store = Workspace.read(applied.root).store
    blob = store.put(b"the snapshot of another machine's training")
    with store.lease("sha256:" + "0" * 64, [blob], Progress()):
        applied.ok(*NOW)
        assert store.has(blob)
    applied.ok(*NOW)
    assert not store.has(blob)


def test_purge_erases_a_snapshot_and_all_derived_from_it(applied):
    personal = [(f"planted person {n} wants a refund", "billing") for n in range(40)]
    applied.write_tickets([*routing_rows(200), *personal])
    applied.edit("release/router", {"version": "2"})
    unreleased = build(applied, 1)
    digest = applied.show("dataset/tickets")["digest"]

    result = applied.ok("gc", "--purge", digest[7:19], "--auto-approve", "-o", "json")

    assert result.json["affected_releases"] == ["router/2"]
    assert not holds_planted_rows(applied)
    assert not unreleased.exists()
    assert applied.ok("verify", applied / "dist/router/2", "--key", applied / "keys/release.pub")
    assert "purged" in applied.apply(expect=4).out
    assert not holds_planted_rows(applied)

    applied.git("checkout", "--", "data", "manifests")
    work = applied.apply().work
    assert (work["adapter/router"], work["adapter/trial"]) == ("reuse", "train")
    shutil.rmtree(applied / ".soupctl/cache")
    assert applied.drift().code == 0


def test_a_purged_build_is_trained_anew_even_if_its_training_rows_remain(applied):
    applied.remove("release/router")
    applied.edit("dataset/tickets", {"holdout": 0.16})
    applied.write_tickets(routing_rows(210))
    applied.apply()
    applied.ok("gc", "--purge", applied.show("dataset/tickets")["digest"], "--auto-approve")
    applied.edit("dataset/tickets", {"keep": ["queue"]})
    assert applied.apply().work["adapter/router"] == "train"
    assert applied.drift().code == 0


def test_purging_a_row_that_was_only_held_out_leaves_the_adapter(applied):
    held_out, snapshot = question(applied, "held out"), applied.show("dataset/tickets")["digest"]
    lines = (applied / "data/tickets.csv").read_text().splitlines(keepends=True)
    applied.write("data/tickets.csv", "".join(line for line in lines if held_out not in line))
    applied.edit("release/router", {"version": "1.1.0"})
    assert "adapter/router" not in applied.apply().work
    applied.ok("gc", "--purge", snapshot, "--auto-approve")
    blobs = (path for path in (applied / ".soupctl").rglob("*") if path.is_file())
    assert not any(held_out.encode() in path.read_bytes() for path in blobs)
    assert applied.is_settled()
    assert applied.drift().code == 0


def test_purge_takes_only_a_snapshot(applied):
    for digest in (
        "abc",
        applied.stored_weights().name,
        applied.entries["adapter/router"]["build"]["record"],
    ):
        assert applied.run("gc", "--purge", digest, "--auto-approve").code == 1
    assert applied.drift().code == 0


def test_purge_finds_a_patch_that_removed_the_row_and_a_build_that_was_only_reused(applied):
    applied.remove("release/router")
    applied.write_tickets([*routing_rows(200), ("planted person", "billing")])
    applied.commit()
    applied.apply()
    weights = applied.stored_weights()
    applied.edit("dataset/tickets", {"keep": ["queue"]})
    applied.apply("--target", "dataset/tickets")
    digest = applied.show("dataset/tickets")["digest"]
    applied.ok("gc", "--purge", digest, "--auto-approve")
    assert not weights.exists()

    applied.git("checkout", "--", "manifests")
    digest = applied.show("dataset/tickets")["digest"]
    applied.apply()
    applied.write_tickets(routing_rows(201))
    applied.apply()
    applied.ok("gc", "--purge", digest, "--auto-approve")
    assert not holds_planted_rows(applied)

    applied.blob(
        applied.entries["adapter/router"]["outputs"]["files"]["adapter_config.json"]
    ).unlink()
    assert applied.drift().code == 3


def test_the_builds_of_every_stash_are_kept(applied):
    weights = []
    for seed in (1, 2):
        applied.duplicate("adapter/router", "adapter/trial", {"train.seed": seed, "gates": None})
        applied.apply()
        weights.append(applied.stored_weights("adapter/trial"))
        applied.git("stash", "--include-untracked")
    applied.ok("gc", "--keep-days", "0", "--auto-approve")
    assert [path.exists() for path in weights] == [True, True]
    applied.git("stash", "clear")
    applied.ok("gc", "--keep-days", "0", "--auto-approve")
    assert [path.exists() for path in weights] == [False, False]


@pytest.fixture
def sharing(applied, tmp_path):
    """Two clones of one store, in which only the first one's lock names an old adapter."""
    store = (applied / ".soupctl/store").rename(tmp_path / "store")
    applied.declare("workspace/main", {"store": str(store)})
    applied.commit()
    colleague = applied.clone()
    applied.duplicate("adapter/router", "adapter/mine", {"train.seed": 1})
    applied.apply()
    for path in store.rglob("*"):
        os.utime(path, (0, 0))
    shutil.rmtree(store / "locks")
    weights = applied.entries["adapter/mine"]["outputs"]["files"][WEIGHTS].removeprefix("sha256:")
    return applied, colleague, store / "blobs/sha256" / weights[:2] / weights


def test_what_another_clone_has_lately_used_is_kept(sharing):
    mine, colleague, weights = sharing
    assert weights.name in colleague.ok("gc", "--dry-run", "-o", "json").out
    mine.apply()
    colleague.ok("gc", "--auto-approve")
    assert (weights.exists(), mine.drift().code) == (True, 0)


def test_a_busy_store_loses_its_garbage_and_nothing_that_a_run_has_touched(sharing):
    mine, colleague, weights = sharing
    store = open_store(str(weights.parents[3]), mine.root, Cache(mine / ".soupctl/cache"))
    garbage = store.put(b"garbage")
    with store.applying(mine / "no.lock"):
        assert store.has(f"sha256:{weights.name}")
        assert garbage in colleague.ok(*NOW, "-o", "json").json["blobs"]
    assert weights.exists()
