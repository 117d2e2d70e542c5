"""Intervals and paired tests. An interval needs only an `Estimate`, and so only the lock."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from math import exp, fsum, inf, lgamma, log, log1p, sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING, TypeVar

from soupctl_reconcilers.outputs.gate import Comparison, Estimate, Interval

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

LEVEL = 0.95
FLIPS = 9_999
_SEED = 0

EstimateT = TypeVar("EstimateT", bound=Estimate)
Weighted = Sequence[tuple[float, float]]
"""Each row's score and weight."""
Clusters = Sequence[Hashable] | None
"""For each row, what it shares with the rows that are not independent of it."""


class Scale(Enum):
    SHARE = auto()
    POSITIVE = auto()
    EXPONENTIAL = auto()
    """The value is e to the power of the rows' mean."""
    ANY = auto()


def estimate(rows: Weighted, scale: Scale, clusters: Clusters = None) -> Estimate:
    value, pulls = _linearised(rows, scale)
    found = Estimate(value=value, rows=len(rows), binary=_is_binary(rows))
    return _with_interval(found, _summed(pulls, clusters), scale)


def compare(
    ours: Weighted,
    theirs: Weighted,
    scale: Scale,
    clusters: Clusters = None,
    p_value: float | None = None,
) -> Comparison:
    """Pair the rows. A figure that is no mean of them brings a `p_value` of its own."""
    (value, pulls), (other, other_pulls) = _linearised(ours, scale), _linearised(theirs, scale)
    gaps = [weight * (a - b) for (a, weight), (b, _) in zip(ours, theirs, strict=True)]
    if p_value is None:
        p_value = _sign_flip_test([gap for gap in _summed(gaps, clusters) if gap])
    found = Comparison(
        value=_rounded(value - other),
        rows=len(ours),
        binary=_is_binary(ours) and _is_binary(theirs),
        higher=sum(gap > 0 for gap in gaps),
        lower=sum(gap < 0 for gap in gaps),
        p_value=_rounded(p_value),
    )
    paired = [a - b for a, b in zip(pulls, other_pulls, strict=True)]
    return _with_interval(found, _summed(paired, clusters), scale)


def interval(found: Estimate, level: float, scale: Scale) -> Interval | None:
    if isinstance(found, Comparison):
        ends = _bonett_price(found, level) if found.binary else _student(found, level, Scale.ANY)
        if ends and scale is Scale.SHARE:
            ends = max(-1, ends[0]), min(1, ends[1])
    else:
        ends = _wilson(found, level) if found.binary else _student(found, level, scale)
    return (_rounded(ends[0]), _rounded(ends[1])) if ends else None


def coin_flips(coins: int, width: int = 0) -> Iterator["NDArray[np.uint8]"]:
    """Yield `FLIPS` seeded throws of this many coins, as rows, in batches that fit in memory."""
    import numpy as np

    draw, batch = random.Random(_SEED), max(1, 2**21 // max(coins, width))
    for done in range(0, FLIPS, batch):
        count = min(batch, FLIPS - done) * coins
        bits = np.unpackbits(np.frombuffer(draw.randbytes(count // 8 + 1), np.uint8), count=count)
        yield bits.reshape(-1, coins)


def _with_interval(found: EstimateT, pulls: list[float], scale: Scale) -> EstimateT:
    """`pulls` has one number for each independent cluster of rows."""
    n, error = len(pulls), _error(pulls)
    span = 1 if scale is Scale.SHARE else max(1, abs(found.value))
    if error is not None and error < 1e-12 * span and not found.binary:
        # Rows that all score alike do not rule out others. This is about as wide as Wilson's.
        error = _rounded(2 * span / (n + 4))
    spread = {"standard_error": error, "clusters": n if n < found.rows else None}
    found = found.model_copy(update=spread)
    return found.model_copy(update={"interval": interval(found, LEVEL, scale)})


def _summed(values: list[float], clusters: Clusters) -> list[float]:
    if clusters is None:
        return values
    totals = defaultdict[Hashable, float](float)
    for cluster, value in zip(clusters, values, strict=True):
        totals[cluster] += value
    return list(totals.values())


def _effective_rows(found: Estimate, variance: float) -> float:
    """Return how many independent rows, each with this variance, would say as much."""
    if found.clusters is None:
        return found.rows
    worth = variance / found.standard_error**2 if found.standard_error else 0
    return min(max(worth, found.clusters), found.rows)


def _linearised(rows: Weighted, scale: Scale) -> tuple[float, list[float]]:
    """Return the value, and how far each row pulls it. Rows are sampled, not their tokens."""
    total = fsum(weight for _, weight in rows)
    mean = fsum(score * weight for score, weight in rows) / total
    value, slope = (exp(mean), exp(mean)) if scale is Scale.EXPONENTIAL else (mean, 1)
    return value, [slope * weight * (score - mean) / total for score, weight in rows]


def _error(pulls: list[float]) -> float | None:
    n = len(pulls)
    return _rounded(sqrt(n / (n - 1) * fsum(pull * pull for pull in pulls))) if n > 1 else None


def _is_binary(rows: Weighted) -> bool:
    return all(score in (0, 1) and weight == 1 for score, weight in rows)


def _wilson(found: Estimate, level: float) -> Interval:
    z, share = NormalDist().inv_cdf((1 + level) / 2), found.value
    n = _effective_rows(found, share * (1 - share))
    middle = (share * n + z * z / 2) / (n + z * z)
    reach = z * sqrt(share * (1 - share) * n + z * z / 4) / (n + z * z)
    return (middle - reach if share > 0 else 0), (middle + reach if share < 1 else 1)


def _bonett_price(found: Comparison, level: float) -> Interval:
    """Bound a difference of paired shares. Unlike Student's, it has a width when no row differs."""
    rows = _effective_rows(found, (found.higher + found.lower) / found.rows - found.value**2)
    n, worth = rows + 2, rows / found.rows
    up, down = (found.higher * worth + 1) / n, (found.lower * worth + 1) / n
    reach = NormalDist().inv_cdf((1 + level) / 2) * sqrt((up + down - (up - down) ** 2) / n)
    return max(-1, up - down - reach), min(1, up - down + reach)


def _student(found: Estimate, level: float, scale: Scale) -> Interval | None:
    if found.standard_error is None:
        return None
    freedom = (found.clusters or found.rows) - 1
    value, reach = found.value, _t_quantile(level, freedom) * found.standard_error
    if scale is Scale.EXPONENTIAL:
        return max(1, value * exp(-reach / value)), exp(min(log(value) + reach / value, 700))
    low, high = {Scale.SHARE: (0, 1), Scale.POSITIVE: (0, inf)}.get(scale, (-inf, inf))
    return max(low, value - reach), min(high, value + reach)


def _sign_flip_test(gaps: list[float]) -> float:
    """If two models are equal, each row's gap is as likely to have the other sign."""
    if not gaps:
        return 1
    if len(set(map(abs, gaps))) == 1:  # Then it is McNemar's exact test, and needs no sampling.
        fewer, more = sorted((sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)))
        return min(1, 2 * _incomplete_beta(more, fewer + 1, 0.5))

    import numpy as np

    sizes, as_large = np.array(gaps), 0
    total, slack = sizes.sum(), 1e-9 * np.abs(sizes).sum()
    for flips in coin_flips(len(gaps)):
        totals = total - 2 * (flips @ sizes)
        as_large += int(np.count_nonzero(np.abs(totals) >= abs(total) - slack))
    return (as_large + 1) / (FLIPS + 1)


@cache
def _t_quantile(level: float, freedom: int) -> float:
    """The t that Student's distribution stays within, on both sides, with this probability."""
    low, high = 0.0, 1e4
    for _ in range(50):
        t = (low + high) / 2
        outside = _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t))
        low, high = (t, high) if outside > 1 - level else (low, t)
    return t


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """Compute the regularised I_x(a, b), by its continued fraction and Lentz's method."""
    if x <= 0:
        return 0
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, 1 - x)
    fraction, upper, lower, step = 1.0, 1.0, 0.0, 0
    while abs(upper * lower - 1) > 1e-14:
        step += 1
        m = step // 2
        top = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = top * x / ((a + step - 1) * (a + step))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        fraction *= upper * lower
    return exp(lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log1p(-x)) / a / fraction


def _rounded(number: float) -> float:
    """Round, so that 0.9 - 0.8 is 0.1 and machines whose last digits differ write one lock."""
    return float(f"{number:.8g}")
