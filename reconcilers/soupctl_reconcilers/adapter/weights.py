"""Arithmetic on saved adapters."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


def distance(first: Path, second: Path) -> dict[str, float]:
    """Between two adapters of one shape, over all their weights taken as one vector."""
    ours, theirs = load_file(first), load_file(second)
    largest = moved = size = 0.0
    for name, weights in ours.items():
        difference = weights.astype(np.float64) - theirs[name]
        largest = max(largest, float(np.abs(difference).max()))
        moved += float(np.square(difference).sum())
        size += float(np.square(weights, dtype=np.float64).sum())
    return {"largest_difference": largest, "relative_distance": (moved / size) ** 0.5}
