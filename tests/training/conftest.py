import shutil

import pytest

from tests.adapters.conftest import foreign  # noqa: F401
from tests.training.tasks import add_adapter, add_dataset


@pytest.fixture
def studio(workspace, tiny_model):
    """A model, a dataset of answers, and an adapter of two steps with no gate or release."""
    shutil.copytree(tiny_model, workspace / "models/tiny")
    workspace.declare("model/tiny", {"source": "models/tiny"})
    add_dataset(workspace, "answers")
    add_adapter(workspace)
    return workspace
