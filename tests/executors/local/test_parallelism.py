"""Several adapters at once on one machine."""

import io
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from soupctl.executors import pool
from soupctl.executors.executor import Job
from soupctl.views import progress
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.events import Advanced, Noted, Progress

MEETING = """\
import os, pathlib, time

def score(output, expected, row):
    room = pathlib.Path({room!r})
    (room / str(os.getpid())).touch()
    for _ in range(2400):
        if len(list(room.iterdir())) == 2:
            return 1
        time.sleep(0.05)
    return 0
"""


def test_adapters_are_built_side_by_side_and_one_failure_stops_no_other(applied, tmp_path):
    """Each gate passes only if the other is running at the same moment."""
    (room := tmp_path / "room").mkdir()
    for name in ("left", "right"):
        applied.write(f"{name}.py", f"# {name}\n" + MEETING.format(room=str(room)))
        check = {"name": "met", "metric": "python", "scorer": f"{name}.py", "min": 1, "maxRows": 2}
        applied.declare(f"gate/{name}", {"checks": [check]})
    for name, changes in {
        "a-diverging": {"train.learningRate": 1e30, "gates": "left"},
        "left": {"train.seed": 1, "gates": "left"},
        "right": {"train.seed": 2, "gates": "right"},
        "twin": {"train.seed": 2, "gates": []},
    }.items():
        applied.duplicate("adapter/router", f"adapter/{name}", changes)
    planned = applied.plan().work

    result = applied.apply("--parallelism", "2", expect=1)

    assert [error["address"] for error in result.json["errors"]] == ["adapter/a-diverging"]
    assert list(result.work.items()) == [(a, w) for a, w in planned.items() if "diverging" not in a]
    assert result.work["adapter/twin"] == "reuse"
    assert [check["status"] for check in result.json["checks"]] == ["passed", "passed"]
    applied.remove("adapter/a-diverging")
    assert applied.is_settled()
    assert applied.ok("reproduce", "adapter/right", "-o", "json").json["identical"]


def test_ctrl_c_checkpoints_every_run_and_leaves_no_trainer(declared):
    declared.edit("adapter/router", {"train.maxSteps": 100_000, "execution.checkpointSteps": 10**6})
    declared.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    run, training = declared.spawn("apply", "--auto-approve", "--parallelism", "2"), set()
    for line in run.stderr:
        training |= {line.partition(":")[0]} if ": step " in line else set()
        if len(training) == 2:
            break
    trainers = psutil.Process(run.pid).children()

    run.send_signal(signal.SIGINT)

    assert "interrupted" in "".join(run.communicate())
    assert len(list((declared / ".soupctl/cache/checkpoints").glob("*/step-*/digests.json"))) == 2
    assert [trainer.is_running() for trainer in trainers] == [False, False]


def test_the_parallelism_is_at_least_one(declared):
    assert "give 1 or more" in declared.apply("--parallelism", "0", expect=1).text


class Sitting(Job):
    """Says where it sits, and stays there until that note is taken away."""

    def run(self):
        note = Path(self.facts)
        note.with_suffix(".new").write_text(json.dumps(dict(os.environ, pid=os.getpid())))
        note.with_suffix(".new").rename(note)
        while note.exists():
            time.sleep(0.01)


class Waiting(Progress):
    def __init__(self):
        self.noted = threading.Event()

    def note(self, message):
        self.noted.set()


@pytest.fixture
def sit(tmp_path):
    """Gives a pool of three a job. Returns the path of its note, and whether it had to wait."""
    context = Context(tmp_path, None, None, Purpose.APPLY, Progress())
    with ThreadPoolExecutor(4) as threads, closing(pool.Pool(3)) as shared:

        def start(name, **needs):
            note, waiting = tmp_path / name, Waiting()
            job = Sitting("build", None, str(note), replace(context, progress=waiting), **needs)
            running = threads.submit(shared.run, job)
            while not (note.exists() or waiting.noted.wait(0.01)):
                assert not running.done(), running.exception()
            return note, waiting.noted.is_set()

        yield start


def seat_of(note):
    while not note.exists():
        time.sleep(0.01)
    return json.loads(note.read_text())


def test_each_job_has_a_gpu_to_itself(sit, monkeypatch):
    monkeypatch.setattr(pool.host, "accelerator", lambda: "cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", "planted")
    (first, _), (second, _), (third, waited) = sit("first"), sit("second"), sit("third")
    seats = [seat_of(first), seat_of(second)]
    assert [seat["CUDA_VISIBLE_DEVICES"] for seat in seats] == ["4", "6"]
    assert "SOUPCTL_SIGNING_KEY" not in seats[0]
    assert waited

    second.unlink()
    assert seat_of(third) == seats[1]


def test_a_job_waits_for_memory_which_idle_trainers_give_back(sit, monkeypatch):
    monkeypatch.setattr(pool.capacity, "free_memory", lambda: 10)
    (first, _), (second, waited) = sit("first", peak_bytes=4), sit("second", peak_bytes=4)
    assert not waited
    large, waited = sit("large", peak_bytes=9)
    assert waited

    earlier = [seat_of(note)["pid"] for note in (first, second)]
    first.unlink()
    second.unlink()
    seat_of(large)
    assert not any(map(psutil.pid_exists, earlier))


def test_a_terminal_shows_a_bar_for_each_resource_at_work(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    with progress.listener() as listener:
        for address, step in (("adapter/a", 1), ("adapter/b", 2), ("adapter/c", 3)):
            listener(Advanced(address, "train", step, 9))
        listener(Noted("adapter/a", "done"))
    below = screen.getvalue().rpartition("adapter/a: done")[2]
    assert [f"step {step}/9" in below for step in (1, 2, 3)] == [False, True, True]
