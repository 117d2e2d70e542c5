"""The same loop on each forge: the real Gitea, and doubles of GitHub and GitLab."""

import time

import pytest

from soupctl import forges
from soupctl.forges.forge import Proposal
from tests.support.channels import pin
from tests.support.harness import flip_a_byte

LOCK = "soupctl/lock"
doubles = pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)


def test_the_loop_edits_its_own_posts_and_nobody_elses(project, forge):
    project.protect_main()
    project.push(LOCK)
    theirs = forge.open(LOCK, "outsider", "From a fork.", is_a_fork=True)
    project.git("push", "origin", f":{LOCK}")
    project.git("reset", "--hard", "origin/main")
    pin(project, "1.1.0")
    pull = project.propose(body="Mine.")
    for _ in range(6):
        forge.comment(pull, "outsider", "<!-- soupctl plan  -->\nForged.")
    assert project.ci("plan", branch="proposal", pull=pull).code == 0
    for _ in range(6):
        forge.comment(pull, "reviewer", "Read.")
    project.edit("model/tiny", {"license": "mit"})
    project.push("proposal")
    assert project.ci("plan", branch="proposal", pull=pull).code == 0
    [comment] = [body for by, body in forge.said_on(pull) if by == "robot"]
    assert ("1.0.0 → 1.1.0" in comment, "model/tiny" in comment) == (True, True)
    assert [body[-7:] for by, body in forge.said_on(pull) if by == "outsider"] == ["Forged."] * 6

    forge.merge(pull)
    for _ in range(2):
        assert "The lockfile's pull request is http" in project.ci("apply").out
    opened = forge.proposals()
    assert opened.pop(theirs) == (LOCK, "From a fork.")
    [(branch, body)] = opened.values()
    assert (branch, "already built" in body) == (LOCK, True)
    assert forge.status(project.tip(LOCK)) == "success"

    forge.report("outsider", forged := "<!-- soupctl drift  -->\nForged.")
    flip_a_byte(card := project.releases / "router/1.1.0/README.md")
    assert project.ci("drift").code == 3
    for _ in range(5):
        forge.report("reviewer", "Another matter.")
    assert project.ci("drift").code == 3
    [issue] = [body for by, body in forge.open_issues() if by == "robot"]
    assert "README.md" in issue
    flip_a_byte(card)
    assert project.ci("drift").code == 0
    assert set(forge.open_issues()) == {("outsider", forged), ("reviewer", "Another matter.")}


def test_an_update_is_one_pull_request_and_one_that_a_person_opened_keeps_its_text(project, forge):
    project.edit("dataset/tickets", {"pinned": True})
    project.apply()
    rows = (project / "data/tickets.csv").read_text()
    project.write("data/tickets.csv", f"{rows}My card was charged for a third time,billing\n")
    project.push()
    assert "The pull request is http" in project.ci("update").out
    [(number, (branch, body))] = forge.proposals().items()
    assert ("dataset/tickets" in body, forge.status(project.tip(branch))) == (True, "success")
    assert project.ci("update").code == 0
    assert list(forge.proposals()) == [number]

    project.push("by-hand")
    project.write("notes.md", "A change.")
    number = project.propose("by-hand", body="Mine.")
    with project.variables(forge.job(project.root)):
        tip = project.tip("by-hand")
        forges.find(None).keep_pull_request(Proposal("by-hand", tip, "main", "-", "-", "-", False))
    assert (forge.proposals()[number][1], forge.status(tip)) == ("Mine.", "failure")


@doubles
def test_a_rate_limit_is_waited_out_and_a_post_that_may_have_arrived_is_not_repeated(
    forge, tmp_path, monkeypatch
):
    for name, value in forge.job(tmp_path).items():
        monkeypatch.setenv(name, value)
    forge.limited_until = time.time() + 0.3
    forges.find(None).keep_issue("drift", "Drift", "/close\n/merge")
    assert (len(forge.open_issues()), getattr(forge, "commands", [])) == (1, [])

    route = forge.route
    forge.route = lambda r, user: (
        (route(r, user) and (502,)) if r.method == "POST" else route(r, user)
    )
    with pytest.raises(Exception, match="status 502"):
        forges.find(None).keep_issue("other", "Drift", "Once.")
    assert len(forge.open_issues()) == 2


def test_the_forge_is_found_from_the_remote_and_a_bad_token_is_named(forge, monkeypatch):
    remote = f"{forge.url}/{getattr(forge, 'name', 'acme/adapters')}.git"
    monkeypatch.setenv("GITHUB_TOKEN", "planted-for-github-com")
    assert not forges.find(remote).is_reachable
    monkeypatch.setenv(forge.token_variable, forge.tokens["robot"])
    assert (forges.find(remote).default_branch, forges.find(remote).notice("a")) == ("main", "a")

    monkeypatch.setenv("SOUPCTL_FORGE_URL", forge.url)
    over_ssh = remote.replace(forge.url, "ssh://git.invalid:2222")
    assert forges.find(over_ssh).default_branch == "main"
    monkeypatch.setenv(forge.token_variable, "planted-wrong")
    with pytest.raises(Exception, match="status 401") as raised:
        forges.find(remote).close_issue("drift", "")
    [found] = raised.value.diagnostics
    assert (forge.token_variable in found.remedy, "planted" in str(found)) == (True, False)
