"""`make workflows`: from an empty protected repository to a signed release, with real installs.

Each job installs this repository's last commit with pip, into an empty environment.
"""

import json
import os
import shutil
import subprocess
import sys
from itertools import count

import pytest

from tests.kinds.release.test_release import private_half
from tests.support.doubles.sigstore import WORKFLOW, Sigstore
from tests.support.forge.actions import Runner
from tests.support.forge.gitlab import GitLab
from tests.support.forge.repository import Repository
from tests.support.harness import REPOSITORY, cli

LOCK = "soupctl/lock"
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_ONLY_THE_CONFIGURED_INDEX = """\
for file; do case $file in *requirements.txt) sed -i.bak /^--find-links/d "$file"; esac; done"""


@pytest.fixture
def source():
    commit = subprocess.check_output(["git", "-C", REPOSITORY, "rev-parse", "HEAD"], text=True)
    return f"git+file://localhost{REPOSITORY}@{commit.strip()}"  # An older pip needs a host.


@pytest.fixture
def team(tiny_model, minio, tmp_path):
    """Main has one commit and is protected. The manifests are written, and nothing is built."""
    team = Repository(tmp_path / "repository")
    team.bucket, team.remote = minio.new_bucket(), tmp_path / "remote.git"
    team.git("init", "--initial-branch=main")
    team.git("init", "--bare", "--initial-branch=main", team.remote)
    team.git("remote", "add", "origin", team.remote)
    team.push()
    team.protect_main()
    team.declare_router(tiny_model)
    team.declare("workspace/team", {"store": f"{team.bucket}/store"})
    team.edit("release/router", {"publish": f"{team.bucket}/releases"})
    return team


def bare_machine(folder):
    """The environment of a machine with Python, pip and git, and nothing of this project."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    own = ("AWS_", "ACTIONS_", "GIT_AU", "GIT_COM", "PYTHON", "SOUPCTL_", "VIRTUAL_ENV")
    places = [
        p for p in os.environ["PATH"].split(os.pathsep) if not shutil.which("soupctl", path=p)
    ]
    (folder / "first").mkdir()
    (pip := folder / "first/pip").write_text(
        f'#!/bin/sh\n{_ONLY_THE_CONFIGURED_INDEX}\nexec {folder}/bin/pip "$@"\n'
    )
    pip.chmod(0o755)
    return {name: value for name, value in os.environ.items() if not name.startswith(own)} | {
        "PATH": os.pathsep.join([f"{folder}/first", f"{folder}/bin", *places]),
        "PIP_CONSTRAINT": str(REPOSITORY / "constraints.txt"),
        "PIP_NO_CACHE_DIR": "1",
        "XDG_CONFIG_HOME": str(folder / "config"),
        "AWS_EC2_METADATA_DISABLED": "true",
        **{name: os.environ[name] for name in ("AWS_REGION", "AWS_ENDPOINT_URL")},
    }


def timed(title, job):
    assert job.code == 0, job.log
    print(f"\n{title}: {sum(job.seconds.values()):.1f} s")
    for step, seconds in job.seconds.items():
        if seconds >= 0.05:
            print(f"{seconds:8.1f}  {step}")
    return job


def test_github(team, source, api, tmp_path):
    api.remote = team.remote
    runner = team.runner = Runner(
        team.remote, tmp_path / "runner", api, bare_machine(tmp_path / "machine")
    )
    runner.role = {name: os.environ[name] for name in KEYS}
    runner.variables = {"AWS_ROLE_ARN": "writer", "AWS_REGION": os.environ["AWS_REGION"]}
    runner.variables["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
    with Sigstore() as runner.sigstore:
        trust = team.write("keys/trust.json", json.dumps(runner.sigstore.trust_config))
        signer = {"identity": WORKFLOW, "issuer": runner.sigstore.url}
        keyless = signer | {"trustConfig": "keys/trust.json"}
        team.edit("release/router", {"sign": {"keyless": keyless}})
        team.ok("ci", "init", "--source", source)

        def published():
            options = [word for name, value in signer.items() for word in (f"--{name}", value)]
            place = f"{team.bucket}/releases/router"
            result = cli("verify", place, *options, "--trust-config", trust, "-o", "json")
            assert result.code == 0, result.text
            return result.json["version"]

        assert "1 to train" in timed("plan, cold", team.propose()).summary
        team.push()
        assert "1 trained" in timed("apply, first", runner.run("apply")).log
        assert (published(), [pull["head"] for pull in api.open_pulls()]) == ("1.0.0", [LOCK])
        assert "No drift" in timed("drift, warm", runner.run("drift")).log

        for version, cache in (("2", "cold, from the pin"), ("3", "warm")):
            team.edit("adapter/router", {"train.seed": int(version)})
            team.edit("release/router", {"version": version})
            assert "1 to train" in timed("plan, warm", team.propose()).summary
            team.push()
            job = timed(f"apply, {cache}", runner.run("apply"))
            assert ("Install the locked environment" in job.seconds) == (cache != "warm")
            assert published() == version
    assert (len(api.pulls), api.issues) == (1, [])


def test_gitlab(team, source, tmp_path):
    key, jobs = team / "keys/release.pub", count()
    secrets = {name: os.environ[name] for name in KEYS}
    secrets["SOUPCTL_SIGNING_KEY"] = str(private_half(key))
    team.ok("ci", "init", "--forge", "gitlab", "--source", source)

    def run(name, branch="main", pull=None):
        folder = tmp_path / f"job-{next(jobs)}"
        machine = bare_machine(folder / "image") | secrets | forge.job(folder, pull)
        result = forge.run(f"soupctl-{name}", branch, folder / "repo", machine)
        shutil.rmtree(folder / "image")
        assert result.code == 0, result.text
        return result.out

    with GitLab() as forge:
        forge.remote = team.remote
        team.push("proposal")
        run("plan", "proposal", pull := forge.open("proposal"))
        assert "1 to train" in forge.said_on(pull)[0][1]
        forge.merge(pull)
        assert "The lockfile's pull request is" in run("apply")
        team.ok("verify", f"{team.bucket}/releases/router", "--key", key)
        assert "No drift" in run("drift")
