"""Page-locked memory for an offloaded base, from which a GPU copies without waiting."""

from collections.abc import Callable

import torch
from torch import Tensor

_ALIGNMENT = 256


def _pinned(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


class Slabs:
    """torch rounds each pinned allocation up to a power of two, so matrices share such slabs."""

    def __init__(self, total: int, allocate: Callable[[int], Tensor] = _pinned) -> None:
        self._to_come, self._allocate, self._free = total, allocate, list[Tensor]()

    def keep(self, weight: Tensor) -> Tensor:
        size = weight.nbytes + -weight.nbytes % _ALIGNMENT
        index = next((i for i, free in enumerate(self._free) if len(free) >= size), -1)
        if index < 0:
            most, least = max(self._to_come, 1).bit_length() - 1, (size - 1).bit_length()
            self._free.append(self._allocate(1 << max(most, least)))
        place, self._free[index] = self._free[index][: weight.nbytes], self._free[index][size:]
        self._to_come -= size
        return place.view(weight.dtype).view(weight.shape).copy_(weight)
