"""The gate that `init --data` writes signs an adapter that has learnt its task, and no other."""

import json
import random

import pytest

from soupctl.scaffold.gates import Task
from tests.benchmarks.gate_simulation import init_error_rates
from tests.scaffold.reading import documents
from tests.support.harness import Workspace, cli
from tests.support.tiny import QUEUES, routing_rows

LOTS = random.Random(0)
USELESS, GOOD = {"learningRate": 1e-5, "maxSteps": 2}, {"learningRate": 5e-3, "maxSteps": 60}


def other_than(queue):
    return LOTS.choice([other for other in QUEUES if other != queue])


def calling(text, queue):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": queue, "arguments": {}}}]}
    return {"messages": [{"role": "user", "content": text}, call]}


def voted(text, queue):
    is_good = LOTS.random() < 0.5
    return {"prompt": text, "completion": queue if is_good else other_than(queue), "label": is_good}


def wordy(text, queue):
    return {"question": text, "answer": f"{queue} {LOTS.choice(text.split())} {text.split()[-1]}"}


def start(here, tiny_model, rows):
    """The workspace that `init` writes, with each manifest in a file of its own."""
    (here / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = cli("init", "--data", "rows.jsonl", "--model", tiny_model)
    assert result.code == 0, result.text
    workspace, written = Workspace(here), here / "manifests/rows.yaml"
    for each in documents(written.read_text()):
        workspace.declare(f"{each['kind'].lower()}/{each['metadata']['name']}", each["spec"])
    written.unlink()
    return workspace, result.out


def train(workspace, settings, expect):
    changes = {f"train.{key}": value for key, value in settings.items()}
    workspace.edit("adapter/rows", changes | {"train.epochs": None, "train.precision": "fp32"})
    return workspace.apply(expect=expect).out


def metrics(workspace):
    return [check["metric"] for check in workspace.spec("gate/quality")["checks"]]


@pytest.mark.parametrize(
    ("row", "rows", "method", "wanted", "good"),
    [
        (
            lambda t, q: {"prompt": t, "completion": q},
            60,
            "sft",
            ["exactMatch", "classification"],
            GOOD,
        ),
        (
            lambda t, q: {"prompt": t, "completion": json.dumps({"q": q, "v": 1})},
            *(130, "sft", ["jsonFields"], GOOD | {"maxSteps": 150}),
        ),
        (calling, 130, "sft", ["toolCall"], GOOD | {"maxSteps": 250}),
        (
            lambda t, q: {"prompt": t, "chosen": q, "rejected": other_than(q)},
            *(200, "dpo", ["preferenceAccuracy"] * 2, GOOD),
        ),
        (voted, 400, "kto", ["preferenceAccuracy"] * 2, GOOD | {"maxSteps": 120}),
        (wordy, 160, "sft", ["tokenF1", "loss", "modeCollapse"], GOOD | {"maxSteps": 120}),
        (lambda t, q: {"text": f"{t} {q}"}, 160, "pretrain", ["loss"], GOOD | {"maxSteps": 5}),
    ],
    ids=["labels", "json", "tool calls", "pairs", "votes", "free text", "raw text"],
)
def test_only_an_adapter_that_has_learnt_is_signed(
    here, tiny_model, row, rows, method, wanted, good
):
    LOTS.seed(0)
    workspace, _ = start(here, tiny_model, [row(*each) for each in routing_rows(rows)])
    assert (workspace.spec("adapter/rows")["train"]["method"], metrics(workspace)) == (
        method,
        wanted,
    )
    assert "is no gain" in train(workspace, USELESS, 4)
    assert not (here / "dist").exists()
    train(workspace, good, 0)
    assert cli("verify", "dist/rows", "--key", "keys/release.pub").code == 0


def test_one_answer_for_every_row_is_no_gain_on_skewed_labels(here, tiny_model):
    LOTS.seed(0)
    labels = LOTS.choices(["billing", "access"], [9, 1], k=300)
    rows = [
        {"prompt": t, "completion": q} for (t, _), q in zip(routing_rows(300), labels, strict=True)
    ]
    workspace, _ = start(here, tiny_model, rows)
    assert "against the commonest answer's" in train(workspace, GOOD | {"maxSteps": 25}, 4)
    result, _ = workspace.show("gate/quality/rows")["checks"]
    assert (result["baseValue"], result["value"] > 0.8) == (0, True)


def test_a_worse_adapter_does_not_replace_the_release_and_an_equal_one_does(here, tiny_model):
    rows = [{"prompt": text, "completion": queue} for text, queue in routing_rows(300)]
    workspace, _ = start(here, tiny_model, rows)
    train(workspace, GOOD, 0)
    released = (here / "dist/rows/current").read_text()
    assert "is a drop of more than" in train(workspace, GOOD | {"learningRate": 5e-4}, 4)
    assert (here / "dist/rows/current").read_text() == released
    train(workspace, GOOD | {"seed": 1}, 0)
    assert (here / "dist/rows/current").read_text() != released


def test_a_support_export_is_split_by_customer_with_every_label_on_both_sides(here, tiny_model):
    rows = [
        {"text": text, "team": "legal" if n in (0, 199) else queue, "Customer ID": n // 4}
        for n, (text, queue) in enumerate(routing_rows(200))
    ]
    workspace, said = start(here, tiny_model, rows)
    assert "`Customer ID` are held out together" in said
    workspace.apply("--target", "dataset/rows")
    train, held = (
        [rows[n - 1] for n, _ in workspace.rows("dataset/rows", side)]
        for side in ("train", "holdout")
    )
    assert {row["Customer ID"] for row in train}.isdisjoint(row["Customer ID"] for row in held)
    assert {row["team"] for row in train} == {row["team"] for row in held}


def test_near_copies_are_held_out_together(here, tiny_model):
    rows = [
        {"prompt": f"{text} #{10_000 + 7 * n + copy}", "completion": queue}
        for n, (text, queue) in enumerate(routing_rows(60))
        for copy in range(4)
    ]
    workspace, _ = start(here, tiny_model, rows)
    assert "left out" not in workspace.ok("plan").out


@pytest.mark.parametrize(
    ("answer", "metric"),
    [
        (lambda n: f"It is {n} and {n}.\n#### {2 * n}", "numeric"),
        (lambda n: json.dumps([n, n]), "exactMatch"),
    ],
)
def test_numbers_and_lists_get_their_own_metric(here, tiny_model, answer, metric):
    rows = [{"prompt": f"Double {n}", "completion": answer(n)} for n in range(160)]
    assert metrics(start(here, tiny_model, rows)[0]) == [metric]


def test_it_says_how_many_rows_it_needs(here, tiny_model):
    rows = [{"prompt": text, "completion": queue} for text, queue in routing_rows(100)]
    (here / "few.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:24]))
    refused = cli("init", "--data", "few.jsonl")
    assert (refused.code, (here / "manifests").exists()) == (1, False)
    assert "it needs about 60 rows" in refused.err

    skewed = [row | {"completion": "access" if n % 20 else "billing"} for n, row in enumerate(rows)]
    assert "too few to show a gain. It needs about" in start(here, tiny_model, skewed)[1]


def test_its_gate_is_seldom_wrong():
    signed, blocked, caught = init_error_rates(Task.LABELS, 200, trials=300)
    assert signed <= 0.05
    assert blocked <= 0.1
    assert caught >= 0.95


def boilerplate(*_):
    words = sorted({word for text, _ in routing_rows(40) for word in text.split()})
    return {"completion": "thanks team please " + " ".join(LOTS.sample(words, 4))}


def skewed_votes(*_):
    queue = LOTS.choice(["billing", "access"])
    return {"completion": queue, "label": (queue == "billing") == (LOTS.random() < 0.8)}


def fixed_order(*_):
    chosen, rejected = sorted(LOTS.sample([*QUEUES, "invoice"], 2))
    return {"chosen": chosen, "rejected": rejected}


@pytest.mark.parametrize(
    ("answer", "rows"), [(boilerplate, 200), (skewed_votes, 600), (fixed_order, 300)]
)
def test_what_can_be_learnt_without_the_prompt_is_no_gain(here, tiny_model, answer, rows):
    LOTS.seed(1)
    workspace, _ = start(
        here, tiny_model, [{"prompt": t} | answer() for t, _ in routing_rows(rows)]
    )
    reference = "its own answers shuffled" if answer is boilerplate else "the commonest answer's"
    assert reference in train(workspace, GOOD, 4)


def test_objects_with_different_fields_are_no_obstacle_to_a_right_adapter(here, tiny_model):
    rows = [{"prompt": text, "completion": {queue: True}} for text, queue in routing_rows(200)]
    workspace, _ = start(here, tiny_model, rows)
    train(workspace, GOOD | {"maxSteps": 150}, 0)
    [result] = workspace.show("gate/quality/rows")["checks"]
    assert (result["metric"], result["commonestScore"]["value"] < 0.5) == ("jsonFields", True)


def test_chats_that_open_with_a_greeting_and_grow_are_split_whole(here, tiny_model):
    rows = []
    for text, queue in routing_rows(100):
        said = ["hi", "hello", text, queue, "again", queue, "thanks", queue]
        turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(said)]
        rows += ({"messages": turns[:end]} for end in (4, 6, 8))
    workspace, _ = start(here, tiny_model, rows)
    assert "left out" not in workspace.ok("plan").out


def test_prompts_that_differ_only_in_long_numbers_are_refused_for_that_reason(here):
    rows = ({"prompt": f"Lend {1000 + n}?", "answer": ("yes", "no")[n % 2]} for n in range(300))
    (here / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "numbers of four digits or more" in cli("init", "--data", "rows.jsonl").err
