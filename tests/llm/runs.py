"""Rows, specs and training runs on the tiny model."""

from pathlib import Path
from typing import Any

from soupctl_crds.adapter import Execution, Train
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
from soupctl_reconcilers.llm.train.objective import RewardFunction
from soupctl_reconcilers.llm.train.run import Trained, TrainingData, train
from soupctl_reconcilers.records.record import Row
from tests.support.tiny import routing_rows


class Watcher(Progress):
    """Keeps what it is told, and asks for a stop once `stop_at` units are done."""

    def __init__(self, stop_at: int | None = None) -> None:
        self.stop_at = stop_at
        self.advances: list[tuple[str, int, int, str]] = []

    def advance(self, activity: str, done: int, total: int, detail: str = "", **_) -> None:
        self.advances.append((activity, done, total, detail))

    def stop_requested(self) -> bool:
        return self.stop_at == (self.advances[-1][1] if self.advances else 0)


def chat(*contents: str, **fields: Any) -> Any:
    """A record whose turns alternate between the user and the assistant."""
    roles = ("user", "assistant")
    turns = [{"role": roles[i % 2], "content": content} for i, content in enumerate(contents)]
    return {"messages": turns, **fields}


def routing(n: int) -> list[Row]:
    return [(number, chat(*row)) for number, row in enumerate(routing_rows(n), 1)]


def spec(**fields: Any) -> Train:
    defaults = {"dataset": "tickets", "learningRate": 5e-3, "batchSize": 4, "precision": "fp32"}
    return Train.model_validate(defaults | fields)


def run(
    base: Base,
    folder: Path,
    *,
    rows: int = 10,
    progress: Progress | None = None,
    execution: dict[str, int] | None = None,
    reward: RewardFunction | None = None,
    **fields: Any,
) -> Trained:
    return train(
        base,
        TrainingData([routing(rows)], reward=reward),
        spec(**fields),
        Execution.model_validate(execution or {}),
        output=folder / "adapter",
        checkpoints=Checkpoints(folder / "checkpoints"),
        base_name="acme/tiny",
        base_revision="abc123",
        progress=progress or Progress(),
    )


def files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (folder / "adapter").iterdir()}
