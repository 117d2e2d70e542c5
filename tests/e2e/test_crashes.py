"""Kill it at any moment; the next run carries on."""

import errno
import io
import os
import shutil
import signal
import time
from contextlib import redirect_stderr
from pathlib import Path

import psutil
import pytest

from soupctl.cli import main
from tests.support.harness import Workspace
from tests.support.tiny import routing_rows

LONG = {"train.maxSteps": 60, "train.lora.dropout": 0.1, "execution.checkpointSteps": 5}


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def checkpoints(workspace):
    return list(workspace.root.glob(".soupctl/cache/checkpoints/*/step-*"))


def start_training(workspace):
    """Returns once the worker has a whole checkpoint, with that worker paused."""
    process = workspace.spawn("apply", "--auto-approve")
    wait_for(lambda: len(checkpoints(workspace)) > 1 or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    [worker] = psutil.Process(process.pid).children()
    worker.suspend()
    return process, worker


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, tiny_model):
    workspace = Workspace(tmp_path_factory.mktemp("unbroken"))
    workspace.declare_router(tiny_model)
    workspace.edit("adapter/router", LONG)
    workspace.apply("--target", "adapter/router")
    return workspace.show("adapter/router")["digest"]


def test_after_sigkill_no_trainer_or_hold_is_left_and_the_bytes_are_the_same(declared, unbroken):
    declared.edit("adapter/router", LONG)
    process, worker = start_training(declared)
    assert f"pid {process.pid}" in declared.apply(expect=1).err

    process.kill()
    worker.resume()
    process.communicate()
    wait_for(lambda: is_gone(worker))

    assert "dataset/tickets" in declared.entries
    assert "resuming from step" in declared.apply().err
    assert declared.show("adapter/router")["digest"] == unbroken
    assert checkpoints(declared) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_a_checkpoint_first(declared, unbroken, number):
    declared.edit("adapter/router", LONG | {"execution.checkpointSteps": 1000})

    class Impatient(io.StringIO):
        def write(self, text):
            if "step 1/60" in text:
                signal.raise_signal(number)

    with redirect_stderr(Impatient()):
        assert main(["-C", str(declared.root), "apply", "--auto-approve"]) == 1
    assert "resuming from step" in declared.apply().err
    assert declared.show("adapter/router")["digest"] == unbroken


def test_sigterm_reaches_the_worker_and_a_waiting_apply_then_takes_over(declared, unbroken):
    declared.edit("adapter/router", LONG)
    process, worker = start_training(declared)
    process.terminate()
    time.sleep(0.3)
    worker.resume()

    result = declared.apply("--lock-timeout", "120")

    assert "interrupted" in process.communicate()[1]
    assert is_gone(worker)
    assert result.work["adapter/router"] == "train"
    assert declared.show("adapter/router")["digest"] == unbroken


def test_a_trainer_killed_for_memory_is_reported_and_others_go_on(declared):
    declared.duplicate("adapter/router", "adapter/hungry", LONG)
    process, worker = start_training(declared)
    declared.write_tickets(routing_rows(10))
    worker.kill()
    _, err = process.communicate()

    assert process.returncode == 1
    assert "running out of memory" in err
    assert (declared / "dist/router/1.0.0").exists()
    assert declared.entries["adapter/router"]["outputs"]["rows"] > 100  # From the hashed snapshot.
    assert declared.plan("--target", "dataset/tickets").work == {"dataset/tickets": "record"}


def test_a_full_disk_is_reported_and_loses_nothing(applied, monkeypatch):
    applied.duplicate("adapter/router", "adapter/big", {"train.lora.rank": 64})
    applied.duplicate("adapter/router", "adapter/small", {"train.lora.rank": 1})
    limit, copy = applied.stored_weights().stat().st_size, shutil.copyfile

    def copy_unless_large(source, target):
        if "store" in Path(target).parts and Path(source).stat().st_size > limit:
            Path(target).write_bytes(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))
        return copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_unless_large)
        result = applied.apply(expect=1)
    assert "the disk is full" in result.err
    assert result.work["adapter/small"] == "train"
    assert applied.drift().code == 0
    assert applied.apply().work["adapter/big"] == "train"
