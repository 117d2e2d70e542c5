"""A kernel is used where it computes what the stock model does, and only there."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch

from soupctl_crds.training import Lora
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.kernels import catalog, in_use, norm
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.loading import load_model
from soupctl_reconcilers.llm.train.preprocessing import Preprocessor
from tests.executors.local.ranks import record_for, uneven_rows
from tests.llm.runs import Watcher, files, run, spec
from tests.support.tasks import details

KERNELS = {kernel.name: kernel for kernel in catalog.KERNELS}


@pytest.fixture
def afresh():
    catalog.verdicts.cache_clear()
    yield
    catalog.verdicts.cache_clear()


def test_doctor_finds_that_every_path_agrees(declared):
    result = declared.run("doctor", "-o", "json")
    paths = json.loads(result.out)["paths"]
    assert [path for path in paths if not path["agrees"]] == []
    assert {"fused-mlp", "prefix-tree", "offload-disk"} <= {path["path"] for path in paths}
    assert result.code == 0


def test_a_kernel_that_disagrees_is_reported_and_left_out(declared, afresh, monkeypatch):
    monkeypatch.setattr(norm._Normalised, "backward", lambda _, gradient: (gradient, None, None))
    monkeypatch.setattr("soupctl_reconcilers.llm.model.loading._held", {})
    result = declared.run("doctor")
    unused = [line.split()[0] for line in result.out.splitlines() if "not used" in line]
    assert (result.code, set(unused)) == (1, {"fused-norm"})
    declared.apply()
    assert {"fused-norm", "fused-mlp"} & {*details(declared)["kernels"]} == {"fused-mlp"}


def test_kernels_can_be_switched_off_by_name(declared, afresh, monkeypatch):
    monkeypatch.setattr("soupctl_reconcilers.llm.model.loading._held", {})
    monkeypatch.setenv("SOUPCTL_WITHOUT_KERNELS", "fused-norm,fussed-mlp")
    assert "names no kernel `fussed-mlp`" in declared.run("doctor").text
    monkeypatch.setenv("SOUPCTL_WITHOUT_KERNELS", "fused-norm, Fused-MLP")
    declared.apply()
    kernels = {*details(declared)["kernels"]}
    assert {"fused-norm", "fused-mlp", "fused-lora"} & kernels == {"fused-lora"}


def test_a_kernel_that_cannot_run_is_no_pass(afresh, monkeypatch):
    def fail(_):
        raise RuntimeError("no compiler\nand more")

    monkeypatch.setattr(catalog, "KERNELS", [catalog.Kernel("broken", fail)])
    (verdict,) = catalog.verdicts(torch.float32).values()
    assert (verdict.agrees, verdict.failure) == (False, "no compiler")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_the_other_kernels_agree_over_onednn_too(afresh, monkeypatch):
    always = replace(KERNELS["onednn"], suits=lambda *_: True)
    monkeypatch.setattr(catalog, "KERNELS", [always, *catalog.KERNELS[1:]])
    assert all(verdict.agrees for verdict in catalog.verdicts(torch.float32).values())


def test_trying_the_kernels_draws_none_of_the_runs_random_numbers(afresh):
    before = torch.get_rng_state()
    catalog.verdicts(torch.float32)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("method", ["sft", "dpo", "orpo", "kto"])
def test_a_step_reads_nothing_back_and_leaves_no_tensor_on_the_host(base, method, monkeypatch):
    """A tensor on the meta device has no values to wait for, and mixes with no other."""
    monkeypatch.setattr("soupctl_reconcilers.llm.memory.footprint.MOST_LOGITS", 2000)
    preprocessor = Preprocessor(base, spec(method=method))
    records = [record_for(method, i, *row) for i, row in enumerate(uneven_rows(4))]
    model = lora.attach(load_model(base, "fp32"), Lora(), 0)
    settings = preprocessor.spec, preprocessor.encoder, preprocessor.limit, "prefix-tree", 1000
    objective = preprocessor.objective(model, *settings, lora.switch_off(model))
    for device in ("cpu", "meta"):  # The first pass finds out how the model scales its logits.
        model.to(device).zero_grad()
        for loss in objective.losses([preprocessor.example(record) for record in records]):
            loss.backward()
    assert {weight.grad.device.type for weight in lora.trainable(model)} == {"meta"}
    assert "fused-loss" in in_use(model)


def test_a_gpu_gets_nothing_that_is_for_a_cpu(monkeypatch):
    monkeypatch.setattr(machine, "precision", lambda _: "bf16")
    chosen = {kernel.name for kernel in catalog.KERNELS if kernel.suits("cuda", torch.bfloat16)}
    assert KERNELS.keys() - chosen == {"onednn", "block-attention"}


def test_fp16_learns_what_fp32_does_and_resumes_to_the_same_bytes(base, tmp_path, monkeypatch):
    # So high a scale overflows at first, and each such step has to be made again.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=2.0**22))
    exact = run(base, tmp_path / "exact", maxSteps=4)
    short = partial(run, base, maxSteps=4, precision="fp16")
    curve = short(tmp_path / "unbroken").curve
    assert dict(curve) == pytest.approx(dict(exact.curve), rel=machine.TOLERANCE[torch.float16])
    with pytest.raises(Cancelled):
        short(tmp_path / "resumed", progress=Watcher(stop_at=2))
    (saved,) = tmp_path.glob("resumed/checkpoints/step-2/scaler.json")
    assert json.loads(saved.read_text())["scale"] < 2**22
    assert short(tmp_path / "resumed").resumed_from == 2
    assert files(tmp_path / "resumed") == files(tmp_path / "unbroken")
