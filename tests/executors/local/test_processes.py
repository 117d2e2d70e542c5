"""One adapter in two processes, on the CPU over gloo."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import psutil
import pytest
import safetensors.torch
import torch

from soupctl.executors.rank import own_gpu_first
from soupctl.executors.torchrun import Torchrun
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Advanced, Cancelled, CancelToken, Progress
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.train.distributed import ProcessGroup
from tests.e2e.test_crashes import checkpoints, is_gone, wait_for
from tests.executors.local import ranks
from tests.llm.runs import files
from tests.support.harness import REPOSITORY, WEIGHTS, Workspace
from tests.support.tasks import ROUTER, details, planned

pytestmark = pytest.mark.skipif(machine.device() != "cpu", reason="these ranks share a CPU")

TOLERANCE = 1e-5


def environment():
    path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path}


def distance(first, second):
    """Relative, between the `B` matrices, which start at zero and so hold only what was learnt."""
    ours, theirs = (
        torch.cat([w.flatten() for name, w in sorted(weights.items()) if "lora_B" in name])
        for weights in map(safetensors.torch.load_file, (first, second))
    )
    return float((ours - theirs).norm() / theirs.norm())


def launched(parent=None):
    """The launcher, and then its ranks."""
    family = psutil.Process(parent).children(recursive=True)
    return [p for p in family if not is_gone(p) and "soupctl.executors.rank" in p.cmdline()]


@pytest.fixture(scope="module")
def together(tmp_path_factory, tiny_model):
    def cancel_at_once(event):
        if isinstance(event, Advanced):
            heard.append(event.done)
            watcher.token.cancel()

    folder, base, heard = tmp_path_factory.mktemp("ranks"), Base(tiny_model, "tiny"), []
    watcher = Progress(listener=cancel_at_once, token=CancelToken())
    with closing(Torchrun(environment())) as executor, pytest.raises(SoupError) as failure:
        executor.run(ranks.job(ranks.EveryMethod, folder, base, watcher))
    assert (folder / "addresses.json").exists(), failure.value
    return SimpleNamespace(folder=folder, base=base, heard=heard, error=failure.value)


def outcome(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.mark.parametrize("method", ranks.METHODS)
def test_two_processes_learn_what_one_does(together, tmp_path, method):
    with ranks.scripted_answers():
        ranks.train(together.base, tmp_path, ranks.METHODS[method])
    shared = together.folder / method
    assert outcome(shared)[0] == pytest.approx(outcome(tmp_path)[0], rel=1e-4)
    assert distance(shared / "adapter" / WEIGHTS, tmp_path / "adapter" / WEIGHTS) < TOLERANCE


@pytest.mark.parametrize("method", [*ranks.SHARDED, "random"])
def test_sharding_the_base_changes_nothing_that_is_learnt(together, method):
    whole = together.folder / ("unbroken" if method == "random" else method)
    assert files(together.folder / f"sharded-{method}") == files(whole)


def test_each_process_holds_half_of_a_sharded_base(together):
    assert [path.read_text() for path in together.folder.glob("held-*")] == ["0.5", "0.5"]


def test_when_one_process_is_stopped_all_are_and_they_resume_to_the_same_bytes(together):
    resumed, unbroken = together.folder / "resumed", together.folder / "unbroken"
    assert outcome(resumed) == [outcome(unbroken)[0], 2]
    assert files(resumed) == files(unbroken)


def test_progress_is_heard_once_and_an_interrupt_saves_a_checkpoint(together):
    steps = together.heard
    assert steps == list(range(len(steps)))
    saved = [path.name for path in (together.folder / "told").glob("*/*")]
    assert saved == [f"step-{steps[-1]}"]


def test_the_error_of_any_process_is_the_error_of_the_run(together):
    (problem,) = together.error.diagnostics
    assert (problem.message, problem.remedy) == ("the second process objects", "heed it")
    assert launched() == []


def test_nothing_listens_beyond_loopback(together):
    addresses = json.loads((together.folder / "addresses.json").read_text())
    assert {ipaddress.ip_address(address).is_loopback for address in addresses} == {True}


def test_after_a_rank_is_killed_the_next_apply_resumes_in_any_number_of_processes(
    declared, tmp_path, capfd
):
    def kill_the_second_rank():
        wait_for(lambda: len(checkpoints(declared)) > 1)
        everyone = launched()
        next(p for p in everyone if p.environ().get("RANK") == "1").kill()
        return everyone

    declared.write_tickets(ranks.uneven_rows(76))
    declared.edit(ROUTER, {"train.maxSteps": 40, "execution.checkpointSteps": 4})
    alone = Workspace(shutil.copytree(declared.root, tmp_path / "alone"))
    alone.apply()

    declared.edit(ROUTER, {"execution.processes": 2, "execution.shard": True})
    with ThreadPoolExecutor() as pool:
        victims = pool.submit(kill_the_second_rank)
        failed = declared.apply(expect=1)
    assert "rank 1 of 2 training processes was killed" in failed.err
    assert (ROUTER in declared.entries, capfd.readouterr().err) == (False, "")
    assert len(victims.result()) == 3
    wait_for(lambda: all(map(is_gone, victims.result())))

    narrowed = Workspace(shutil.copytree(declared.root, tmp_path / "narrowed"))
    narrowed.edit(ROUTER, {"execution.processes": 1, "execution.shard": False})
    for workspace, processes in ((declared, 2), (narrowed, 1)):
        said = workspace.apply().err
        assert said.count("resuming from step") == said.count("gate/quality/router: done") == 1
        assert details(workspace)["execution"]["processes"] == processes
        assert workspace.entries[ROUTER]["identity"] == alone.entries[ROUTER]["identity"]
        assert distance(workspace.stored_weights(), alone.stored_weights()) < TOLERANCE
        assert len(list(workspace.root.glob(".soupctl/store/lists/builds/*/*"))) == 1
        assert (checkpoints(workspace), workspace.is_settled()) == ([], True)

    declared.remove("release/router")
    assert "seconds" in planned(declared, "--replace", ROUTER)["estimate"]


def test_no_launcher_or_rank_outlives_soupctl(tmp_path):
    script = f"""
import os, pathlib
from soupctl.executors.torchrun import Torchrun
from tests.executors.local import ranks
Torchrun(os.environ).run(ranks.job(ranks.Idle, pathlib.Path({str(tmp_path)!r})))
"""
    with TemporaryDirectory() as short:  # A socket's path may not be as long as `tmp_path`.
        settings = environment() | {"TMPDIR": short}
        soupctl = subprocess.Popen([sys.executable, "-c", script], env=settings)
        wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2 or soupctl.poll() is not None)
        everyone = launched(soupctl.pid)
        soupctl.kill()
        soupctl.wait()
        assert len(everyone) == 3
        wait_for(lambda: all(map(is_gone, everyone)))


def test_closing_from_another_thread_ends_the_launch(tmp_path):
    executor = Torchrun(environment())
    with ThreadPoolExecutor() as pool:
        running = pool.submit(executor.run, ranks.job(ranks.Idle, tmp_path))
        wait_for(launched)
        executor.close()
        assert isinstance(running.exception(), Cancelled)
    assert launched() == []


def test_a_launcher_that_cannot_start_is_quoted(tmp_path, capsys):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken install')")
    with pytest.raises(SoupError, match="ended with status 1 before training"):
        Torchrun(os.environ | {"PYTHONPATH": str(tmp_path)}).run(ranks.job(ranks.Idle, tmp_path))
    assert "a broken install" in capsys.readouterr().err


def test_shares_are_even_in_tokens_and_leave_out_no_row():
    rows = [90, 10, 20, 50, 30, 40, 60]
    assert [ProcessGroup(rank, 3).shard(rows, int) for rank in range(3)] == (
        [[90, 20], [10, 30, 60], [50, 40]]
    )


def test_each_rank_sees_its_own_gpu_first():
    assert [own_gpu_first(None, rank, 3) for rank in range(3)] == ["0,1,2", "1,2,0", "2,0,1"]
    assert own_gpu_first("4,GPU-ab,7", 1, 2) == "GPU-ab,4"
    assert own_gpu_first("", 1, 2) == ""


def test_more_processes_than_rows_in_a_batch_are_refused(declared):
    declared.edit(ROUTER, {"execution.processes": 17})
    result = declared.run("validate")
    assert (result.code, "cannot share a batch of 16 rows" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("device", "complaint"), [("cuda", "this machine has 1 GPU"), ("mps", "together on MPS")]
)
def test_too_few_devices_are_refused_before_a_launch(declared, monkeypatch, device, complaint):
    monkeypatch.setattr(machine, "device", lambda: device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    declared.edit(ROUTER, {"execution.processes": 2})
    assert complaint in declared.apply(expect=1).err


def test_on_a_cpu_memory_must_hold_a_copy_for_each_process(declared):
    one = planned(declared)["estimate"]["peak_bytes"]
    declared.edit(ROUTER, {"execution.processes": 3, "execution.memoryGb": 2 * one / 1e9})
    assert 3 * one < planned(declared)["estimate"]["peak_bytes"] < 4 * one
    assert "lower `execution.processes`" in declared.apply(expect=1).err
