import shutil

import pytest

from tests.gates.endpoint import Endpoint
from tests.gates.exam import ACCURACY, EXAM, declare_rows, set_checks
from tests.harness import Workspace


@pytest.fixture(scope="session")
def _skilled_once(tmp_path_factory, tiny_model):
    workspace = Workspace(tmp_path_factory.mktemp("skilled"))
    workspace.declare_router(tiny_model)
    workspace.edit("adapter/router", {"train.maxSteps": 50})
    declare_rows(workspace, "exam", EXAM, keep=["region"])
    set_checks(workspace, ACCURACY | {"max": 0.95, "maxDropFromRelease": 0.05})
    workspace.commit("Declare the router")
    workspace.apply()
    workspace.commit("Release 1.0.0")
    return workspace


@pytest.fixture
def skilled(_skilled_once, tmp_path):
    """With a router that has learnt its task, scored on the exam and released as 1.0.0."""
    ignore = shutil.ignore_patterns("cache")
    return Workspace(shutil.copytree(_skilled_once.root, tmp_path / "skilled", ignore=ignore))


@pytest.fixture
def endpoint():
    server = Endpoint()
    yield server
    server.stop()
