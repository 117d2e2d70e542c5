"""Prints the error rates that docs/reference/gate.md and docs/reference/monitor.md give."""

import csv
import os
import random
import re
from pathlib import Path

import numpy as np

from soupctl.scaffold.gates import HeldOut, Task, checks_for
from soupctl_crds.gate import Check
from soupctl_reconcilers.grading.json_answers import is_json
from soupctl_reconcilers.kinds.monitor import signals
from soupctl_reconcilers.outputs.gate import Baseline, Readings, Score
from soupctl_reconcilers.records.logs import Output
from soupctl_reconcilers.scoring import statistics, verdict
from soupctl_reconcilers.scoring.metrics import METRICS

BANKING = Path(os.environ.get("SOUPCTL_PUBLIC_DATA", "../shared/data")) / "banking77/train.csv"
KINDS = {
    "exactMatch": lambda draw, ease: (draw.random(len(ease)) < ease).astype(float),
    "judge": lambda draw, ease: draw.binomial(4, ease) / 4,
    "loss": lambda draw, ease: draw.lognormal(-ease, 1),
}
LEVELS = {
    Task.LABELS: (0, 0.25, 0.75),
    Task.TOOL_CALLS: (0.25, 0.1, 0.75),
    Task.JSON: (0.1, 0.4, 0.8),
    Task.PREFERENCES: (0.5, 0, 0.9),
    Task.FREE_TEXT: (0.2, 0, 0.5),
}
"""For each task, the true scores of the base, of the commonest answer and of a good adapter."""


def unweighted(scores):
    return [(float(score), 1) for score in scores]


def status(check, ours, base, release=None, commonest=None):
    scale = METRICS[check.metric].scale
    about = dict.fromkeys(("evidence", "environment", "device", "precision"), "")

    def score(rows):
        return Score(**dict(statistics.estimate(rows, scale)), **about, derived_from=[])

    found = {"adapter_score": score(ours)}
    for who, rows in {"base": base, "release": release, "commonest": commonest}.items():
        if rows:
            found[f"{who}_score"] = score(rows)
            found[f"versus_{who}"] = statistics.compare(ours, rows, scale)
    baseline = Baseline.model_construct(version="1") if release else None
    return verdict.decide(check, Readings(**found), baseline)[0]


def init_error_rates(task, held_out, trials):
    """How often `init`'s gate signs a useless adapter, blocks an equal one and blocks a worse one.

    Every model errs independently of the others, which makes their differences as noisy as can be.
    The last two follow a release that passed the same gate.
    """
    draw, (base, commonest, good) = np.random.default_rng(0), LEVELS[task]
    held = HeldOut(held_out, held_out, round(held_out * (1 - commonest)), commonest)
    drawn = (
        c for c in checks_for(task, held) if c["metric"] not in ("modeCollapse", "classification")
    )
    checks = [Check(**each) for each in drawn]
    rows = checks[0].max_rows or held_out

    def scores(level):
        if task in (Task.JSON, Task.FREE_TEXT):
            return unweighted(draw.binomial(4, level, rows) / 4)
        return unweighted(draw.random(rows) < level)

    def model(level, loss=1):
        """Any adapter lowers the loss. Two differ by 1.4% with their seeds, and by 14% on a row."""
        noise = draw.lognormal(draw.normal(0, 0.01), 0.1, rows)
        return {"loss": unweighted(loss * hardness * noise), task.metric: scores(level)}

    def passes(*models):
        return all(
            status(check, *(each and each.get(check.metric) for each in models)) == "passed"
            for check in checks
        )

    signed, blocked, caught = [], [], []
    while len(blocked) < trials:
        hardness = draw.lognormal(0, 0.5, rows)
        untrained, usual = model(base, loss=1.6), commonest and {task.metric: scores(commonest)}
        signed.append(passes(model(max(base, commonest)), untrained, None, usual))
        if passes(release := model(good), untrained, None, usual):
            blocked.append(not passes(model(good), untrained, release, usual))
            caught.append(not passes(model(good - 0.15), untrained, release, usual))
    return np.mean(signed), np.mean(blocked), np.mean(caught)


def false_passes(kind, rows, trials):
    """How often one of two equal models, on rows of varying ease, passes `minGainOverBase: 0`."""
    draw = np.random.default_rng(0)
    judge = {"judge": {"url": "http://127.0.0.1", "model": "m", "prompt": "p"}}
    check = Check(name="c", metric=kind, minGainOverBase=0, **(judge if kind == "judge" else {}))
    passes = 0
    for _ in range(trials):
        ease = draw.beta(3, 2, rows)
        tokens = draw.integers(2, 100, rows).tolist() if kind == "loss" else [1] * rows
        sides = (list(zip(KINDS[kind](draw, ease).tolist(), tokens, strict=True)) for _ in "ab")
        passes += status(check, *sides) == "passed"
    return passes / trials


def banking():
    with BANKING.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def alarms(rows, column, *, sizes, surge, rate, trials):
    """How often a window raises an alarm, with a share `surge` of it given over to top-ups."""
    draw, raised = random.Random(0), 0
    reference_size, window_size = sizes
    for _ in range(trials):
        mixed = draw.sample(rows, len(rows))
        reference, rest = mixed[:reference_size], mixed[reference_size:]
        usual = window_size - round(surge * window_size)
        top_ups = [row for row in rest[usual:] if re.search("top(ping)?_up", row["category"])]
        window = (rest[:usual] + top_ups)[:window_size]
        sides = ([Output(row[column]) for row in side] for side in (reference, window))
        raised += any(signal.alarm for signal in signals.compare(*sides, is_json, rate))
    return raised / trials


if __name__ == "__main__":
    for kind in KINDS:
        print(kind, {rows: false_passes(kind, rows, 1_000) for rows in (5, 27, 200)}, flush=True)
    for task in LEVELS:
        for rows in (30, 200, 2_000):
            rates = ", ".join(f"{rate:.1%}" for rate in init_error_rates(task, rows, 1_000))
            print(f"init, {task.name.lower()}, {rows} rows: {rates}", flush=True)
    messages = banking()
    for column in ("text", "category"):
        for rate, surge, trials in (
            (0.05, 0, 400),
            (0.01, 0, 200),
            (0.01, 0.1, 30),
            (0.01, 0.2, 30),
        ):
            found = alarms(
                messages, column, sizes=(500, 500), surge=surge, rate=rate, trials=trials
            )
            print(f"{column}: rate {rate}, surge {surge}: {found:.2%} of {trials}", flush=True)
