"""`blame` on Banking77 with flipped labels, beside ranking by loss. It trains twice.

python -m tests.benchmarks.blame FOLDER_WITH_TRAIN_AND_TEST_CSV [--both-ways] [--seed N]
"""

import argparse
import csv
import random
import time
from pathlib import Path

from tests.support.exam import evidence
from tests.support.harness import Workspace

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


def prepare(data, workspace, both_ways, seed):
    """2,000 rows of 20 intents, and their 800 test rows. Returns the rows, and those flipped."""
    lots, train, test = random.Random(seed), read(data / "train.csv"), read(data / "test.csv")
    other = {a: b for pair in PAIRS for a, b in (pair, pair[::-1])}
    intents = {
        *other,
        *lots.sample(sorted({i for _, i in train} - other.keys()), INTENTS - len(other)),
    }
    rows = lots.sample([row for row in train if row[1] in intents], ROWS)
    other = other if both_ways else dict(PAIRS)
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


def wrong_answers(workspace):
    """The numbers of the test rows that the adapter gets wrong."""
    workspace.apply()
    _, rows = evidence(workspace, workspace.show(GATE)["checks"][0]["adapterScore"])
    wrong = {
        row["row"]: (row["record"]["messages"][-1]["content"], row["output"].strip())
        for row in rows
        if not row["score"]
    }
    confused = sum(pair in PAIRS or pair[::-1] in PAIRS for pair in wrong.values())
    print(
        f"accuracy {1 - len(wrong) / len(rows):.1%}: {len(wrong)} of {len(rows)} wrong, "
        f"{confused} of them within a flipped pair"
    )
    return wrong.keys()


def seconds_since(began):
    return f"{time.monotonic() - began:.0f} s"


def main(data, both_ways, seed):
    (root := Path("build/blame").absolute()).mkdir(parents=True, exist_ok=True)
    rows, flipped = prepare(data, workspace := Workspace(root), both_ways, seed)
    began = time.monotonic()
    workspace.apply("--target", ADAPTER)
    print(f"two epochs took {seconds_since(began)}")
    before, began = wrong_answers(workspace), time.monotonic()
    blamed = workspace.ok("blame", GATE, "--top", ROWS, "-o", "json").json["rows"]
    print(f"blame took {seconds_since(began)}")
    for key in ("score", "loss"):
        top = sorted(blamed, key=lambda row, key=key: -row[key])[:TOP]
        print(
            f"by {key}: {sum(row['row'] in flipped for row in top)} of the top {TOP} were flipped"
        )
    dropped = {row["row"] for row in blamed[:TOP]}
    write(workspace / "train.csv", [row for n, row in enumerate(rows, 1) if n not in dropped])
    after = wrong_answers(workspace)
    print(f"without the top {TOP}: {len(before - after)} mended, {len(after - before)} broken")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--both-ways", action="store_true", help="flip each pair's second too")
    parser.add_argument("--seed", type=int, default=0, help="picks the intents, rows and flips")
    main(**vars(parser.parse_args()))
