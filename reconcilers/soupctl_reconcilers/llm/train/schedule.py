"""Which rows each step trains on, and at what rate. Both follow from the spec alone."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from soupctl_crds.adapter import Train


def epoch_order(sizes: Sequence[int], spec: Train, epoch: int) -> list[int]:
    """The rows of one epoch, numbered through the datasets, which have these sizes.

    A dataset's quota walks round a shuffle of its rows, so that a weight below 1 reaches them all.
    """
    drawn: list[int] = []
    for index, (portion, size) in enumerate(zip(spec.dataset, sizes, strict=True)):
        ring = np.random.RandomState([spec.seed, index, size]).permutation(size)
        quota = portion.quota(size)
        rows = np.sort(ring[(epoch * quota + np.arange(quota)) % size])
        drawn += (rows + sum(sizes[:index])).tolist()
    return [drawn[place] for place in row_order(len(drawn), spec.seed, epoch)]


def row_order(rows: int, seed: int, epoch: int) -> list[int]:
    # RandomState's stream is frozen across versions of numpy; Generator's is not.
    order: list[int] = np.random.RandomState([seed, epoch]).permutation(rows).tolist()
    return order


def rate_factor(step: int, steps: int, spec: Train) -> float:
    """The share of the peak rate at a step, from 0. Never zero, so that no step is wasted."""
    share = math.ceil(Fraction(str(spec.warmup)) * steps)
    warmup = share if spec.warmup_steps is None else spec.warmup_steps
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / max(1, steps - warmup)
    match spec.scheduler:
        case "linear":
            return 1 - done
        case "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        case "constant":
            return 1.0
