"""Time and energy in the BOM, and the card's lines for serving."""

import re
import shlex
import sys
from types import SimpleNamespace

import pytest

from soupctl_reconcilers.hardware import energy
from tests.support.releases import FIRST, RELEASE, predicate


class NotSupportedError(Exception):
    pass


def gpus(monkeypatch, joules):
    """GPU 0 has an energy counter, and GPU 1 reports its power alone."""
    counter = iter([0, 0, joules * 1000])

    def total(handle):
        if handle:
            raise NotSupportedError
        return next(counter, joules * 1000)

    driver = SimpleNamespace(
        NVMLError=NotSupportedError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetUUID=lambda handle: f"GPU-{handle}",
        nvmlDeviceGetName=lambda handle: "Test",
        nvmlDeviceGetTotalEnergyConsumption=total,
        nvmlDeviceGetPowerUsage=lambda handle: 1e9,
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)


@pytest.fixture(autouse=True)
def _no_meters(tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", tmp_path / "powercap")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def adapter_in_new_bom(workspace):
    workspace.edit("adapter/router", {"train.seed": 1})
    workspace.edit(RELEASE, {"version": "2"})
    workspace.apply()
    return predicate(workspace / "dist/router/2", "bom")["metadata"]["component"]


def properties(holder):
    return {each["name"].removeprefix("soupctl:"): each["value"] for each in holder["properties"]}


def test_the_bom_has_the_training_time_and_no_energy_that_was_not_reported(applied):
    adapter = adapter_in_new_bom(applied)
    assert float(properties(adapter)["trainingSeconds"]) >= 0
    assert "considerations" not in adapter["modelCard"]


def test_the_bom_marks_energy_as_measured_or_estimated(applied, monkeypatch):
    gpus(monkeypatch, joules=7_200_000)
    considerations = adapter_in_new_bom(applied)["modelCard"]["considerations"]
    counted, sampled = considerations["environmentalConsiderations"]["energyConsumptions"]
    assert counted["activityEnergyCost"] == {"value": 2, "unit": "kWh"}
    assert [properties(each)["method"] for each in (counted, sampled)] == ["measured", "estimated"]


def test_only_visible_gpus_count(monkeypatch):
    gpus(monkeypatch, joules=5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-0")
    with energy.metered() as readings:
        pass
    assert readings == [{"device": "gpu 0 Test", "method": "measured", "joules": 5}]


def test_a_cpu_counter_may_wrap_and_its_parts_are_not_counted_twice():
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:1": "package-1"}
    for zone, name in zones.items():
        (energy.POWERCAP / zone).mkdir(parents=True)
        for file, text in (
            ("name", name),
            ("max_energy_range_uj", 10**7),
            ("energy_uj", 9 * 10**6),
        ):
            (energy.POWERCAP / zone / file).write_text(f"{text}\n")
    with energy.metered() as readings:
        for zone in zones:
            (energy.POWERCAP / zone / "energy_uj").write_text("2000000\n")
        (energy.POWERCAP / "intel-rapl:1/energy_uj").unlink()
    assert readings == [{"device": "cpu package-0", "method": "measured", "joules": 3}]


def test_the_vllm_line_has_the_rank_the_revision_and_the_chat_template(applied, hub):
    commit = hub.push("acme/tiny", applied / "models/tiny")
    applied.write("chat.jinja", (applied / "models/tiny/chat_template.jinja").read_text())
    applied.edit("model/tiny", {"source": "hf://acme/tiny", "chatTemplate": "chat.jinja"})
    applied.edit("adapter/router", {"train.lora.rank": 20})
    applied.edit(RELEASE, {"version": "2"})
    applied.apply()

    def command(release):
        card = (applied / release / "README.md").read_text()
        return shlex.split(re.search(r"(vllm serve.*?)```", card, re.S)[1].replace("\\\n", ""))

    assert " ".join(command("dist/router/2")) == (
        f"vllm serve acme/tiny --revision {commit} --tokenizer-revision {commit} "
        "--chat-template ./chat_template.jinja --enable-lora --max-lora-rank 32 "
        "--lora-modules router=$PWD"
    )
    assert "--revision" not in command(FIRST)


@pytest.mark.parametrize(
    ("lora", "cause"),
    [({"useDora": True}, "DoRA"), ({"modulesToSave": "norm"}, "whole"), ({"rank": 513}, "512")],
)
def test_a_card_offers_no_command_that_vllm_refuses(applied, lora, cause):
    applied.edit("adapter/router", {"train.lora": lora, "train.maxSteps": 1})
    applied.edit("gate/quality", {"checks.0.minGainOverBase": None, "checks.0.max": 99})
    applied.edit(RELEASE, {"version": "2"})
    applied.apply()
    serving = (applied / "dist/router/2/README.md").read_text().partition("## Serve")[2]
    assert ("--enable-lora" in serving, cause in serving) == (False, True)
    assert "merge_and_unload" in serving
