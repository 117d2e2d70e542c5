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

from soupctl.executors.executor import SIGNING_VARIABLES, Executor, InProcess, Job
from soupctl.executors.local import LocalWorker
from soupctl.executors.torchrun import Torchrun
from soupctl_reconcilers import host
from soupctl_reconcilers.llm import capacity
from soupctl_reconcilers.progress import Stopped


@dataclass(frozen=True)
class Seats:
    """What there is to share out. A job takes one seat for each of its processes."""

    count: int
    gpus: Sequence[str] = ()
    """By seat. A lone seat names none, and sees them all."""
    memory: float = inf
    """Only where the seats share it, as those of a CPU do."""

    @classmethod
    def of_this_machine(cls, width: int) -> "Seats":
        accelerator = host.accelerator()
        if width == 1 or accelerator == "mps":
            return cls(1)
        if accelerator != "cpu" and (gpus := _gpus()):
            return cls(len(gpus), gpus)
        return cls(width, memory=capacity.free_memory() or inf)

    def environment(self, taken: Sequence[int], processes: int) -> Mapping[str, str]:
        threads = max(1, _cores() * len(taken) // self.count // processes)
        shared = {"OMP_NUM_THREADS": str(threads)} if self.count * processes > 1 else {}
        own = {k: v for k, v in os.environ.items() if not k.startswith(SIGNING_VARIABLES)}
        visible = ",".join(self.gpus[seat] for seat in taken if self.gpus)
        return shared | own | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})


@dataclass(eq=False)
class _Tenant:
    """It stays on between jobs, so that torch is imported once, and so does its memory."""

    executor: Executor
    seats: tuple[int, ...]
    ranks: int
    holds: float = 0
    is_busy: bool = False


class Pool(Executor):
    def __init__(self, width: int = 1) -> None:
        self._width = width
        self._tenants: list[_Tenant] = []
        self._changed = threading.Condition()
        self._is_closed = False

    def run(self, job: Job) -> Any:
        with self._seated(job) as executor:
            return executor.run(job)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._evict(self._tenants)

    @cached_property
    def _seats(self) -> Seats:
        return Seats.of_this_machine(self._width)

    @contextmanager
    def _seated(self, job: Job) -> Iterator[Executor]:
        with self._changed:
            if (tenant := self._admit(job)) is None:
                job.context.progress.note("waiting for a device, or for memory")
            while tenant is None:
                self._changed.wait(0.2)
                tenant = self._admit(job)
        try:
            yield tenant.executor
        finally:
            with self._changed:
                tenant.is_busy = False
                if tenant.ranks > 1:
                    self._evict([tenant])
                self._changed.notify_all()

    def _admit(self, job: Job) -> _Tenant | None:
        """A job that needs more than there is gets the machine to itself."""
        if self._is_closed or job.context.progress.stop_requested():
            raise Stopped
        room, busy = self._seats, [tenant for tenant in self._tenants if tenant.is_busy]
        free = [seat for seat in range(room.count) if not any(seat in t.seats for t in busy)]
        wanted, peak = min(job.processes, room.count), self._peak(job)
        if len(free) < wanted or (busy and _held(busy) + peak > room.memory):
            return None
        seats, ranks = tuple(free[:wanted]), job.processes if job.step == "build" else 1
        idle = [tenant for tenant in self._tenants if not tenant.is_busy]
        tenant = next((t for t in idle if (t.seats, t.ranks) == (seats, ranks)), None)
        growth = max(0, peak - tenant.holds) if tenant else peak
        if _held(self._tenants) + growth > room.memory:
            self._evict(idle)
            tenant = None
        if tenant is None:
            self._evict([other for other in idle if set(other.seats) & set(seats)])
            tenant = _Tenant(self._executor(seats, ranks), seats, ranks)
            self._tenants.append(tenant)
        tenant.holds, tenant.is_busy = max(tenant.holds, peak), True
        return tenant

    def _peak(self, job: Job) -> float:
        """Without an estimate, an equal share."""
        if job.step == "preflight" or self._seats.memory == inf:
            return 0
        return job.peak_bytes or self._seats.memory / self._seats.count

    def _executor(self, seats: Sequence[int], ranks: int) -> Executor:
        environment = self._seats.environment(seats, ranks)
        if ranks > 1:
            return Torchrun(environment)
        if self._width == 1 and os.environ.get("SOUPCTL_IN_PROCESS") == "1":
            return InProcess()
        return LocalWorker(environment)

    def _evict(self, tenants: Sequence[_Tenant]) -> None:
        self._tenants = [tenant for tenant in self._tenants if tenant not in tenants]
        for tenant in tenants:
            tenant.executor.close()


def _held(tenants: Sequence[_Tenant]) -> float:
    return sum(tenant.holds for tenant in tenants)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _gpus() -> list[str]:
    """torch is asked in a process of its own, since this one never imports it."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")
    question = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    answer = subprocess.run(question, capture_output=True, text=True).stdout.strip()
    return [str(index) for index in range(int(answer))] if answer.isdecimal() else []
