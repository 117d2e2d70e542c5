"""A Channel's `require.approvals`, on each forge."""

import os
import shutil
import time

import pytest

from tests.kinds.release.test_release import private_half
from tests.support.channels import PROD, pin, pull, release_anew
from tests.support.exam import set_checks
from tests.support.forge.actions import GiteaRunner
from tests.support.forge.gitea import until
from tests.support.forge.repository import SOURCE
from tests.support.media import picture, write_pictures, write_tiny_multimodal
from tests.support.releases import RELEASE, details, problems, verify

on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
on_gitea = pytest.mark.parametrize("forge", ["gitea"], indirect=True)


def pointer(project, *options):
    return pull(project, *options, at=project.releases / "router")


def require(project, **required):
    project.edit("channel/prod", {"require": required})
    project.push()


def applied(project, expect):
    project.pull()
    with project.variables(project.forge.job(project.root.parent)):
        return project.apply(expect=expect)


def merge_approved(project, branch):
    project.forge.review(number := project.propose(branch), "reviewer")
    project.forge.merge(number)
    project.pull()


def test_only_a_fresh_approval_by_somebody_else_who_may_write_counts(project, forge):
    require(project, approvals=2)
    pin(project, "1.1.0")
    number = project.propose()
    forge.review(number, "robot")
    project.write("notes.md", "Pushed after that approval.")
    project.push("proposal")
    for user in ("author", "outsider", "second", "reviewer"):
        forge.review(number, user)
    forge.dismiss(number, "second")
    forge.review(number, "reviewer", "COMMENTED")
    forge.merge(number, "squash")
    project.push("proposal")  # The branch is used again.
    refused = applied(project, expect=4)
    assert "has only that of reviewer" in details(refused, "blocked")
    assert pointer(project).json["version"] == "1.0.0"

    require(project, approvals=1)
    applied(project, expect=0)
    assert pointer(project).json["approval"]["approvers"] == ["reviewer"]


@on_github
def test_a_move_that_no_merged_pull_request_made_or_that_cannot_be_read_is_blocked(project, forge):
    require(project, approvals=1)
    pin(project, "1.1.0")
    assert "to be merged with 1 approval" in details(project.plan(), "waiting")
    assert "is not committed" in details(project.apply(expect=4), "blocked")
    project.git("push", "origin", "origin/main:refs/heads/scratch")
    forge.review(number := project.propose(base="scratch"), "reviewer")
    forge.merge(number)
    project.git("push", "origin", "main")
    assert "which forge" in details(project.apply(expect=4), "blocked")
    with project.variables(forge.job(project.root.parent)):
        assert "came by no merged pull request" in details(project.plan(), "blocked")
        forge.failing = "GET .*"
        assert "cannot be checked" in details(project.apply(expect=4), "blocked")
    assert pointer(project).json["version"] == "1.0.0"


@on_github
def test_an_approval_covers_no_later_edit_to_what_the_version_is_made_from(project, forge):
    require(project, approvals=1)
    project.edit("channel/prod", {"after": None})
    release_anew(project, "2.0.0", 5)
    pin(project, "2.0.0")
    forge.review(number := project.propose(), "reviewer")
    forge.merge(number)
    project.pull()
    rows = (project / "data/tickets.csv").read_text()
    project.write("data/tickets.csv", f"{rows}Nobody has read this row,billing\n")
    project.push()
    for _ in range(2):  # Before it is sealed, and after.
        assert "then changed what it is made from" in details(applied(project, 4), "blocked")
        project.push()
    assert pointer(project).json["version"] == "1.0.0"


@on_github
def test_a_return_needs_no_approval_and_keeps_the_first_for_a_policy(project, forge, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("approvals: 1")
    assert "has 0 approvals, not 1" in problems(pointer(project, "--policy", policy))
    require(project, approvals=1)
    pin(project, "1.1.0")
    forge.review(number := project.propose(), "reviewer")
    forge.merge(number)
    applied(project, expect=0)
    for version in ("1.0.0", "1.1.0"):
        project.commit()
        pin(project, version)
        assert project.apply().work == {PROD: "promote"}
    assert pointer(project, "--policy", policy).code == 0
    assert "give `--channel`" in problems(
        verify(project, project.releases / "router", "--policy", policy)
    )
    journal = project.ok("history", PROD, "-o", "json").json["journal"]
    assert [stay["approvers"] for stay in journal[:3]] == [["reviewer"], [], ["reviewer"]]
    project.ok("report", RELEASE, "--out", page := tmp_path / "audit.html")
    assert page.read_text().count("not this return") == 1


@on_gitea
def test_no_other_pull_request_lends_its_approval_to_a_move(project, forge):
    forge.allow(allow_fast_forward_only_merge=True)
    require(project, approvals=1)
    before = project.git("rev-parse", "HEAD")
    pin(project, "1.1.0")
    forge.merge(project.propose(), "squash")
    project.git("reset", "--hard", before)
    project.write("README.md", "Older than the move.")
    number = project.propose("readme")
    until(lambda: forge.update_branch(number).is_success)
    forge.review(number, "reviewer")
    forge.merge(number, "fast-forward-only")
    assert "has none that counts" in details(applied(project, 4), "blocked")

    project.edit(RELEASE, {"typo": 1})
    project.push()
    project.edit(RELEASE, {"typo": None})
    merge_approved(project, "mended")
    assert "has none that counts" in details(applied(project, 4), "blocked")
    forge.allow(allow_manual_merge=True)
    assert "switch off manual merging" in details(applied(project, 4), "blocked")


@on_github
def test_an_approval_that_comes_after_the_merge_does_not_count(project, forge):
    require(project, approvals=1)
    pin(project, "1.1.0")
    forge.merge(number := project.propose())
    time.sleep(1)  # GitHub gives whole seconds.
    forge.review(number, "reviewer")
    assert "has none that counts" in details(applied(project, 4), "blocked")


@on_github
def test_an_approval_covers_no_later_pin_of_data_outside_git(project, forge, tmp_path):
    rows = shutil.copy(project / "data/tickets.csv", tmp_path / "lake.csv")
    project.edit("dataset/tickets", {"source": str(rows)})
    project.edit("channel/prod", {"after": None})
    project.apply("--target", "dataset/tickets")
    require(project, approvals=1)
    release_anew(project, "2.0.0", 5)
    pin(project, "2.0.0")
    merge_approved(project, "proposal")
    rows.write_text(f"{rows.read_text()}Nobody has read this row,billing\n")
    project.ok("lock", "--update", "dataset/tickets", "--reason", "More rows.")
    project.push()
    assert "then changed what it is made from" in details(applied(project, 4), "blocked")


@on_github
def test_an_approval_covers_no_image_that_is_swapped_afterwards(project, forge):
    write_tiny_multimodal(project / "models/seeing", "llava")
    write_pictures(project, 60)
    project.declare("model/tiny", {"source": "models/seeing"})
    project.declare("dataset/tickets", {"source": "data/scans.csv", "holdout": {"share": 0.3}})
    set_checks(project, {"name": "fit", "metric": "loss", "max": 20})
    project.edit("channel/prod", {"after": None})
    require(project, approvals=1)
    release_anew(project, "2.0.0", 2)
    pin(project, "2.0.0")
    merge_approved(project, "proposal")
    project.write("data/scans/3.png", picture(300)[0])
    project.push()
    assert "then changed what it is made from" in details(applied(project, 4), "blocked")
    assert pointer(project).json["version"] == "1.0.0"


@on_github
def test_a_recall_that_nobody_approved_holds_up_no_approved_successor(project, forge):
    require(project, approvals=1)
    pin(project, "1.1.0")
    merge_approved(project, "proposal")
    project.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "Leaks."}]})
    project.push()
    applied(project, expect=0)
    assert pointer(project).json["version"] == "1.1.0"


@on_gitea
def test_a_promotion_goes_through_a_real_gitea_by_the_written_workflows(project, forge, tmp_path):
    assert ".gitea/workflows" in project.ok("ci", "init", "--forge=gitea", "--source", SOURCE).out
    require(project, approvals=1, gates="quality")
    forge.protect_main()
    runner = GiteaRunner(project.root, tmp_path / "runner", forge)
    key = private_half(project / "keys/release.pub").read_text()
    runner.secrets = {"SOUPCTL_FORGE_TOKEN": forge.tokens["robot"], "SOUPCTL_SIGNING_KEY": key}

    pin(project, "1.1.0")
    number = project.propose()
    planned = runner.run("plan", "proposal", forge.event(number))
    [(by, comment)] = forge.said_on(number)
    assert (planned.code, by, "merged with 1 approval" in comment) == (0, "robot", True), (
        planned.log
    )
    with project.variables({"GITEA_TOKEN": forge.tokens["author"]}):
        assert "came by no merged pull request" in details(project.apply(expect=4), "blocked")

    forge.review(number, "reviewer")
    forge.merge(number)
    job = runner.run("apply")
    assert (job.code, forge.tokens["robot"] in job.log) == (0, False), job.log
    [(lock, (branch, _))] = forge.proposals().items()
    assert (branch, forge.status(project.tip(branch))) == ("soupctl/lock", "success")
    forge.merge(lock)
    project.pull()
    assert project.is_settled()
    found = pointer(project).json
    assert (found["version"], found["approval"]["approvers"]) == ("1.1.0", ["reviewer"])
    assert found["approval"]["pullRequest"] == f"{forge.url}/{forge.name}/pulls/{number}"
    project.ok("report", "release/router", "--out", page := tmp_path / "audit.html")
    assert f'reviewer<div class="faint">{forge.url}' in page.read_text()


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_a_promotion_goes_through_gitlab_by_the_written_pipeline(project, forge, tmp_path):
    project.ok("ci", "init", "--forge=gitlab", "--source", SOURCE, "--update")
    require(project, approvals=1)
    project.protect_main()
    (pip := tmp_path / "bin/pip").parent.mkdir()
    pip.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/pip.log\n')
    pip.chmod(0o755)

    def run(name, branch="main", number=None):
        machine = os.environ | {"PATH": f"{pip.parent}{os.pathsep}{os.environ['PATH']}"}
        job = forge.run(
            f"soupctl-{name}", branch, tmp_path / name, machine | forge.job(tmp_path, number)
        )
        assert job.code == 0, job.text
        return job.out

    pin(project, "1.1.0")
    run("plan", "proposal", number := project.propose())
    assert "merged with 1 approval" in forge.said_on(number)[0][1]
    forge.review(number, "reviewer")
    forge.merge(number)
    assert "The lockfile's pull request is" in run("apply")
    assert f"soupctl[train] @ {SOURCE}" in (tmp_path / "pip.log").read_text()
    assert ("No drift" in run("drift"), "No source has moved" in run("update")) == (True, True)
    assert pointer(project).json["approval"]["approvers"] == ["reviewer"]
