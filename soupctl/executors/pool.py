"""This machine, shared out: a device to each job, and no more jobs than fit into memory."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

from soupctl.executors.executor import Executor, InProcess, Job
from soupctl.executors.local import LocalWorker
from soupctl.executors.torchrun import Torchrun
from soupctl_crds.commands import SIGNING_VARIABLES
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.hardware import capacity, host
from soupctl_reconcilers.releases.builders import KEY


@dataclass(frozen=True)
class Slots:
    """What there is to share out. A job takes one slot for each of its processes."""

    count: int
    gpus: Sequence[str] = ()
    """By slot. A lone slot names none, and sees them all."""
    memory: float = inf
    """Only where the slots share it, as those of a CPU do."""

    @classmethod
    def of_this_machine(cls, width: int) -> "Slots":
        accelerator = host.accelerator()
        if width == 1 or accelerator == "mps":
            return cls(1)
        if accelerator != "cpu" and (gpus := _gpus()):
            return cls(len(gpus), gpus)
        return cls(width, memory=capacity.free_memory() or inf)

    def environment(self, taken: Sequence[int], processes: int) -> Mapping[str, str]:
        threads = max(1, _cores() * len(taken) // self.count // processes)
        shared = {"OMP_NUM_THREADS": str(threads)} if self.count * processes > 1 else {}
        own = {k: v for k, v in os.environ.items() if not k.startswith((*SIGNING_VARIABLES, KEY))}
        visible = ",".join(self.gpus[slot] for slot in taken if self.gpus)
        return shared | own | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})


@dataclass(eq=False)
class _Worker:
    """It stays on between jobs, so that torch is imported once, and so does its memory."""

    executor: Executor
    slots: tuple[int, ...]
    ranks: int
    holds: float = 0
    is_busy: bool = False


class Pool(Executor):
    def __init__(self, width: int = 1) -> None:
        self._width = width
        self._workers: list[_Worker] = []
        self._changed = threading.Condition()
        self._is_closed = False

    def run(self, job: Job) -> Any:
        with self._leased(job) as executor:
            return executor.run(job)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._evict(self._workers)

    @cached_property
    def _slots(self) -> Slots:
        return Slots.of_this_machine(self._width)

    @contextmanager
    def _leased(self, job: Job) -> Iterator[Executor]:
        with self._changed:
            if (worker := self._admit(job)) is None:
                job.context.progress.note("waiting for a device, or for memory")
            while worker is None:
                self._changed.wait(0.2)
                worker = self._admit(job)
        try:
            yield worker.executor
        finally:
            with self._changed:
                worker.is_busy = False
                if worker.ranks > 1:
                    self._evict([worker])
                self._changed.notify_all()

    def _admit(self, job: Job) -> _Worker | None:
        """A job that needs more than there is gets the machine to itself."""
        if self._is_closed or job.context.progress.stop_requested():
            raise Cancelled
        machine, busy = self._slots, [worker for worker in self._workers if worker.is_busy]
        free = [slot for slot in range(machine.count) if not any(slot in t.slots for t in busy)]
        wanted, peak = min(job.processes, machine.count), self._peak(job)
        if len(free) < wanted or (busy and _held(busy) + peak > machine.memory):
            return None
        slots, ranks = tuple(free[:wanted]), job.processes if job.step == "build" else 1
        idle = [worker for worker in self._workers if not worker.is_busy]
        worker = next((t for t in idle if (t.slots, t.ranks) == (slots, ranks)), None)
        growth = max(0, peak - worker.holds) if worker else peak
        if _held(self._workers) + growth > machine.memory:
            self._evict(idle)
            worker = None
        if worker is None:
            self._evict([other for other in idle if set(other.slots) & set(slots)])
            worker = _Worker(self._executor(slots, ranks), slots, ranks)
            self._workers.append(worker)
        worker.holds, worker.is_busy = max(worker.holds, peak), True
        return worker

    def _peak(self, job: Job) -> float:
        """Without an estimate, an equal share."""
        if job.step == "preflight" or self._slots.memory == inf:
            return 0
        return job.peak_bytes or self._slots.memory / self._slots.count

    def _executor(self, slots: Sequence[int], ranks: int) -> Executor:
        environment = self._slots.environment(slots, ranks)
        if ranks > 1:
            return Torchrun(environment)
        if self._width == 1 and os.environ.get("SOUPCTL_IN_PROCESS") == "1":
            return InProcess()
        return LocalWorker(environment)

    def _evict(self, workers: Sequence[_Worker]) -> None:
        self._workers = [worker for worker in self._workers if worker not in workers]
        for worker in workers:
            worker.executor.close()


def _held(workers: Sequence[_Worker]) -> float:
    return sum(worker.holds for worker in workers)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _gpus() -> list[str]:
    """torch is asked in a process of its own, since this one never imports it."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")
    question = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    answer = subprocess.run(question, capture_output=True, text=True).stdout.strip()
    return [str(index) for index in range(int(answer))] if answer.isdecimal() else []
