"""The whole loop, by the workflows' own steps: a bare remote, fresh clones, MinIO and an API."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

import soupctl
from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.support.forge.actions import pull_request
from tests.support.forge.github import TOKEN
from tests.support.forge.repository import SOURCE
from tests.support.harness import REPOSITORY, program


def test_a_change_is_planned_applied_on_merge_and_watched(team, api):
    for _ in range(101):
        api.comment(7, "outsider", "<!-- soupctl plan adapters/ -->\n")
    team.edit("adapter/router", {"train.lora.rank": 4})
    assert team.propose().code == 4
    team.edit("release/router", {"version": "2.0.0"})
    planned = team.propose()
    assert planned.code == 0, planned.log
    [comment] = api.comments[101:]
    assert "spec.train.lora.rank 16 → 4" in comment["body"]
    assert planned.summary.strip() in comment["body"]
    assert planned.installed.endswith(
        f" soupctl[cloud,tables] @ {SOURCE} soupctl=={soupctl.__version__}\n"
    )

    team.push()
    applied = team.runner.run("apply")
    assert applied.code == 0, applied.log
    assert team.ok("env", "export").out in applied.installed
    team.git("pull", "origin", "main")
    assert "[skip ci]" in team.git("log", "-1", "--format=%s")
    assert team.git("show", "--name-only", "--format=") == "adapters/soupctl.lock"
    assert team.is_settled()
    assert (
        "2.0.0"
        in team.ok(
            "verify", f"{team.bucket}/releases/router", "--key", team / "keys/release.pub"
        ).out
    )
    assert not any(
        secret in applied.log + applied.summary + planned.log
        for secret in (TOKEN, "planted-s3", "PRIVATE")
    )

    Bucket(team.bucket).upload("releases/router/2.0.0/README.md", team / "soupctl.lock")
    assert [team.runner.run("drift").code for _ in range(2)] == [3, 3]
    [issue] = api.issues
    assert (issue["state"], "README.md" in issue["body"]) == ("open", True)
    team.apply("--repair")
    assert team.runner.run("drift").code == 0
    assert issue["state"] == "closed"


def test_a_failed_gate_is_pushed_past_a_branch_that_moved_and_turns_no_other_request_red(team):
    team.edit("gate/quality", {"checks.0.max": 0.001})
    team.push()

    def someone_pushes_another_entry():
        team.duplicate("dataset/tickets", "dataset/spare", {"holdout": 0.5})
        team.apply("--target", "dataset/spare")
        team.push()

    job = team.runner.run(
        "apply", meanwhile=someone_pushes_another_entry, inputs={"pin": "A new runner"}
    )
    assert job.code == 4, job.log
    team.git("pull", "origin", "main")
    assert not team.entries["gate/quality/router"]["outputs"]["passed"]
    assert "dataset/spare" in team.entries

    team.edit("model/tiny", {"license": "mit"})
    planned = team.propose()
    assert planned.code == 0, planned.log
    assert "Before this branch" in planned.summary


def test_a_release_that_a_loosened_gate_lets_through_belongs_to_the_branch(applied):
    applied.edit("gate/quality", {"checks.0.max": 0.001})
    applied.edit("release/router", {"version": "2"})
    applied.apply(expect=4)
    applied.commit()
    applied.edit("gate/quality", {"checks.0.max": 99})
    planned = applied.plan("--since", "HEAD")
    assert planned.work["release/router"] == "publish"
    assert planned.json["already_pending"]["resource_changes"] == []


def test_a_merge_queue_gets_the_check_and_no_comment(team, api):
    team.edit("adapter/router", {"train.lora.rank": 4})
    team.push("queue")
    group = {"base_sha": team.tip("main"), "base_ref": "refs/heads/main"}
    job = team.runner.run("plan", "queue", {"merge_group": group})
    assert (job.code, "raise the version" in job.summary, api.requests) == (4, True, []), job.log
    assert (
        "merge_group" in YAML(typ="safe").load(team / "../.github/workflows/soupctl-plan.yml")["on"]
    )


def test_a_fork_is_planned_with_no_secret_and_gets_the_summary_alone(team, api, tmp_path):
    team.write(
        "scorer.py",
        f"open({str(tmp_path / 'ran')!r}, 'w')\ndef score(output, expected, row): return 1",
    )
    team.edit(
        "gate/quality",
        {"checks": [{"name": "own", "metric": "python", "scorer": "scorer.py", "min": 1}]},
    )
    job = team.propose(fork=True)
    assert (job.code, "evaluate" in job.summary) == (0, True), job.log
    assert (api.requests, (tmp_path / "ran").exists()) == ([], False)

    team.edit("adapter/router", {"train.sead": 1})
    annotation = "::error file=adapters/manifests/adapter-router.yaml,line=17,col=7::unknown field"
    assert annotation in team.propose(fork=True).log


@pytest.mark.parametrize("way", ["link", "path", "glob", "git"])
def test_a_fork_cannot_have_anything_outside_its_checkout_read(applied, tmp_path, monkeypatch, way):
    (secret := tmp_path / "secret.csv").write_text("planted,column\n1,2\n")
    if way == "link":
        (applied / "manifests/more.yaml").symlink_to(secret)
    else:
        source = {"path": str(secret), "glob": "*/../../secret.csv", "git": ".git/config"}[way]
        applied.edit("dataset/tickets", {"source": source})
    applied.git("update-ref", "refs/remotes/origin/main", "HEAD")
    event = tmp_path / "event.json"
    event.write_text(json.dumps(pull_request(applied, fork=True)))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
    result = applied.run("ci", "plan")
    assert (result.code, "leaves the checkout" in result.err, "planted" in result.text) == (
        1,
        True,
        False,
    )


def test_ci_init_passes_actionlint_says_what_is_needed_and_keeps_edits(applied):
    said = applied.ok("ci", "init").out
    assert subprocess.run([program("actionlint")], cwd=applied.root).returncode == 0
    for need in (
        "A shared store",
        "A lasting destination for release/router",
        "SOUPCTL_SIGNING_KEY",
        "Allow GitHub Actions to create and approve pull requests",
    ):
        assert need in said
    workflow = applied.write(".github/workflows/soupctl-apply.yml", "mine")
    assert "--force" in applied.run("ci", "init").err
    assert workflow.read_text() == "mine"


def test_ci_init_names_the_logins_keys_and_logs_that_its_workflows_lack(declared):
    judge = {"url": "https://judge.invalid", "model": "m", "prompt": "p", "apiKeyEnv": "JUDGE_KEY"}
    declared.edit("gate/quality", {"checks.0.metric": "judge", "checks.0.judge": judge})
    declared.edit("release/router", {"publish": ["oci://registry.invalid/team", "hf://team"]})
    declared.declare("monitor/live", {"release": "router", "source": "logs/*.jsonl"})
    executor = {"kubernetes": {"namespace": "ml", "image": "worker"}}
    declared.declare("workspace/main", {"store": "s3://team", "executor": executor})
    declared.commit()
    said = declared.ok("ci", "init", "--source", "git+ssh://git@example.invalid/soupctl.git").out
    assert all(need in said for need in ("JUDGE_KEY", "docker login", "HF_TOKEN", "monitor/live"))
    assert "logs in to the cluster" in said
    assert 'train: "false"' in (declared / ".github/workflows/soupctl-apply.yml").read_text()


def test_a_merge_that_changes_only_the_lock_is_applied(applied):
    applied.ok("ci", "init", "--source", SOURCE)
    workflow = YAML(typ="safe").load(applied / ".github/workflows/soupctl-apply.yml")
    assert workflow["on"]["push"] == {"branches": ["main"]}


@pytest.mark.parametrize("start", ["git+https://planted", "git+ssh://git:planted", "planted"])
def test_a_token_in_the_source_is_neither_written_nor_printed(applied, start):
    result = applied.run("ci", "init", "--source", f"{start}@example.invalid/soupctl.git")
    assert (result.code, "planted" in result.text) == (1, False)
    assert not (applied / ".github").exists()


def test_the_pre_commit_hooks_pass_a_sound_workspace_and_stop_a_broken_one(applied):
    hooks = YAML(typ="safe").load(REPOSITORY / ".pre-commit-hooks.yaml")
    commands = [hook["entry"].split()[1:] for hook in hooks]
    assert [applied.run(*command).code for command in commands] == [0, 0]
    applied.edit("adapter/router", {"model": "nope"})
    assert [applied.run(*command).code for command in commands] == [1, 1]


def test_each_job_is_passed_the_keys_that_the_manifests_name(staged):
    teacher = {"url": "https://teacher.invalid", "model": "m", "apiKeyEnv": "TEACHER_KEY"}
    staged.declare("dataset/made", {"generate": {"prompts": "tickets", "teacher": teacher}})
    server = {"channel": "prod", "type": "vllm", "urls": "http://127.0.0.1:9", "dir": "served"}
    staged.declare("server/prod", server | {"apiKeyEnv": "SERVER_KEY"})
    staged.edit("release/router", {"publish": ["gs://acme/a", "az://acme/a"]})
    staged.commit()
    staged.ok("ci", "init", "--source", SOURCE, "--update")
    for name in ("plan", "apply", "drift", "update"):
        workflow = YAML(typ="safe").load(staged / f".github/workflows/soupctl-{name}.yml")
        given = workflow["jobs"][name]["steps"][-1]["env"]
        assert given["SERVER_KEY"] == "${{ secrets.SERVER_KEY }}"
        assert {"GOOGLE_SERVICE_ACCOUNT_KEY", "AZURE_STORAGE_CONNECTION_STRING"} <= given.keys()
        assert ("TEACHER_KEY" in given, "SOUPCTL_SIGNING_KEY" in given) == (name == "apply",) * 2
    assert subprocess.run([program("actionlint")], cwd=staged.root).returncode == 0


def test_jobs_can_leave_out_a_server_that_they_cannot_reach(team):
    team.declare("channel/prod", {"follow": ["router"]})
    server = {"channel": "prod", "type": "vllm", "urls": "http://127.0.0.1:9", "dir": "served"}
    team.declare("server/prod", server)
    team.push()
    assert "--exclude server" in team.ok("ci", "init", "--source", SOURCE, "--force").out
    assert "could not be reached" in team.run("ci", "apply").text
    team.ok("ci", "apply", "--exclude", "server")


def test_ci_init_takes_the_forge_from_the_remote_and_keeps_a_gitlab_pipeline(applied):
    applied.git("remote", "add", "origin", "git@gitlab.example.invalid:acme/ml/adapters.git")
    own = applied.write(".gitlab-ci.yml", "build: {script: make}\n")
    said = applied.ok("ci", "init", "--source", SOURCE, "--runner", "gpu").out
    assert ("include: .gitlab/soupctl.yml" in said, own.read_text()[:5]) == (True, "build")
    assert YAML(typ="safe").load(applied / ".gitlab/soupctl.yml")["soupctl-apply"]["tags"] == [
        "gpu"
    ]
    assert "would evaluate" in applied.run("ci", "init", "--source", SOURCE, "--branch", "$A").err
