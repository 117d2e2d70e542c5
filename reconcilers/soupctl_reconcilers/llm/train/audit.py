"""`train.audit`: whether the trained reward has risen while the audit's has fallen.

The run is cut into at most 20 stretches, and each is held against every earlier one. With the
fall at four standard errors, chance alone stops under one run in a hundred.
"""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import NamedTuple, Self

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.refusals import RewardHackedError

_FEWEST_ROWS, _MOST_STRETCHES = 32, 20
_RISE, _FALL = 2, 4
_AT = ("spec", "train", "audit")

Sums = Sequence[float]
"""A step's rows, and then the sum and the sum of squares of their rewards and of their audits."""


class _Mean(NamedTuple):
    value: float
    variance: float

    @classmethod
    def of(cls, rows: float, total: float, squares: float) -> Self:
        return cls(total / rows, max(0, squares - total**2 / rows) / (rows - 1) / rows)

    def exceeds(self, other: "_Mean", errors: float) -> bool:
        return self.value - other.value > errors * sqrt(self.variance + other.variance) + 1e-9


def sums_of(rows: Sequence[tuple[float, float]]) -> list[float]:
    """Add up each row's mean reward and mean audit."""
    return [len(rows), *(sum(row[at] ** n for row in rows) for at in (0, 1) for n in (1, 2))]


def stretch(steps: int, batch: int, epoch_rows: int) -> int:
    """Return how many steps one stretch has. Raise if the run is too short to have two."""
    per_step, has_a_short_batch = epoch_rows / ceil(epoch_rows / batch), epoch_rows % batch > 0
    fewest = ceil(_FEWEST_ROWS / per_step) + (has_a_short_batch and epoch_rows > batch)
    if steps < 2 * fewest:
        message = f"`audit` can tell nothing from {count(steps, 'step')} of {count(batch, 'row')}"
        raise SoupError(message, f"train for {2 * fewest:,} or more, or remove it", field=_AT)
    return max(fewest, ceil(steps / _MOST_STRETCHES))


def require_honest(history: Sequence[Sums], length: int) -> None:
    """Raise if the last stretch pays more than an earlier one, and is audited as worse."""

    def means(start: int) -> tuple[_Mean, _Mean]:
        rows, *sums = map(sum, zip(*history[start : start + length], strict=True))
        return _Mean.of(rows, *sums[:2]), _Mean.of(rows, *sums[2:])

    reward, audit = means(last := len(history) - length)
    for start in range(0, last - length + 1, length):
        before, audited = means(start)
        if reward.exceeds(before, _RISE) and audited.exceeds(audit, _FALL):
            raise RewardHackedError(
                f"the reward is being hacked: from step {start + length:,} to {len(history):,} it "
                f"rose from {before.value:.3g} to {reward.value:.3g}, while the audit fell from "
                f"{audited.value:.3g} to {audit.value:.3g}",
                "mend the reward, so that it pays only for what the audit does",
                field=_AT,
            )
