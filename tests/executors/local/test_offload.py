"""Bases that the device does not hold whole."""

import json
import shutil
import weakref

import pytest
import torch

from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.inference import scoring
from soupctl_reconcilers.llm.kernels import catalog, trials
from soupctl_reconcilers.llm.memory.dimensions import Dimensions
from soupctl_reconcilers.llm.model import offload
from soupctl_reconcilers.llm.model.loading import load_model
from tests.executors.local import ranks
from tests.llm.runs import files
from tests.support.harness import Workspace
from tests.support.tasks import ROUTER, details

GATE = "gate/quality/router"


@pytest.fixture
def gate_offloads(monkeypatch):
    asked = []

    def noting(*arguments, offload):
        asked.append(offload)
        return load_model(*arguments, offload=offload)

    monkeypatch.setattr(scoring, "load_model", noting)
    return asked


def as_large_as_a_7b(monkeypatch):
    monkeypatch.setattr(Dimensions, "layered", 7e9)
    monkeypatch.setattr(Dimensions, "parameters", 7.2e9)
    monkeypatch.setattr(Dimensions, "layers", property(lambda _: 32, lambda *_: None), False)


def test_offloading_changes_neither_the_weights_nor_the_scores(declared, tmp_path, gate_offloads):
    whole = Workspace(shutil.copytree(declared.root, tmp_path / "whole"))
    declared.edit(ROUTER, {"execution.offload": "cpu"})
    declared.apply()
    assert (set(gate_offloads), details(declared)["execution"]["offload"]) == ({"cpu"}, "cpu")
    whole.apply()
    assert declared.stored_weights().read_bytes() == whole.stored_weights().read_bytes()
    ours, theirs = (each.entries[GATE]["outputs"]["checks"][0] for each in (declared, whole))
    assert [ours["value"], ours["baseValue"]] == pytest.approx(
        [theirs["value"], theirs["baseValue"]]
    )
    whole.edit(ROUTER, {"execution.offload": "disk"})
    assert whole.is_settled()


@pytest.mark.parametrize("settings", [ranks.RANDOM, ranks.METHODS["kto"]], ids=["grpo", "kto"])
def test_sampling_dropout_and_a_reference_are_the_same_from_disk(tiny_model, tmp_path, settings):
    base = Base(tiny_model, "tiny")
    ranks.train(base, tmp_path / "whole", settings)
    ranks.train(base, tmp_path / "streamed", settings, offload="disk")
    assert files(tmp_path / "streamed") == files(tmp_path / "whole")


def test_each_layer_is_fetched_ahead_and_let_go_after_its_turn(tmp_path, monkeypatch):
    trials.tiny_base(layers=6).save_pretrained(tmp_path)
    model = trials.adapt(load_model(Base(tmp_path, "six"), "fp32", offload="disk"))
    catalog.install_kernels(model)
    fetch, order, held, most = offload._Stream._fetch, [], {}, []

    def watched(stream, index):
        weights = fetch(stream, index)
        held[len(order)] = weakref.ref(weights[0].untyped_storage())
        order.append(index)
        most.append(sum(storage() is not None for storage in held.values()))
        return weights

    monkeypatch.setattr(offload._Stream, "_fetch", watched)
    assert all(torch.isfinite(result).all() for result in trials.tree(model))
    assert order[:12] == [0, 1, 2, 3, 4, 5, 5, 4, 3, 2, 1, 0]
    assert max(most) <= 3


def test_a_qlora_adapter_is_gated_where_the_whole_base_does_not_fit(
    declared, monkeypatch, gate_offloads
):
    as_large_as_a_7b(monkeypatch)
    monkeypatch.setattr("soupctl_reconcilers.llm.memory.footprint.Footprint._weights", lambda *_: 0)
    monkeypatch.setattr("soupctl_reconcilers.llm.memory.footprint.Footprint._loading", lambda *_: 0)
    declared.edit(ROUTER, {"train.quantization": "4bit", "execution.memoryGb": 8})
    declared.apply()
    assert set(gate_offloads) == {"disk"}
    assert declared.entries[GATE]["outputs"]["passed"]


def test_a_plan_that_does_not_fit_names_the_settings_that_would(declared, monkeypatch):
    def advice(**execution):
        declared.edit(ROUTER, {"train.precision": "fp32", "execution": execution})
        return json.dumps(declared.plan().json["notices"])

    as_large_as_a_7b(monkeypatch)
    assert "`execution.offload: disk`" in advice(memoryGb=8)
    assert "bf16" not in advice(memoryGb=8)
    assert "not fit" not in advice(memoryGb=8, offload="disk")
    assert "offload" not in advice(memoryGb=1)
    assert "`execution.shard: true`" in advice(memoryGb=48, processes=2)
    assert "not fit" not in advice(memoryGb=48, processes=2, shard=True)

    assert "4bit" not in advice(memoryGb=8)
    footprint = "soupctl_reconcilers.llm.memory.footprint.Footprint"
    monkeypatch.setattr(
        f"{footprint}._weights", lambda it, _: 4e9 if it.spec.quantization else 3e10
    )
    monkeypatch.setattr(f"{footprint}._loading", lambda *_: 0)
    assert "`quantization: 4bit`" in advice(memoryGb=8)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"execution.shard": True}, "set `processes`"),
        ({"execution": {"shard": True, "processes": 2, "offload": "cpu"}}, "keep one"),
        ({"execution": {"offload": "cpu", "activationCheckpointing": False}}, "always computed"),
        ({"execution.offload": "disk", "train.quantization": "4bit"}, "`quantization` needs"),
        ({"execution.offload": "disk", "train.lora.useDora": True}, "`useDora` needs"),
        (
            {
                "execution.offload": "disk",
                "train.lora": {"targetModules": "q_proj", "modulesToSave": "up_proj"},
            },
            "`up_proj` stays frozen",
        ),
    ],
)
def test_settings_that_cannot_go_together_are_refused(declared, changes, complaint):
    declared.edit(ROUTER, changes)
    assert complaint in declared.apply(expect=1).err
