"""The checks that `init` writes: a gain on the task's own metric, and no real drop from a release.

`python -m tests.benchmarks.gate_simulation` measures how often they are wrong.
"""

from dataclasses import dataclass
from enum import Enum
from math import ceil, sqrt
from typing import Any

from soupctl_crds.metrics import MetricName

MOST_SCORED = 500
_GAIN = 0.01
_ENOUGH_TO_WIN = 30


class Task(Enum):
    """What the rows teach, with the name and the metric of the check that measures it."""

    LABELS = "accuracy", "exactMatch"
    NUMBERS = "accuracy", "numeric"
    JSON = "fields", "jsonFields"
    OTHER_JSON = "answers", "exactMatch"
    TOOL_CALLS = "calls", "toolCall"
    PREFERENCES = "preference", "preferenceAccuracy"
    FREE_TEXT = "wording", "tokenF1"
    RAW_TEXT = "fit", "loss"

    @property
    def metric(self) -> MetricName:
        return self.value[1]


@dataclass(frozen=True)
class HeldOut:
    """The rows that a holdout gives the gate."""

    rows: int
    independent: int
    """A group, or the copies of one row, counts once."""
    winnable: int
    """Those among the independent ones that the commonest answer gets wrong."""
    commonest: float = 0
    """The share of the rows that expect the commonest answer."""


def checks_for(task: Task, held: HeldOut) -> list[dict[str, Any]]:
    """No `min` is among them, since only the user can say what score is good enough."""
    most = max(MOST_SCORED, ceil(held.rows * _ENOUGH_TO_WIN / max(held.winnable, 1)))
    scored = min(held.independent, most)
    checks = [_gain_and_no_drop(task, scored)]
    if task is Task.LABELS:  # Accuracy hides a small class that is never got right.
        checks.append({"name": "classes", "metric": "classification", "minGainOverBase": _GAIN})
    if task is Task.PREFERENCES:
        coin = {"name": "above-chance", "metric": task.metric, "min": 0.5, "confidence": 0.9}
        checks.append(coin)
    if task is Task.FREE_TEXT:
        alike = round((1 + held.commonest) / 2, 2)
        checks.append(_gain_and_no_drop(Task.RAW_TEXT, scored))
        checks.append({"name": "variety", "metric": "modeCollapse", "max": alike})
    return [check | ({"maxRows": most} if held.rows > most else {}) for check in checks]


def _gain_and_no_drop(task: Task, rows: int) -> dict[str, Any]:
    """The drop that is allowed is what chance gives an equally good adapter one time in ten.

    For a share that is 1.3 standard errors of a difference, where the two adapters disagree on half
    the rows. A loss has no such bound, and also moves a little with the seed.
    """
    drop = 0.02 + 0.5 / sqrt(rows) if task.metric == "loss" else 1.3 * sqrt(0.5 / rows)
    name, metric = task.value
    return {
        "name": name,
        "metric": metric,
        "minGainOverBase": _GAIN,
        "maxDropFromRelease": round(drop, 3),
    }
