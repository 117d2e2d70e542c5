"""Intervals and tests beside SciPy's, and their error rates by simulation."""

import numpy as np
import pytest
from scipy import stats

from soupctl_reconcilers.scoring.statistics import Scale, compare, estimate, interval
from tests.benchmarks.gate_simulation import KINDS, false_passes, unweighted


@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
@pytest.mark.parametrize(("right", "rows"), [(0, 1), (0, 20), (7, 27), (60, 60), (2_700, 3_080)])
def test_a_share_has_wilsons_interval(right, rows, level):
    found = estimate(unweighted([1] * right + [0] * (rows - right)), Scale.SHARE)
    wanted = stats.binomtest(right, rows).proportion_ci(level, method="wilson")
    assert interval(found, level, Scale.SHARE) == pytest.approx(wanted, abs=1e-7)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
@pytest.mark.parametrize("rows", [2, 3, 27, 20_000])
def test_a_mean_has_students_interval(rows, level):
    scores = np.random.default_rng(rows).normal(3, 1, rows)
    wanted = stats.ttest_1samp(scores, 0).confidence_interval(level)
    found = estimate(unweighted(scores), Scale.ANY)
    assert interval(found, level, Scale.ANY) == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize(
    ("scale", "transform"), [(Scale.POSITIVE, float), (Scale.EXPONENTIAL, np.exp)]
)
def test_a_mean_per_token_agrees_with_a_bootstrap_over_rows(scale, transform):
    random = np.random.default_rng(0)
    losses, tokens = random.gamma(4, 0.5, 400), random.integers(2, 80, 400)
    wanted = stats.bootstrap(
        (losses, tokens),
        lambda losses, tokens: transform(np.average(losses, weights=tokens)),
        paired=True,
        n_resamples=3_000,
        rng=random,
    ).confidence_interval
    found = estimate(list(zip(losses, tokens, strict=True)), scale)
    assert found.interval == pytest.approx(wanted, abs=0.06 * (wanted.high - wanted.low))


def test_a_paired_difference_agrees_with_scipy_and_is_the_same_every_time():
    random = np.random.default_rng(1)
    theirs = random.normal(2, 1, 12)
    ours = theirs + random.normal(0.05, 0.1, 12)
    found = compare(unweighted(ours), unweighted(theirs), Scale.ANY)
    exact = stats.permutation_test((ours - theirs,), np.mean, permutation_type="samples")
    assert found.interval == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())
    assert found.p_value == pytest.approx(exact.pvalue, abs=0.01)
    assert found == compare(unweighted(ours), unweighted(theirs), Scale.ANY)


@pytest.mark.parametrize(("won", "lost"), [(1, 0), (6, 0), (3, 3), (40, 60), (510, 430)])
def test_right_and_wrong_answers_get_mcnemars_exact_test(won, lost):
    ours, theirs = [1] * won + [0] * lost + [1] * 9, [0] * won + [1] * lost + [1] * 9
    found = compare(unweighted(ours), unweighted(theirs), Scale.SHARE)
    assert found.p_value == pytest.approx(stats.binomtest(won, won + lost).pvalue)


def test_the_interval_of_a_difference_of_shares_covers_the_truth():
    outcomes = np.random.default_rng(0).choice(3, (1_000, 50), p=[0.12, 0.04, 0.84])
    intervals = (
        compare(unweighted(each == 0), unweighted(each == 1), Scale.SHARE).interval
        for each in outcomes
    )
    assert np.mean([low <= 0.08 <= high for low, high in intervals]) >= 0.94


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [4, 40])
def test_equal_models_pass_a_gain_check_at_most_5_percent_of_the_time(kind, rows):
    assert false_passes(kind, rows, trials=400) <= 0.05
