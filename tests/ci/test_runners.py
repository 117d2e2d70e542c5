"""What a runner installs and logs in with, by the action's own steps."""

import platform
import subprocess

import pytest
from ruamel.yaml import YAML

from soupctl_reconcilers.hardware import host
from tests.support.forge.actions import NOTING_PIP
from tests.support.forge.repository import SOURCE
from tests.support.harness import program


def only_install(team):
    """Nothing but the action runs."""
    workflow = team.root.parent / ".github/workflows/soupctl-apply.yml"
    workflow.write_text(workflow.read_text().replace("run: soupctl ci apply", "run: echo"))
    team.push()


def test_a_runner_gets_the_extras_that_the_manifests_need(applied):
    def extras():
        return applied.ok("ci", "requirements", applied / "needs.txt").out.split()[-1]

    assert extras() == "extras=train"
    check = {"name": "harness", "metric": "lmEval", "task": "arc_easy", "min": 0.1}
    applied.edit("gate/quality", {"checks": [check]})
    applied.edit("adapter/router", {"train.optimizer": "adamw8bit"})
    applied.declare("workspace/main", {"trackers": [{"tensorboard": {"dir": "runs"}}]})
    assert extras() == "extras=train,qlora,lm-eval,tensorboard"


def test_a_python_that_is_not_offered_stops_the_job_with_a_remedy_that_works(team):
    only_install(team)
    team.runner.pythons_not_offered = [platform.python_version()]
    job = team.runner.run("apply")
    assert (job.code, "[train]" in job.installed) == (1, False)
    assert f"::error::The lockfile pins Python {platform.python_version()}" in job.log

    job = team.runner.run("apply", inputs={"pin": "A patch that is on offer"})
    assert (job.code, job.pythons[-1]) == (0, platform.python_version().rpartition(".")[0])


@pytest.mark.skipif(host.accelerator() != "cpu", reason="the pin must be a CPU's")
def test_a_gpu_runner_gets_the_pins_versions_without_its_cpu_build_and_each_extra(team):
    team.edit("adapter/router", {"train.quantization": "4bit"})
    only_install(team)
    team.runner.add_program("nvidia-smi", "echo 'GPU 0: NVIDIA L4 (UUID: GPU-0)'")
    job = team.runner.run("apply")
    torch = host.installed(["torch"]).packages["torch"].partition("+")[0]
    assert f"\ntorch=={torch}\n" in job.installed, job.log
    assert "-cuda, Python" in job.installed
    assert "soupctl[train,qlora] @" in job.installed


def test_a_role_needs_no_keys_and_the_install_is_cached_and_logs_in_to_its_source_alone(team):
    runner = team.runner
    runner.role, runner.secrets = runner.secrets, {"SOUPCTL_SOURCE_TOKEN": "planted-source-token"}
    runner.variables |= {"AWS_ROLE_ARN": "writer", "AWS_READ_ROLE_ARN": "reader"}
    ask = "echo url=https://$host/a.git | GIT_TERMINAL_PROMPT=0 git credential fill"
    hosts = "for host in example.invalid other.invalid"
    runner.add_program("pip", f'{hosts}; do {ask}; done >>"$RUNNER_TEMP/pip.log"; {NOTING_PIP}')
    cold = runner.run("drift")
    assert (cold.code, cold.logins) == (0, ["reader"]), cold.log
    assert cold.installed.count("password=planted-source-token") == 1
    assert "other.invalid" not in cold.installed

    warm = team.propose(actor="dependabot[bot]")
    assert (warm.code, warm.logins, warm.installed) == (0, [], ""), warm.log


def test_ghcr_gets_a_login_and_the_least_permission_in_each_workflow(applied):
    def written():
        said = applied.ok("ci", "init", "--source", SOURCE, "--force").out
        assert "docker login" not in said
        for name in ("plan", "apply", "drift"):
            workflow = YAML(typ="safe").load(applied / f".github/workflows/soupctl-{name}.yml")
            logins = [
                step.get("with", {}).get("registry") for step in workflow["jobs"][name]["steps"]
            ]
            yield workflow["permissions"].get("packages"), "ghcr.io" in logins

    assert list(written()) == [(None, False)] * 3
    applied.edit("release/router", {"publish": "oci://ghcr.io/acme"})
    assert list(written()) == [("read", True), ("write", True), ("read", True)]
    assert subprocess.run([program("actionlint")], cwd=applied.root).returncode == 0
