"""Prints the error rates of 1,000 simulated canaries, with 100 looks at each."""

from collections import Counter

import numpy as np

from soupctl_reconcilers.traffic.canary import interval, verdict_of


def verdicts(baseline, candidate, rows, share, margin=0.02):
    """How many canaries had each verdict at any look. `share` of the rows are the candidate's."""
    lots, found = np.random.default_rng(0), Counter()
    steps = [round(rows * part / 100) for part in (1 - share, share)]
    for _ in range(1000):
        means = zip(steps, (baseline, candidate), strict=True)
        totals = (lots.binomial(step, mean, 100).cumsum().tolist() for step, mean in means)
        looks = (
            interval((steps[0] * look, old, old), (steps[1] * look, new, new))
            for look, (old, new) in enumerate(zip(*totals, strict=True), 1)
        )
        found.update({verdict_of(bounds, margin) for bounds in looks})
    return found


if __name__ == "__main__":
    for case in (
        (0.8, 20_000, 0.5),
        (0.8, 20_000, 0.1),
        (0.76, 20_000, 0.5),
        (0.76, 20_000, 0.1),
        (0.7, 3000, 0.5),
    ):
        print(case, dict(verdicts(0.8, *case)))
