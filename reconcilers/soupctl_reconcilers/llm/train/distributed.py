"""The processes that train one adapter together. Most runs have only one.

Each process sees every batch whole, computes its own share of it, and divides by the whole batch's
denominator. So the sum of their gradients is the gradient of the batch.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from soupctl_crds.diagnostics import SoupError, count
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.boundary import first_line, is_out_of_memory

T = TypeVar("T")

_FIELD = ("spec", "execution", "processes")
_PATIENCE = timedelta(days=1)
"""A process may wait for the length of another's step. Deaths are noticed by their parent."""
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    devices: Any = None
    """The process group for tensors on GPUs. Everything else goes over gloo."""
    before_talking: Callable[[], None] = lambda: None

    @property
    def is_main(self) -> bool:
        """It alone writes checkpoints and the result."""
        return self.rank == 0

    def shard(self, items: Sequence[T], cost: Callable[[T], int]) -> list[T]:
        """This process's items, which may be none. The dearest go first, each to the idlest."""
        loads, mine = [0] * self.size, []
        for index in sorted(range(len(items)), key=lambda i: -cost(items[i])):
            idlest = loads.index(min(loads))
            loads[idlest] += cost(items[index])
            if idlest == self.rank:
                mine.append(index)
        return [items[index] for index in sorted(mine)]

    def sum(self, value: float) -> float:
        return float(self.all_reduce(torch.tensor([value], dtype=torch.float64)))

    def highest(self, value: int) -> int:
        return int(self.all_reduce(torch.tensor([value]), dist.ReduceOp.MAX))

    def broadcast(self, value: int | None) -> int | None:
        """The first process's positive number, or None."""
        return int(self.sum((value or 0) if self.is_main else 0)) or None

    def all_reduce_gradients(self, parameters: Sequence[torch.nn.Parameter]) -> None:
        """A weight that no process reached keeps having none, so that the optimizer skips it."""
        if self.size == 1:
            return
        self.before_talking()
        reached = self.all_reduce(torch.tensor([int(p.grad is not None) for p in parameters]))
        gradients = []
        for parameter, processes in zip(parameters, reached.tolist(), strict=True):
            if processes and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            if parameter.grad is not None:
                gradients.append(parameter.grad)
        flat = self.all_reduce(torch.cat([gradient.flatten() for gradient in gradients]))
        sums = flat.split([gradient.numel() for gradient in gradients])
        for gradient, summed in zip(gradients, sums, strict=True):
            gradient.copy_(summed.view(gradient.shape))

    def all_reduce(self, tensor: Tensor, how: Any = dist.ReduceOp.SUM) -> Tensor:
        """In place, and on the tensor's device."""
        if self.size == 1:
            return tensor
        self.before_talking()
        try:
            dist.all_reduce(tensor, how, group=self.devices if tensor.is_cuda else None)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            # Most likely another process has died, and that is the error to be heard first.
            time.sleep(_GRACE_SECONDS)
            raise SoupError(
                f"the training processes lost touch: {first_line(error)}", "apply again to resume"
            ) from error
        return tensor


SINGLE = ProcessGroup()
_joined = SINGLE


def current() -> ProcessGroup:
    return _joined


def join(rank: int, size: int, rendezvous: Path) -> None:
    """Waits for the others. This process's own GPU must be the first that it sees."""
    global _joined
    require_devices(size)
    store = dist.FileStore(str(rendezvous), size)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    devices = dist.new_group(backend="nccl", timeout=_PATIENCE) if _has_gpus() else None
    _joined = ProcessGroup(rank, size, devices)


def require_devices(processes: int) -> None:
    if processes == 1:
        return
    if sys.platform == "win32" or machine.device() == "mps":
        where = "Windows" if sys.platform == "win32" else "MPS"
        message = f"several processes cannot train together on {where}"
        raise SoupError(message, "remove `execution.processes`", field=_FIELD)
    if _has_gpus() and (gpus := torch.cuda.device_count()) < processes:
        raise SoupError(
            f"{processes:,} processes need a GPU each, and this machine has {count(gpus, 'GPU')}",
            "lower `execution.processes`, or list more in `CUDA_VISIBLE_DEVICES`",
            field=_FIELD,
        )


def _has_gpus() -> bool:
    return machine.device() == "cuda"
