"""Only a change of meaning costs compute."""

import json
import shutil

import pytest

from tests.support.harness import Workspace
from tests.support.tiny import routing_rows


@pytest.mark.parametrize(
    "changes",
    [
        {"train.lora.rank": 8},
        {"train.lora.alpha": 8},
        {"train.lora.dropout": 0.1},
        {"train.lora.targetModules": ["q_proj"]},
        {"train.maxSteps": 4},
        {"train.batchSize": 4},
        {"train.learningRate": 1e-3},
        {"train.scheduler": "constant"},
        {"train.warmup": 0.5},
        {"train.weightDecay": 0.5},
        {"train.maxGradNorm": 0.01},
        {"train.precision": "bf16"},
        {"train.seed": 1},
    ],
    ids=str,
)
def test_each_hyperparameter_gives_other_weights(applied, changes):
    applied.duplicate("adapter/router", "adapter/other", changes | {"gates": None})
    assert applied.apply().work == {"adapter/other": "train"}
    assert applied.stored_weights("adapter/other") != applied.stored_weights()


def test_defaults_labels_order_and_execution_change_nothing(applied):
    applied.edit(
        "adapter/router",
        {"train.lora.rank": 16, "environment": "default", "execution.checkpointSteps": 1},
    )
    applied.declare(
        "adapter/router", dict(reversed(applied.spec("adapter/router").items())), {"team": "a"}
    )
    (applied / "manifests/adapter-router.yaml").rename(applied / "manifests/renamed.yml")
    assert applied.is_settled()


def test_the_order_of_target_modules_is_no_part_of_the_identity(declared):
    identities = set()
    for modules in (["q_proj", "v_proj"], ["v_proj", "q_proj"]):
        declared.edit("adapter/router", {"train.lora.targetModules": modules})
        identities.add(declared.show("adapter/router")["identity"])
    assert len(identities) == 1


def test_the_same_rows_in_another_file_format_change_nothing(applied):
    rows = (json.dumps({"prompt": text, "completion": queue}) for text, queue in routing_rows(200))
    applied.write("data/other.jsonl", "\n".join(rows))
    (applied / "data/tickets.csv").unlink()
    applied.edit("dataset/tickets", {"source": "data/other.jsonl", "columns": None})
    assert applied.is_settled()


def test_a_moved_checkout_with_crlf_line_ends_is_up_to_date(applied, tmp_path):
    moved = Workspace(shutil.move(applied.root, tmp_path / "elsewhere"))
    for pattern in (
        "manifests/*",
        "data/*",
        "keys/*",
        "models/tiny/*.json",
        "models/tiny/*.jinja",
        "soupctl.lock",
    ):
        for path in moved.root.glob(pattern):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert moved.is_settled()
    assert moved.drift().code == 0


def test_the_lock_holds_posix_paths_from_the_workspace(declared):
    declared.edit("dataset/tickets", {"source": "data\\tickets.csv"})
    declared.apply("--target", "dataset/tickets", "--target", "model/tiny")
    assert list(declared.entries["dataset/tickets"]["outputs"]["files"]) == ["data/tickets.csv"]
    assert str(declared.root).encode() not in declared.lock
    assert (
        declared.lock.decode()
        == json.dumps(json.loads(declared.lock), indent=2, sort_keys=True) + "\n"
    )


def test_an_edit_to_a_held_out_row_is_scored_again_and_trains_nothing(applied):
    number, _ = applied.rows("dataset/tickets", "holdout")[0]
    rows = routing_rows(200)
    rows[number - 1] = (rows[number - 1][0], "unheard of")
    applied.write_tickets(rows)
    assert applied.apply().work == {"dataset/tickets": "record", "gate/quality/router": "evaluate"}


def test_a_licence_is_recorded_and_trains_nothing(applied):
    applied.edit("model/tiny", {"license": "mit"})
    applied.edit("dataset/tickets", {"license": "mit"})
    assert applied.apply().actions == {"model/tiny": "update", "dataset/tickets": "update"}
    assert applied.is_settled()
