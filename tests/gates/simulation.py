"""The error rates in docs/gates.md and docs/monitor.md: `python -m tests.gates.simulation`."""

import csv
import os
import random
import re
from pathlib import Path

import numpy as np

from soupctl_crds.gate import Check
from soupctl_reconcilers.gate import statistics, verdict
from soupctl_reconcilers.gate.metrics import METRICS
from soupctl_reconcilers.grading.answers import is_json
from soupctl_reconcilers.monitor import signals
from soupctl_reconcilers.outputs.gate import Readings, Score
from soupctl_reconcilers.records.logs import Output

BANKING = Path(os.environ.get("SOUPCTL_PUBLIC_DATA", "../shared/data")) / "banking77/train.csv"
KINDS = {
    "exactMatch": lambda draw, ease: (draw.random(len(ease)) < ease).astype(float),
    "judge": lambda draw, ease: draw.binomial(4, ease) / 4,
    "loss": lambda draw, ease: draw.lognormal(-ease, 1),
}


def unweighted(scores):
    return [(float(score), 1) for score in scores]


def status(check, ours, theirs):
    scale = METRICS[check.metric].scale
    about = dict.fromkeys(("evidence", "environment", "device", "precision"), "")
    adapter, base = (
        Score(**dict(statistics.estimate(rows, scale)), **about, derived_from=[])
        for rows in (ours, theirs)
    )
    versus = statistics.compare(ours, theirs, scale)
    readings = Readings(adapter_score=adapter, base_score=base, versus_base=versus)
    return verdict.decide(check, readings, None)[0]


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
