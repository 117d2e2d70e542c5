from pathlib import Path

import pytest

from soupctl_reconcilers.llm.base import Base
from tests.llm.runs import run
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="session")
def base(tmp_path_factory: pytest.TempPathFactory) -> Base:
    folder = tmp_path_factory.mktemp("tiny")
    write_tiny_model(folder)
    return Base(folder, "tiny")


@pytest.fixture(scope="session")
def router(base: Base, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An adapter trained as `tests.support.tiny` prescribes."""
    folder = tmp_path_factory.mktemp("router")
    run(base, folder, rows=160, maxSteps=40, batchSize=16)
    return folder / "adapter"
