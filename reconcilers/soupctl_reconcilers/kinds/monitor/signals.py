"""How far a window is from its reference, and how far chance alone would put it.

Each output becomes a row of features, and each signal is a distance between the two sides' mean
features. Dealing the pooled outputs out again at random gives the distances to expect by chance.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median

import numpy as np
from numpy.typing import NDArray

from soupctl_reconcilers.grading.refusals import is_refusal
from soupctl_reconcilers.grading.words import words
from soupctl_reconcilers.records.logs import Output

Matrix = NDArray[np.float64]

_VOCABULARY = 1_000
_LENGTH_CUTS = 32
_IN_THE_TAIL = 10
"""Enough deals are made for this many to lie at or beyond each threshold."""
_BATCH = 250
_SEED = 0


@dataclass(frozen=True)
class Signal:
    name: str
    distance: float
    threshold: float
    alarm: bool
    detail: str
    """Figures alone, since it may be posted to a chat."""


@dataclass(frozen=True)
class _Measure:
    name: str
    features: Matrix
    distance: Callable[[Matrix, Matrix], Matrix]
    """From the means of the reference and of the window, for each deal."""
    detail: str


def compare(
    reference: Sequence[Output],
    window: Sequence[Output],
    is_valid: Callable[[str], bool],
    false_alarm_rate: float,
) -> list[Signal]:
    measures = list(_measures([*reference, *window], len(reference), is_valid))
    varying = sum(bool(np.ptp(measure.features, axis=0).any()) for measure in measures)
    deals = ceil(_IN_THE_TAIL * max(varying, 1) / false_alarm_rate) - 1
    actual = (np.arange(len(reference) + len(window)) >= len(reference)).astype(float)
    shuffler = np.random.RandomState(_SEED)  # Unlike a Generator's, its stream never changes.
    by_chance: list[list[Matrix]] = []
    for done in range(0, deals, _BATCH):
        dealt = np.array([shuffler.permutation(actual) for _ in range(min(_BATCH, deals - done))])
        by_chance.append([_distances(measure, dealt) for measure in measures])
    signals = []
    for measure, distances in zip(measures, np.concatenate(by_chance, axis=1), strict=True):
        distance = float(_distances(measure, actual[None])[0])
        threshold = float(np.sort(distances)[-_IN_THE_TAIL])
        alarm = distance > threshold + 1e-9
        signals.append(Signal(measure.name, distance, threshold, alarm, measure.detail))
    return signals


def _distances(measure: _Measure, in_window: Matrix) -> Matrix:
    features, size = measure.features, in_window[0].sum()
    sums = in_window @ features
    return measure.distance((features.sum(axis=0) - sums) / (len(features) - size), sums / size)


def _measures(
    pooled: list[Output], split: int, is_valid: Callable[[str], bool]
) -> Iterator[_Measure]:
    def rate(marks: list[bool]) -> tuple[Matrix, str]:
        column = np.array(marks, float)[:, None]
        return column, f"{column[split:].mean():.1%} against {column[:split].mean():.1%}"

    shares = _token_shares([words(output.text) for output in pooled])
    moved = np.abs(shares[split:].mean(axis=0) - shares[:split].mean(axis=0)).sum() / 2
    yield _Measure("tokens", shares, _jensen_shannon, f"{moved:.0%} of the tokens differ")

    lengths = [len(output.text.strip()) for output in pooled]
    cuts = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_CUTS), method="lower"))
    shorter = (np.array(lengths)[:, None] <= cuts).astype(float)
    detail = (
        f"a median of {median(lengths[split:]):g} characters against {median(lengths[:split]):g}"
    )
    yield _Measure("length", shorter, _widest_gap, detail)

    refusals, detail = rate([output.refused or is_refusal(output.text) for output in pooled])
    yield _Measure("refusals", refusals, _widest_gap, detail)

    valid, detail = rate([is_valid(output.text) for output in pooled])
    yield _Measure("validity", valid, lambda before, now: (before - now)[:, 0], detail)


def _token_shares(outputs: list[list[str]]) -> Matrix:
    """Each output weighs the same. The last column is for rare tokens, and for silence."""
    in_use = Counter(token for tokens in outputs for token in dict.fromkeys(tokens))
    commonest = sorted(in_use, key=lambda token: (-in_use[token], token))[:_VOCABULARY]
    columns = {token: column for column, token in enumerate(commonest)}
    shares = np.zeros((len(outputs), len(columns) + 1))
    for row, tokens in enumerate(outputs):
        for token in tokens or [""]:
            shares[row, columns.get(token, -1)] += 1 / max(len(tokens), 1)
    return shares


def _jensen_shannon(first: Matrix, second: Matrix) -> Matrix:
    """Measure in bits, from 0 for equal distributions to 1 for two that share no token."""

    def entropy(shares: Matrix) -> Matrix:
        bits: Matrix = -(shares * np.log2(np.maximum(shares, 1e-300))).sum(axis=1)
        return bits

    return entropy((first + second) / 2) - (entropy(first) + entropy(second)) / 2


def _widest_gap(first: Matrix, second: Matrix) -> Matrix:
    gaps: Matrix = np.abs(first - second).max(axis=1)
    return gaps
