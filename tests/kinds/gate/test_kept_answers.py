"""A model is asked each row once, and what is kept gives the verdict that a fresh run would."""

import pytest

from soupctl_reconcilers.llm import code, machine
from soupctl_reconcilers.llm.inference.scoring import Scorer
from tests.support.exam import ACCURACY, EXAM, GATE, declare_rows, evidence, results, set_checks
from tests.support.tiny import routing_rows

MORE = [{"prompt": text, "completion": queue} for text, queue in routing_rows(263)[260:]]
FIT = {"name": "fit", "metric": "loss", "dataset": "exam", "max": 20}


@pytest.fixture
def asked(skilled, monkeypatch):
    """Gives how many rows each call of the model has had, once the exam has been scored."""
    monkeypatch.setattr(machine, "precision", lambda _: "fp32")  # In bf16, a batch can tip a tie.
    set_checks(skilled, ACCURACY | {"min": 0.5, "maxNewTokens": 4}, FIT)
    declare_rows(skilled, "exam", [{key: row[key] for key in MORE[0]} for row in EXAM])
    skilled.apply("--target", GATE)
    counts = []
    for name in ("generate", "losses"):

        def counting(scorer, rows, *rest, stock=getattr(Scorer, name)):  # noqa: B008
            counts.append(len(rows))
            return stock(scorer, rows, *rest)

        monkeypatch.setattr(Scorer, name, counting)
    return counts


def grow(workspace):
    declare_rows(workspace, "exam", [*({key: row[key] for key in MORE[0]} for row in EXAM), *MORE])


def marks(workspace):
    return [
        (row.get("output"), pytest.approx(row["score"], rel=1e-3))
        for check in results(workspace).values()
        for who in ("adapterScore", "baseScore")
        for row in evidence(workspace, check[who])[1]
    ]


def test_only_new_rows_are_put_to_the_models_even_after_gc(skilled, asked):
    skilled.ok("gc", "--keep-days", "0", "--auto-approve")
    grow(skilled)
    skilled.apply("--target", GATE)
    assert asked == [3] * 4
    kept = [(output, score.expected) for output, score in marks(skilled)]
    skilled.apply("--target", GATE, "--replace", GATE)
    assert (asked[4:], kept) == ([63] * 4, marks(skilled))


def test_an_answer_that_was_cut_off_does_not_stand_under_a_higher_limit(skilled, asked):
    _, of_the_base = evidence(skilled, results(skilled)["accuracy"]["baseScore"])
    set_checks(skilled, ACCURACY | {"min": 0.5, "maxNewTokens": 9})
    skilled.apply("--target", GATE)
    _, longer = evidence(skilled, results(skilled)["accuracy"]["baseScore"])
    changed = sum(a["output"] != b["output"] for a, b in zip(of_the_base, longer, strict=True))
    assert 0 < changed <= asked[0]
    assert sum(asked[1:]) < 10  # The adapter's had ended.


def test_other_code_asks_every_row_again(skilled, asked, monkeypatch):
    monkeypatch.setattr(code, "code_digest", lambda: "sha256:other")
    grow(skilled)
    skilled.apply("--target", GATE)
    assert asked == [63] * 4


def test_a_purge_takes_the_answers_to_its_rows(skilled, asked):
    old = skilled.entries["dataset/exam"]["outputs"]["digest"]
    grow(skilled)
    skilled.apply("--target", "dataset/exam")
    skilled.ok("gc", "--purge", old, "--auto-approve")
    skilled.apply("--target", GATE)
    assert asked == [63] * 4
