import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import within_resources
from soupctl_reconcilers.llm.inference.scoring import Scorer
from soupctl_reconcilers.llm.train.schedule import rate_factor
from tests.llm.runs import Watcher, files, routing, run, spec

# Ten rows in fours make three steps an epoch, the last of them short.
RESUMABLE = {"maxSteps": 8, "lora": {"dropout": 0.2}, "execution": {"checkpointSteps": 2}}


@pytest.fixture(scope="module")
def unbroken(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return run(base, folder, **RESUMABLE), files(folder)


def test_writes_two_files_that_name_the_base_and_no_local_path(base, unbroken):
    _, written = unbroken
    assert written.keys() == {"adapter_config.json", "adapter_model.safetensors"}
    config = json.loads(written["adapter_config.json"])
    assert (config["base_model_name_or_path"], config["revision"]) == ("acme/tiny", "abc123")
    assert config["target_modules"] == sorted(config["target_modules"])
    assert all(str(base.folder).encode() not in content for content in written.values())


def test_reports_each_step_with_its_loss(base, tmp_path):
    watcher = Watcher()
    trained = run(base, tmp_path, progress=watcher)
    assert watcher.advances[1:] == [("train", n, 3, f"loss {x:.3f}") for n, x in trained.curve]
    assert (trained.steps, trained.rows, trained.path) == (3, 10, "prefix-tree")


def test_the_loss_is_the_mean_over_answer_tokens_however_the_batch_is_split(base, tmp_path):
    whole = run(base, tmp_path / "whole", batchSize=10, epochs=3)
    split = run(base, tmp_path / "split", batchSize=10, epochs=3, execution={"packTokens": 20})
    assert dict(split.curve) == pytest.approx(dict(whole.curve), rel=1e-4)
    with Scorer(base, None, "fp32") as scorer:
        sums, counts = zip(*scorer.losses(routing(10), Progress()), strict=True)
    assert whole.curve[0][1] == pytest.approx(sum(sums) / sum(counts), rel=1e-5)


def test_another_process_writes_the_same_bytes_and_prints_nothing(base, router, tmp_path):
    with Scorer(base, router):
        pass
    run(base, tmp_path / "here", lora={"dropout": 0.2})
    script = f"""
from pathlib import Path
from tests.llm.runs import Base, run
run(Base(Path({str(base.folder)!r}), "tiny"), Path({str(tmp_path)!r}), lora={{"dropout": 0.2}})
"""
    other = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    assert (other.returncode, other.stdout, other.stderr) == (0, "", "")
    assert files(tmp_path) == files(tmp_path / "here")


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"lora": {"dropout": 0}},
        {"lora": {"dropout": 0.2, "alpha": 8}},
        {"scheduler": "cosine"},
        {"warmup": 0.5},
        {"weightDecay": 0.1},
        {"maxGradNorm": 0},
        {"precision": "bf16"},
    ],
    ids=str,
)
def test_each_setting_changes_the_weights(base, unbroken, tmp_path, change):
    run(base, tmp_path, **RESUMABLE | change)
    assert files(tmp_path)["adapter_model.safetensors"] != unbroken[1]["adapter_model.safetensors"]


def test_the_rate_rises_then_falls_and_is_never_zero():
    assert [rate_factor(step, 6, spec(warmup=0.3)) for step in range(6)] == (
        [0.5, 1, 1, 0.75, 0.5, 0.25]
    )


@pytest.mark.parametrize("step", [1, 3, 7])
def test_a_stopped_run_resumes_to_the_same_bytes(base, unbroken, tmp_path, step):
    with pytest.raises(Cancelled):
        run(base, tmp_path, progress=Watcher(stop_at=step), **RESUMABLE)
    assert not (tmp_path / "adapter").exists()
    resumed = run(base, tmp_path, **RESUMABLE)
    assert (resumed.resumed_from, resumed.curve) == (step, unbroken[0].curve)
    assert files(tmp_path) == unbroken[1]


@pytest.mark.parametrize("name", ["optimizer.pt", "digests.json"])
def test_a_half_written_checkpoint_is_passed_over(base, unbroken, tmp_path, name):
    run(base, tmp_path, **RESUMABLE)
    assert {path.name for path in (tmp_path / "checkpoints").glob("step*")} == {"step-4", "step-6"}
    os.truncate(tmp_path / "checkpoints/step-6" / name, 20)
    assert run(base, tmp_path, **RESUMABLE).resumed_from == 4
    assert files(tmp_path) == unbroken[1]


@pytest.mark.parametrize(
    ("rate", "complaint"), [(1e30, "not finite"), (1e-30, "changes nothing")], ids=["huge", "tiny"]
)
def test_a_useless_adapter_is_refused_and_not_left_behind(base, tmp_path, rate, complaint):
    with pytest.raises(SoupError, match=complaint):
        run(base, tmp_path, learningRate=rate)
    assert not list(tmp_path.glob("adapter/*"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named(base, tmp_path):
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/adapter_model.safetensors").symlink_to("/dev/full")
    with pytest.raises(SoupError, match="the disk filled up while training"):
        run(base, tmp_path)


def test_a_failed_allocation_is_named():
    with pytest.raises(SoupError, match="out of memory"), within_resources("training", "use less"):
        torch.empty(2**60, dtype=torch.uint8)


def test_pickled_or_missing_weights_are_refused(base, tmp_path):
    folder = shutil.copytree(base.folder, tmp_path / "model")
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(SoupError, match="cannot load the model's weights"):
        run(Base(folder, "pickled"), tmp_path)

    del weights["lm_head.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(SoupError, match="no weights for lm_head"):
        run(Base(folder, "headless"), tmp_path)
