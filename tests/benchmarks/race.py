"""A race of nine trials beside their full sweep: `python -m tests.benchmarks.race [SEED ...]`.

`SOUPCTL_PUBLIC_DATA` must hold Banking77. The race ranks by a holdout of the training rows. Then
every trial is trained to its end, and `compare` ranks all nine on test rows.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from tests.benchmarks.workloads import banking
from tests.support.exam import declare_rows, set_checks
from tests.support.harness import Workspace

INTENTS, STEPS = 10, 48
TRIALS = {
    f"adapter/rank-{rank}-rate-{rate}": {"lora": {"rank": rank}, "learningRate": rate * 1e-4}
    for rank, rate in product((4, 16, 64), (1, 5, 20))
}


def declare(workspace):
    workspace.declare("model/smol", {"source": "hf://HuggingFaceTB/SmolLM2-135M-Instruct"})
    intents = sorted({turns[-1]["content"] for turns in banking("test.csv")})[:INTENTS]
    for name, file, most in (("tickets", "train.csv", 480), ("exam", "test.csv", 200)):
        rows = [
            {"messages": turns[1:]} for turns in banking(file) if turns[-1]["content"] in intents
        ]
        declare_rows(workspace, name, rows[:most])
    workspace.edit("dataset/tickets", {"holdout": 0.2})
    check = {"name": "says", "metric": "exactMatch", "dataset": "exam", "maxNewTokens": 16}
    set_checks(workspace, check | {"min": 0.5})


def sweep(workspace, seed, trial):
    """Return the steps that each trial has taken, and the ranking of those that finished."""
    for address, settings in TRIALS.items():
        train = {"dataset": "tickets", "maxSteps": STEPS, "batchSize": 8, "seed": seed} | settings
        spec = {"model": "smol", "gates": ["quality"], "trial": trial, "train": train}
        workspace.declare(address, spec)
    workspace.apply()
    steps = [workspace.entries[address]["outputs"]["steps"] for address in TRIALS]
    return sum(steps), workspace.ok("compare", "-o", "json").json["ranking"]


def main(workspace, seeds):
    declare(workspace)
    for seed in seeds:
        raced, [winner] = sweep(workspace, seed, {"race": "settings"})
        whole, _ = sweep(workspace, seed, trial=True)
        print(f"seed {seed}: {raced / whole:.0%} of the steps, won by {winner['address']}")
        print(workspace.ok("compare").out, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Workspace(Path(folder)), [int(seed) for seed in sys.argv[1:]] or range(3))
