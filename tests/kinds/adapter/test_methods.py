"""Each method learns, and carries on after a kill."""

import json
import math

import pytest

from soupctl_reconcilers.events import Progress
from tests.llm.runs import chat
from tests.support.harness import Workspace
from tests.support.killing import states_at_each_write
from tests.support.tasks import (
    LAYOUTS,
    ROUTER,
    UNSEEN,
    add_adapter,
    add_dataset,
    details,
    holdout_loss,
    preference_accuracy,
    scorer,
)
from tests.support.tiny import write_tiny_model


def train_and_resume(studio, tmp_path, steps=20, **train):
    """Trains, and again from what a SIGKILL would have left after the last checkpoint."""
    execution = {"checkpointSteps": steps - 3, "validationSteps": 8}
    add_adapter(studio, execution=execution, maxSteps=steps, lora={"dropout": 0.05}, **train)
    studio.apply("--target", "model/tiny", "--target", f"dataset/{train['dataset']}")
    with states_at_each_write(studio.root, tmp_path / "states") as states:
        studio.apply("--target", ROUTER)
    killed = Workspace(next(s for s in states if list(s.glob(".soupctl/**/step-*/digests.json"))))
    killed.apply("--target", ROUTER)
    whole, resumed = details(studio), details(killed)
    assert resumed["resumedFromStep"] == steps - 3
    assert killed.show(ROUTER)["digest"] == studio.show(ROUTER)["digest"]
    assert resumed["validationCurve"] == whole["validationCurve"]
    assert whole["path"] == "prefix-tree"
    return whole


@pytest.mark.parametrize(
    ("method", "layout"), [("dpo", "pairs"), ("orpo", "pairs"), ("kto", "labels")]
)
def test_preference_training_learns_which_answer_is_better(studio, tmp_path, method, layout):
    add_dataset(studio, layout)
    built = train_and_resume(studio, tmp_path, method=method, dataset=layout)
    assert built["validationCurve"][-1][1] < 0.6 * built["curve"][0][1]
    assert preference_accuracy(studio, None) < 0.8
    assert preference_accuracy(studio) == 1


def test_grpo_learns_what_is_rewarded(studio, tmp_path):
    rewards = [{"builtin": "regex", "pattern": "^ [a-m]"}]
    settings = {"method": "grpo", "rewards": rewards, "maxNewTokens": 2, "batchSize": 4}
    built = train_and_resume(studio, tmp_path, dataset="answers", beta=0.01, **settings)
    assert built["curve"][0][1] > -0.3
    assert built["validationCurve"][-1][1] < -0.6
    with scorer(studio) as model:
        answers = model.generate(list(enumerate(chat(*row) for row in UNSEEN)), 2, Progress())
    assert all(" a" <= answer.text < " n" for answer in answers)


def test_pretraining_learns_raw_text_with_no_chat_template(studio, tmp_path):
    (studio / "models/tiny/chat_template.jinja").unlink()
    add_dataset(studio, "prose")
    train_and_resume(studio, tmp_path, method="pretrain", dataset="prose")
    studio.declare("gate/fit", {"checks": [{"name": "a", "metric": "loss", "minGainOverBase": 2}]})
    studio.edit(ROUTER, {"gates": ["fit"]})
    assert studio.apply().work["gate/fit/router"] == "evaluate"


def test_long_raw_text_is_read_in_pieces_that_lose_no_token(studio):
    text = "hello please check my invoice today and the parcel soon"
    add_dataset(studio, "prose", [{"text": text}], holdout=0)
    add_adapter(studio, method="pretrain", dataset="prose", maxLength=4)
    studio.apply()
    (row,) = studio.ok("show", ROUTER, "--tokens", "-o", "json").json["tokens"]
    trained = [piece["text"] for piece in row["pieces"] if piece["trained"]]
    assert len(trained) > 2
    assert "hello" + "".join(trained) == text + "<|im_end|>"


def test_only_the_final_answers_of_a_pair_are_trained(studio):
    turns = chat("hi", "earlier", "again")["messages"]
    add_dataset(studio, "pairs", [{"prompt": turns, "chosen": "yes", "rejected": "no"}], holdout=0)
    add_adapter(studio, method="dpo", dataset="pairs")
    (row,) = studio.ok("show", ROUTER, "--tokens", "-o", "json").json["tokens"]
    trained = [piece["text"] for piece in row["pieces"] if piece["trained"]]
    assert trained == ["yes<|im_end|>", "no<|im_end|>"]


def test_kto_takes_each_side_of_a_pair_as_a_labelled_answer(studio):
    add_dataset(studio, "pairs")
    add_adapter(studio, method="kto", dataset="pairs", undesirableWeight=3)
    studio.apply()
    assert details(studio)["curve"][0][1] == pytest.approx((0.5 + 3 * 0.5) / 2)


@pytest.mark.parametrize(
    ("method", "layout", "remedy"),
    [
        ("sft", "pairs", "dpo"),
        ("dpo", "answers", "sft"),
        ("orpo", "labels", "kto"),
        ("sft", "prose", "pretrain"),
    ],
)
def test_a_method_that_cannot_learn_from_its_data_is_refused_at_plan(
    studio, method, layout, remedy
):
    add_dataset(studio, layout)
    add_adapter(studio, method=method, dataset=layout)
    result = studio.run("plan")
    assert (result.code, f"`method: {remedy}`" in result.err) == (1, True)


GRPO = {"method": "grpo", "rewards": "exactMatch"}


@pytest.mark.parametrize(
    ("train", "line"),
    [
        ({"beta": 0.1}, "beta"),
        ({"method": "orpo", "lossType": "ipo"}, "lossType"),
        ({"method": "dpo", "labelSmoothing": 0.2}, "labelSmoothing"),
        ({"method": "dpo", "desirableWeight": 2}, "desirableWeight"),
        ({"method": "dpo", "beta": 0}, "beta"),
        ({"method": "kto", "batchSize": 1}, "batchSize"),
        ({"method": "kto", "temperature": 0.5}, "temperature"),
        ({"method": "pretrain", "overflow": "drop"}, "overflow"),
        ({"rewards": "exactMatch"}, "rewards"),
        ({"method": "grpo"}, "method"),
        (GRPO | {"maxNewTokens": 1024}, "maxNewTokens"),
        (GRPO | {"rewards": {"builtin": "jsonValid", "pattern": "a"}}, "rewards"),
        (GRPO | {"rewards": [{"builtin": "regex", "pattern": "("}]}, "pattern"),
        (GRPO | {"rewards": [{"builtin": "jsonValid", "columns": "a"}]}, "columns"),
        (GRPO | {"rewards": [{"function": "../out.py:f"}]}, "function"),
        ({"from": "router", "lora": {"rank": 8}}, "rank"),
        ({"dataset": []}, "dataset"),
        ({"dataset": [{"name": "answers", "weight": 0}]}, "weight"),
        ({"dataset": ["answers", {"name": "ansers"}]}, "name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_cannot_have_its_effect_is_refused_at_its_line(studio, train, line):
    add_adapter(studio, **train)
    result = studio.run("validate")
    assert (result.code, f'"{line}":' in result.err) == (1, True), result.err


def test_a_released_chain_names_its_whole_lineage(studio):
    add_dataset(studio, "pairs")
    add_adapter(studio, "adapter/first", lora={"rank": 4}, maxSteps=3)
    add_adapter(studio, method="dpo", dataset="pairs", **{"from": "first"})
    check = {"name": "fit", "metric": "loss", "dataset": "unseen", "minGainOverBase": 0.001}
    add_dataset(studio, "unseen", [{"prompt": p, "completion": c} for p, c in UNSEEN], holdout=0)
    studio.declare("gate/quality", {"checks": [check]})
    studio.edit(ROUTER, {"gates": "quality"})
    sign = {"publicKey": "keys/release.pub"}
    studio.declare("release/router", {"adapter": "router", "version": "1.0.0", "sign": sign})
    studio.ok("keygen")
    studio.apply()

    # At the first step the model is its reference, which it would not be if that were the base.
    assert details(studio)["curve"][0][1] == pytest.approx(math.log(2), abs=1e-5)
    assert details(studio)["curve"][1][1] < math.log(2) - 1e-3
    assert studio.show(ROUTER)["rank"] == 4
    release = studio / "dist/router/1.0.0"
    studio.ok("verify", release, "--key", studio / "keys/release.pub")
    bom = json.loads((release / "bom.cdx.json").read_text())
    assert {"first", "answers", "pairs"} <= {part["name"] for part in bom["components"]}
    assert studio.is_settled()
    assert studio.ok("reproduce", ROUTER, "-o", "json").json["identical"]

    studio.remove("release/router")
    studio.edit("adapter/first", {"train.seed": 1})
    assert studio.plan().work[ROUTER] == "train"


def test_a_chain_begins_where_its_parent_ended(studio):
    add_adapter(studio, "adapter/first", maxSteps=10, lora={"useDora": True})
    add_adapter(studio, maxSteps=1, learningRate=1e-6, **{"from": "first"})
    studio.apply()
    first, second = (studio.show(a)["validationLoss"] for a in ("adapter/first", ROUTER))
    assert second == pytest.approx(first, rel=1e-2)
    assert details(studio)["curve"][0][1] < details(studio, "adapter/first")["curve"][0][1] / 2

    sources = [{"adapter": "router"}, {"adapter": "plain"}]
    add_adapter(studio, "adapter/plain")
    studio.declare("adapter/soup", {"model": "tiny", "merge": {"sources": sources}})
    assert "adapter/router cannot be merged" in studio.run("plan").err


def test_a_chain_continues_from_a_merge_of_imports_of_uneven_rank(studio, foreign):
    foreign(studio / "a", r=4, target_modules=["q_proj", "v_proj"], rank_pattern={"v_proj": 2})
    foreign(studio / "b", dtype="bfloat16", r=3, target_modules=["up_proj"], use_rslora=True)
    for name in "ab":
        studio.declare(f"adapter/{name}", {"model": "tiny", "import": {"source": name}})
    sources = [{"adapter": "a", "weight": 0.5}, {"adapter": "b", "weight": 0.5}]
    studio.declare("adapter/soup", {"model": "tiny", "merge": {"sources": sources}})
    add_adapter(studio, maxSteps=5, **{"from": "soup"})
    add_adapter(studio, "adapter/idle", learningRate=1e-30, **{"from": "a"})
    assert "changes nothing" in studio.apply(expect=1).err
    assert "adapter/idle" not in studio.entries
    assert studio.show(ROUTER)["rank"] == studio.show("adapter/soup")["rank"]
    assert holdout_loss(studio) == pytest.approx(studio.show(ROUTER)["validationLoss"], rel=1e-4)
    assert holdout_loss(studio) < holdout_loss(studio, "adapter/soup")


def test_a_parent_on_another_base_is_refused_at_plan(studio):
    write_tiny_model(studio / "models/other", seed=1)
    studio.declare("model/other", {"source": "models/other"})
    studio.duplicate(ROUTER, "adapter/first", {"model": "other"})
    add_adapter(studio, **{"from": "first"})
    assert "another base" in studio.run("plan").err


def test_a_mixture_takes_each_dataset_as_often_as_its_weight_says(studio):
    rows = LAYOUTS["answers"]
    add_dataset(studio, "answers", rows[:8], holdout=0)
    add_dataset(studio, "more", rows[8:12], holdout=0)
    mixture = [{"name": "answers", "weight": 0.5}, {"name": "more", "weight": 3}]
    add_adapter(studio, dataset=mixture, maxSteps=None, batchSize=4)
    studio.apply()
    assert (studio.show(ROUTER)["steps"], studio.show(ROUTER)["rows"]) == (4, 12)
    assert studio.is_settled()

    studio.edit(ROUTER, {"train.dataset.0.weight": 0.25})
    assert studio.plan().work == {ROUTER: "train"}
    studio.edit(ROUTER, {"train.dataset": ["answers", "more"]})
    add_dataset(
        studio, "more", [{"prompt": "x" * 2000, "completion": "no"}, *rows[8:12]], holdout=0
    )
    assert "dataset/more, row 1: up to" in studio.apply(expect=1).err


def test_a_list_of_one_dataset_is_that_dataset(studio):
    before = studio.show(ROUTER)["identity"]
    studio.edit(ROUTER, {"train.dataset": [{"name": "answers", "weight": 1}]})
    assert studio.show(ROUTER)["identity"] == before
