"""What is installed, rather than the checkout, does the main job."""

import os
import subprocess
import sys

import pytest

from tests.support.harness import REPOSITORY

PIP = (sys.executable, "-m", "pip", "--quiet")
ALONE = ("--no-deps", "--no-build-isolation", "--no-index")


def wheel(folder):
    subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", folder, REPOSITORY], check=True)
    return next(folder.glob("soupctl-*.whl"))


def git_url(folder):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_does_the_main_job_outside_the_checkout(declared, tmp_path, source):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *ALONE, "--target", site, source(tmp_path)], check=True)
    environment = os.environ | {"PYTHONPATH": str(site)}

    def run(*command):
        return subprocess.check_output(command, cwd=declared.root, env=environment, text=True)

    where = "import soupctl, soupctl_crds as c, soupctl_reconcilers as r; print(soupctl, c, r)"
    assert run(sys.executable, "-c", where).count(str(site)) == 3
    soupctl = site / "bin/soupctl"
    assert "manifests/router.yaml" in run(soupctl, "init", tmp_path / "new")
    assert "1 trained" in run(soupctl, "apply", "--auto-approve")
    assert "Verified" in run(soupctl, "verify", "dist/router", "--key", "keys/release.pub")
