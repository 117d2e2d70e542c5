"""Macro-F1 over the expected labels. It is no mean of rows, so it has statistics of its own."""

from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Any

from soupctl_reconcilers.scoring.statistics import FLIPS, Weighted, coin_flips

Labelled = Sequence[tuple[str, str | None]]
"""Each row's expected label, and the one that it was given."""


def pseudo_values(rows: Labelled) -> Weighted:
    """Return the jackknife's stand-in for each row's score.

    Their mean is the macro-F1 and their spread gives its standard error, so that intervals, groups
    and paired differences work as they do for a mean.
    """
    hits = Counter(label for label, given in rows if given == label)
    sizes = Counter(label for label, _ in rows)
    sizes.update([given for _, given in rows if given in sizes and given is not None])

    def f1(label: str, fewer_hits: int = 0, fewer: int = 0) -> float:
        return 2 * (hits[label] - fewer_hits) / (sizes[label] - fewer or 1)

    def pull(label: str, given: str | None) -> float:
        if given == label:
            return f1(label) - f1(label, 1, 2)
        return sum(f1(each) - f1(each, 0, 1) for each in (label, given) if each and each in sizes)

    value, pulls = fmean(map(f1, sizes)), [pull(*row) / len(sizes) for row in rows]
    centre = fmean(pulls)
    return [(value + (len(rows) - 1) * (each - centre), 1) for each in pulls]


def swap_test(ours: Labelled, theirs: Labelled, clusters: Sequence[Hashable]) -> float:
    """Return how often as large a difference comes of swapping two models' answers by cluster."""
    import numpy as np

    index = {label: at for at, label in enumerate(dict.fromkeys(label for label, _ in ours))}
    differing = [at for at, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b]
    if not differing:
        return 1
    coins = {each: at for at, each in enumerate(dict.fromkeys(clusters[at] for at in differing))}
    # For each label, the rows that are rightly given it, and all that are given it.
    counts = np.zeros((2, 2, len(index)))
    swaps = np.zeros((len(coins), 2, len(index)), np.float32)
    for side, (rows, sign) in enumerate(((ours, -1), (theirs, 1))):
        for (label, given), cluster in zip(rows, clusters, strict=True):
            if given is not None and given in index:
                counts[side, :, index[given]] += (given == label, 1)
                if cluster in coins:
                    swaps[coins[cluster], :, index[given]] += (sign * (given == label), sign)
    expected = np.bincount([index[label] for label, _ in ours])

    def gap(moved: Any) -> Any:
        a, b = (2 * n[:, 0] / (n[:, 1] + expected) for n in (counts[0] + moved, counts[1] - moved))
        return np.abs((a - b).mean(1))

    observed, as_large = gap(np.zeros_like(swaps[:1]))[0], 0
    for flips in coin_flips(len(coins), 2 * len(index)):
        as_large += int(np.count_nonzero(gap(np.tensordot(flips, swaps, 1)) >= observed - 1e-12))
    return (as_large + 1) / (FLIPS + 1)
