"""`blame` on Banking77 with flipped labels, beside ranking by loss. It trains twice.

python -m tests.benchmarks.blame FOLDER_WITH_TRAIN_AND_TEST_CSV
"""

import csv
import random
import sys
import time
from pathlib import Path

from tests.harness import Workspace

PAIRS = (
    ("card_arrival", "exchange_rate"),
    ("lost_or_stolen_card", "top_up_failed"),
    ("change_pin", "request_refund"),
)
INTENTS, ROWS, FLIPPED, TOP = 20, 2000, 100, 50
ADAPTER, GATE = "adapter/intents", "gate/quality/intents"


def read(file):
    with file.open(newline="", encoding="utf-8") as rows:
        return [(row["text"], row["category"]) for row in csv.DictReader(rows)]


def write(file, rows):
    with file.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows([("prompt", "completion"), *rows])


def prepare(data, workspace):
    """2,000 rows of 20 intents, and their 800 test rows. Returns the rows, and those flipped."""
    lots, train, test = random.Random(0), read(data / "train.csv"), read(data / "test.csv")
    other = {a: b for pair in PAIRS for a, b in (pair, pair[::-1])}
    intents = {
        *other,
        *lots.sample(sorted({i for _, i in train} - other.keys()), INTENTS - len(other)),
    }
    rows = lots.sample([row for row in train if row[1] in intents], ROWS)
    flipped = set(lots.sample([n for n, row in enumerate(rows, 1) if row[1] in other], FLIPPED))
    rows = [(text, other[i] if n in flipped else i) for n, (text, i) in enumerate(rows, 1)]
    write(workspace / "train.csv", rows)
    write(workspace / "test.csv", [row for row in test if row[1] in intents])
    workspace.declare("model/smol", {"source": "hf://HuggingFaceTB/SmolLM2-135M-Instruct"})
    for name in ("train", "test"):
        workspace.declare(
            f"dataset/{name}", {"source": f"{name}.csv", "system": "Name the intent."}
        )
    train = {"dataset": "train", "epochs": 2, "batchSize": 16, "learningRate": 1e-3}
    workspace.declare(ADAPTER, {"model": "smol", "gates": ["quality"], "train": train})
    check = {"name": "accuracy", "metric": "exactMatch", "dataset": "test", "min": 0.1}
    workspace.declare("gate/quality", {"checks": [check]})
    return rows, flipped


def trained(workspace):
    began = time.monotonic()
    workspace.apply("--target", ADAPTER)
    seconds = time.monotonic() - began
    workspace.apply()
    return workspace.show(GATE)["checks"][0]["value"], seconds


def main(data):
    (root := Path("build/blame").absolute()).mkdir(parents=True, exist_ok=True)
    rows, flipped = prepare(data, workspace := Workspace(root))
    before, seconds = trained(workspace)
    began = time.monotonic()
    blamed = workspace.ok("blame", GATE, "--top", ROWS, "-o", "json").json["rows"]
    print(f"blame took {time.monotonic() - began:.0f} s, and two epochs {seconds:.0f} s")
    for key in ("score", "loss"):
        top = sorted(blamed, key=lambda row, key=key: -row[key])[:TOP]
        print(
            f"by {key}: {sum(row['row'] in flipped for row in top)} of the top {TOP} were flipped",
            flush=True,
        )
    dropped = {row["row"] for row in blamed[:TOP]}
    write(workspace / "train.csv", [row for n, row in enumerate(rows, 1) if n not in dropped])
    print(f"accuracy {before:.1%}, and {trained(workspace)[0]:.1%} without the top {TOP}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
