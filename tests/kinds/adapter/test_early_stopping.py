"""Early stopping keeps the best step, and without it `show` reads the curve."""

import random

import pytest

from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.train.stopping import set_aside
from tests.llm.runs import Watcher, chat, files, run
from tests.support.tasks import (
    ROUTER,
    ROWS,
    add_adapter,
    add_dataset,
    details,
    holdout_loss,
    planned,
)
from tests.support.tiny import QUEUES

LONG = {"maxSteps": 200, "batchSize": 16, "scheduler": "constant", "warmupSteps": 0}


@pytest.fixture
def noisy(studio):
    """With labels that can only be learnt by heart."""
    draw = random.Random(1)
    rows = [{"prompt": text, "completion": draw.choice([*QUEUES])} for text, _ in ROWS]
    add_dataset(studio, "answers", rows)
    return studio


def test_it_stops_and_keeps_the_very_weights_of_the_best_step(noisy):
    add_adapter(noisy, earlyStopping=True, **LONG)
    assert "up to 200 steps" in planned(noisy)["summary"]
    noisy.apply()
    shown, curve = noisy.show(ROUTER), details(noisy)["stoppingCurve"]
    assert shown["bestStep"] == min(curve, key=lambda point: point[1])[0] == curve[-4][0]
    assert shown["steps"] == curve[-1][0] < 200
    assert shown["rows"] + details(noisy)["setAsideRows"] == len(
        noisy.rows("dataset/answers", "train")
    )
    assert shown["validationLoss"] == pytest.approx(holdout_loss(noisy), abs=1e-4)
    assert shown["validationLoss"] != pytest.approx(
        details(noisy)["validationCurve"][-1][1], abs=1e-3
    )


@pytest.mark.parametrize("is_before", [True, False])
def test_it_resumes_bit_for_bit_on_either_side_of_the_best_step(tiny_model, tmp_path, is_before):
    base = Base(tiny_model, "sha256:tiny")
    settings = {"rows": 10, "maxSteps": 60, "learningRate": 0.1, "lora": {"dropout": 0.1}}
    settings["earlyStopping"] = {"patience": 4, "share": 0.3}
    whole = run(base, tmp_path / "whole", **settings)
    stop_at = whole.best_step - 1 if is_before else whole.steps - 1
    assert 1 < whole.best_step < whole.steps < 60
    with pytest.raises(Cancelled):
        run(base, tmp_path / "resumed", progress=Watcher(stop_at), **settings)
    resumed = run(base, tmp_path / "resumed", **settings)
    assert (resumed.resumed_from, resumed.stopping_curve) == (stop_at, whole.stopping_curve)
    assert files(tmp_path / "resumed") == files(tmp_path / "whole")


def test_rows_with_one_prompt_are_set_aside_together_across_datasets():
    datasets = [[(n, chat(text, answer)) for n, (text, _) in enumerate(ROWS)] for answer in "ab"]
    trained, aside = set_aside(datasets, 0.1)
    kept, apart = ({r["messages"][0]["content"] for _, r in side} for side in (trained[1], aside))
    assert (len(kept), len(apart), len(aside), kept & apart) == (108, 12, 24, set())


@pytest.mark.parametrize(("steps", "advice"), [(90, "loss turned up"), (4, "was still falling")])
def test_without_it_show_reads_the_validation_curve(noisy, steps, advice):
    add_adapter(noisy, execution={"validationSteps": steps // 4}, **LONG | {"maxSteps": steps})
    noisy.apply()
    assert advice in noisy.ok("show", ROUTER).out
