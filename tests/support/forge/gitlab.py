"""A stand-in for GitLab's runner, which runs the jobs of the example as they are written."""

import subprocess

from ruamel.yaml import YAML

from tests.support.harness import REPOSITORY, Result

PIPELINE = YAML(typ="safe").load(REPOSITORY / "examples/ci/gitlab-ci.yml")


def run_job(name, remote, branch, folder, environment):
    """In a whole clone with a detached head, as `GIT_DEPTH: 0` gives, and in one shell."""
    assert PIPELINE["variables"]["GIT_DEPTH"] == 0
    subprocess.run(["git", "clone", "--quiet", remote.as_uri(), folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "--quiet", f"origin/{branch}"], check=True)
    job = PIPELINE["default"] | PIPELINE[name]
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", "\n".join([*job["before_script"], *job["script"]])],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    return Result(done.returncode, done.stdout, done.stderr)
