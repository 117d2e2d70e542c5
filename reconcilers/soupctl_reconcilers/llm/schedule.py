"""Which rows each step trains on, and at what rate. Both follow from the spec alone."""

import math
from fractions import Fraction

import numpy as np

from soupctl_crds.adapter import Train


def steps_per_epoch(rows: int, spec: Train) -> int:
    return math.ceil(rows / spec.batch_size)


def total_steps(rows: int, spec: Train) -> int:
    # In floats, 1.1 epochs of 50 steps come to a little over 55.
    return spec.max_steps or math.ceil(Fraction(str(spec.epochs)) * steps_per_epoch(rows, spec))


def row_order(rows: int, seed: int, epoch: int) -> list[int]:
    # RandomState's stream is frozen across versions of numpy; Generator's is not.
    order: list[int] = np.random.RandomState([seed, epoch]).permutation(rows).tolist()
    return order


def rate_factor(step: int, steps: int, spec: Train) -> float:
    """The share of the peak rate at a step, from 0. Never zero, so that no step is wasted."""
    warmup = math.ceil(Fraction(str(spec.warmup)) * steps)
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
