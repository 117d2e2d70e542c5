"""A remote whose hook refuses main. Each job is a fresh, shallow clone."""

import json
import shutil
from itertools import count

import pytest

from soupctl.operations.lock_branch import LockBranch
from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.support.forge.github import TOKEN
from tests.support.forge.hosted import REPOSITORY
from tests.support.harness import Workspace

LOCK = "soupctl/lock"


@pytest.fixture
def checkout(team, api, tmp_path, monkeypatch):
    team.protect_main()
    for name, value in {"ACTIONS": "true", "API_URL": api.url, "TOKEN": TOKEN}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    jobs = count()

    def clone(branch="main", folder="adapters"):
        target = tmp_path / f"job-{next(jobs)}"
        team.git("clone", "--depth=1", "--branch", branch, team.remote.as_uri(), target)
        return Workspace(target / folder)

    return clone


def release(team, version):
    team.edit("release/router", {"version": version})
    team.push()


def version_on(team, branch):
    team.git("fetch", "origin")
    lock = json.loads(team.git("show", f"origin/{branch}:adapters/soupctl.lock"))
    return lock["resources"]["release/router"]["outputs"]["seal"]["version"]


def merge_the_lock(team, api, *how):
    team.git("fetch", "origin")
    team.git("merge", *how, f"origin/{LOCK}")
    team.push()
    api.pulls[-1]["state"] = "closed"


@pytest.mark.slow
def test_two_merges_in_a_row_train_once_and_keep_one_pull_request(team, api, checkout):
    team.edit("adapter/router", {"train.seed": 1})
    release(team, "2")
    first = team.runner.run("apply")
    assert (first.code, "1 trained" in first.log) == (0, True), first.log
    release(team, "3")
    second = checkout().ok("ci", "apply")

    assert "adapter/router" not in second.text
    assert (version_on(team, "main"), version_on(team, LOCK)) == ("1.0.0", "3")
    [pull] = api.pulls
    assert (pull["head"], pull["base"], "publish" in pull["body"]) == (LOCK, "main", True)
    assert api.statuses[team.tip(LOCK), "plan"] == "success"
    assert team.git("rev-parse", f"origin/{LOCK}~") == team.tip("main")
    assert "skip ci" not in team.git("log", "-1", f"origin/{LOCK}")

    drift = team.runner.run("drift")
    assert (drift.code, api.issues) == (0, []), drift.log
    team.write("notes.md", "No manifest changes.")
    planned = team.propose()
    assert (planned.code, "router" in planned.summary) == (0, False), planned.summary

    api.permissions, approved = None, team.tip(LOCK)
    team.push()
    checkout().ok("ci", "apply")
    assert team.tip(LOCK) == approved


def test_a_merge_during_a_run_loses_neither_sides_entries(team, api, checkout, monkeypatch):
    release(team, "2")
    checkout().ok("ci", "apply")
    release(team, "3")
    push = LockBranch.push

    def after_other_merges(*arguments):
        merge_the_lock(team, api, "--squash")
        team.duplicate("dataset/tickets", "dataset/spare", {"holdout": 0.5})
        team.apply("--target", "dataset/spare")
        team.push()
        return push(*arguments)

    monkeypatch.setattr(LockBranch, "push", after_other_merges)
    checkout().ok("ci", "apply")
    assert len(api.open_pulls()) == 1
    merge_the_lock(team, api)
    assert (version_on(team, "main"), "dataset/spare" in team.entries) == ("3", True)
    assert team.is_settled()


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_once_the_lock_is_merged_nothing_waits_even_if_main_undoes_it(team, api, checkout, how):
    release(team, "2")
    earlier = team.lock
    checkout().ok("ci", "apply")
    merge_the_lock(team, api, how)
    after_the_merge = checkout()
    team.write("soupctl.lock", earlier)
    team.push()
    undone = checkout()
    undone.ok("ci", "lock")
    assert undone.lock == earlier

    team.git("reset", "--hard", "HEAD~")
    team.push()
    assert "No changes" in after_the_merge.ok("ci", "apply").out
    assert (team.tip(LOCK), len(api.pulls)) == ("", 1)


@pytest.mark.parametrize("deleted", [False, True])
def test_a_pull_request_that_is_closed_unmerged_is_opened_anew(team, api, checkout, deleted):
    release(team, "2")
    checkout().ok("ci", "apply")
    api.pulls[0]["state"] = "closed"
    if deleted:
        team.git("push", "origin", f":{LOCK}")
    assert checkout().run("ci", "drift").code == 0
    checkout().ok("ci", "apply")
    assert ([pull["number"] for pull in api.open_pulls()], version_on(team, LOCK)) == ([2], "2")


def test_where_no_pull_request_may_be_opened_the_lock_is_safe_and_the_run_passes(
    team, api, checkout
):
    api.allows_pull_requests = False
    release(team, "2")
    [notice] = [
        line for line in checkout().ok("ci", "apply").out.splitlines() if "::notice" in line
    ]
    assert "not permitted" in notice
    assert "Allow GitHub Actions to create and approve pull requests" in notice
    assert version_on(team, LOCK) == "2"

    (team.remote / "hooks/update").write_text("#!/bin/sh\nexit 1\n")
    job = checkout()
    job.edit("release/router", {"version": "3"})
    result = job.run("ci", "apply")
    assert (result.code, "the builds are in the store" in result.err) == (1, True)


def test_only_locks_are_taken_from_the_lock_branch_and_only_locks_are_vouched_for(
    team, api, checkout
):
    release(team, "2")
    checkout().ok("ci", "apply")
    other = checkout(LOCK)
    other.edit("release/router", {"version": "9"})
    other.git("commit", "--all", "--message", "Not reviewed")
    other.git("push", "origin", LOCK)
    checkout().ok("ci", "apply")
    assert (other.git("rev-parse", "HEAD"), "plan") not in api.statuses
    assert version_on(team, LOCK) == "2"
    assert (
        team.git("diff", "--name-only", "origin/main", f"origin/{LOCK}") == "adapters/soupctl.lock"
    )


def test_two_workspaces_share_the_branch_and_another_target_has_its_own(team, api, checkout):
    second = Workspace(team.root.parent / "second")
    shutil.copytree(team / "data", second / "data")
    second.declare("dataset/tickets", team.spec("dataset/tickets"))
    release(team, "2")
    team.push("staging")
    checkout().ok("ci", "apply")
    checkout(folder="second").ok("ci", "apply")
    assert version_on(team, LOCK) == "2"
    assert "dataset/tickets" in team.git("show", f"origin/{LOCK}:second/soupctl.lock")

    (team.remote / "hooks/update").write_text('#!/bin/sh\n[ "$1" != refs/heads/staging ]\n')
    waiting = team.tip(LOCK)
    checkout("staging", "second").ok("ci", "apply")
    assert team.tip(LOCK) == waiting
    assert [pull["head"] for pull in api.open_pulls()] == [LOCK, f"{LOCK}-staging"]


def test_a_run_that_is_out_of_time_stops_and_the_next_resumes_to_the_same_bytes(
    team, checkout, monkeypatch
):
    changes = {"train.maxSteps": 12, "gates": None}
    team.duplicate("adapter/router", "adapter/long", changes)
    team.push()
    timers = []

    class Timer:
        """Its time is up at the fifth step."""

        def __init__(self, seconds, action):
            timers.append((seconds, action))
            self.start = self.cancel = lambda: None

    def advance(progress, activity, done, *_, **__):
        if done == 5:
            timers[0][1]()

    with monkeypatch.context() as patch:
        patch.setattr("soupctl.ci.runner.Timer", Timer)
        patch.setattr("soupctl_reconcilers.events.Progress.advance", advance)
        stopped = checkout().run("ci", "apply", "--stop-after", "330")
    assert (stopped.code, timers[0][0], "Run it again" in stopped.err) == (1, 330 * 60, True)

    resumed = checkout()
    assert "resuming from step" in resumed.ok("ci", "apply", "--stop-after", "330").err
    assert list(Bucket(team.bucket).list("store/checkpoints")) == []
    team.edit("workspace/team", {"store": "another-store"})
    team.apply("--target", "adapter/long")
    assert resumed.entries["adapter/long"]["outputs"] == team.entries["adapter/long"]["outputs"]
