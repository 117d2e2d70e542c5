"""Merging, defined on the updates. Averaging A and B apart would give another matrix."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from soupctl_crds.merging import Merge
from soupctl_reconcilers.formats.peft import Matrix, Update

_SPARE_COLUMNS = 16
_POWER_STEPS = 4


@dataclass(frozen=True)
class Merged:
    update: Update
    size: float
    """The squared norm of the update that the strategy defines."""
    loss: float
    """The squared norm of what the low-rank form leaves out of it."""


def merge_layer(layer: str, weighted: Sequence[Update], spec: Merge) -> Merged:
    total = reduce(Update.plus, weighted)
    if spec.strategy == "linear":
        return Merged(total, total.norm**2, 0.0)
    rank = spec.rank or total.rank
    if spec.strategy == "svd":
        return Merged(
            total.truncated(rank), total.norm**2, float(np.square(total.svd[1][rank:]).sum())
        )
    # RandomState's stream is frozen across versions of numpy; Generator's is not.
    random = np.random.RandomState([spec.seed, *hashlib.sha256(layer.encode()).digest()])
    full = [update.left @ update.right for update in weighted]
    dense = (
        _ties(full, spec.density) if spec.strategy == "ties" else _dare(full, spec.density, random)
    )
    update = _low_rank(dense, rank, random)
    missed = dense - update.left @ update.right
    return Merged(
        update, float(np.square(dense, dtype=np.float64).sum()), float(np.square(missed).sum())
    )


def _ties(updates: Sequence[Matrix], density: float) -> Matrix:
    """Keep each update's largest entries, elect signs, and average those that agree."""
    trimmed = [
        u * (np.abs(u) >= np.quantile(np.abs(u), 1 - density, method="higher")) for u in updates
    ]
    elected = np.sign(sum(trimmed))
    agreeing = [update * elected > 0 for update in trimmed]
    total = sum(update * agrees for update, agrees in zip(trimmed, agreeing, strict=True))
    return np.asarray(total / np.maximum(sum(agreeing), 1), np.float32)


def _dare(updates: Sequence[Matrix], density: float, random: np.random.RandomState) -> Matrix:
    """Drops entries at random, and scales up the rest so that the expected sum is unchanged."""
    kept = (update * (random.random_sample(update.shape) < density) for update in updates)
    return np.asarray(sum(kept) / density, np.float32)


def _low_rank(dense: Matrix, rank: int, random: np.random.RandomState) -> Update:
    """Factor by subspace iteration, since a full SVD of one large layer takes minutes."""
    probe = random.standard_normal((dense.shape[1], rank + _SPARE_COLUMNS)).astype(np.float32)
    basis = np.linalg.qr(dense @ probe)[0]
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(dense @ np.linalg.qr(dense.T @ basis)[0])[0]
    return Update(basis, basis.T @ dense).truncated(rank)
