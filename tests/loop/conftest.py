import os
import shutil

import pytest

from tests.loop.actions import Runner
from tests.loop.api import Api
from tests.loop.repository import SOURCE, Repository
from tests.spine.test_release import private_half


@pytest.fixture
def api():
    with Api() as server:
        yield server


@pytest.fixture
def team(applied, minio, api, tmp_path):
    """The router's workspace as a subfolder of a pushed repository, with a store in a bucket."""
    shutil.rmtree(applied / ".git")
    team = Repository(shutil.move(applied.root, tmp_path / "repository/adapters"))
    team.git("init", "--initial-branch=main", "..")
    team.bucket, team.remote = minio.new_bucket(), tmp_path / "remote.git"
    team.declare("workspace/team", {"store": f"{team.bucket}/store"})
    team.edit("release/router", {"publish": f"{team.bucket}/releases"})
    team.ok("store", "copy")
    team.apply()
    team.ok("ci", "init", "--source", SOURCE)
    team.git("init", "--bare", "--initial-branch=main", team.remote)
    team.git("remote", "add", "origin", team.remote)
    team.push()
    api.remote = team.remote
    team.runner = Runner(team.remote, tmp_path / "runner", api)
    team.runner.variables = {name: os.environ[name] for name in ("AWS_REGION", "AWS_ENDPOINT_URL")}
    team.runner.secrets = {
        name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    }
    team.runner.secrets["SOUPCTL_SIGNING_KEY"] = private_half(team / "keys/release.pub").read_text()
    return team
