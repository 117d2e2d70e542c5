"""The keys and values of a batch whose rows come and go."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, DynamicLayer, PreTrainedModel

from soupctl_reconcilers.llm.data.prefix_tree import Nodes
from soupctl_reconcilers.llm.kernels import graphs, in_use, withdraw
from soupctl_reconcilers.llm.kernels.attention import additive
from soupctl_reconcilers.llm.machine import upload


def cache_argument(model: PreTrainedModel) -> str | None:
    """Return the name under which it takes a cache. A model's own code may expect an older kind."""
    own = model.get_base_model() if hasattr(model, "get_base_model") else model
    if "cache" in _arguments(own.__class__.forward):
        return "cache"
    return "past_key_values" if type(own).__module__.startswith("transformers.") else None


def with_cache(model: PreTrainedModel, cache: Cache) -> dict[str, Any]:
    return {str(cache_argument(model)): cache, "use_cache": True}


@lru_cache
def _arguments(forward: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(forward).parameters)


class Slots:
    """Room for `count` rows of `width` tokens. The stock cache copies itself for every token.

    A token's place is its position, so what all rows share is written once, for every row to come.
    """

    def __init__(
        self, model: PreTrainedModel, read: Cache, trunk: int, count: int, width: int
    ) -> None:
        """`read` is the cache of a tree, whose first `trunk` nodes every row begins with."""
        self._model, self._trunk, self._count, self._width = model, trunk, count, width
        self._buffers: list[Tensor] = []
        for states in _states(read):
            buffer = states.new_zeros(count, len(states), width, states.shape[-1])
            buffer[:, :, :trunk] = states[:, :trunk]
            self._buffers.append(buffer)
        self._device = self._buffers[0].device
        self._latest = upload([[0] * count, [width - 1] * count], self._device)
        """The tokens and positions that a recorded step reads. No row reaches the last position."""

    def fill(self, slots: Sequence[int], read: Cache, paths: Sequence[Nodes]) -> None:
        """Copies a path through a tree into each of the slots."""
        own = [path[self._trunk :] for path in paths]
        rows = upload(np.repeat(slots, list(map(len, own))), self._device)
        nodes = upload(np.concatenate(own), self._device)
        places = np.concatenate([np.arange(self._trunk, len(path)) for path in paths])
        positions = upload(places, self._device)
        for buffer, states in zip(self._buffers, _states(read), strict=True):
            buffer[rows, :, positions] = states[:, nodes].transpose(0, 1)

    def move(self, source: int, target: int, length: int) -> None:
        for buffer in self._buffers:
            buffer[target, :, self._trunk : length] = buffer[source, :, self._trunk : length]

    def step(self, tokens: list[int], lengths: list[int]) -> Tensor:
        """Adds a token to each of the first slots, which hold `lengths`. Returns their logits."""
        if "graphed-decoding" in in_use(self._model) and (recording := self._recording):
            idle = self._count - len(tokens)  # They write where the next row to come will.
            padded = [tokens + [0] * idle, lengths + [self._trunk] * idle]
            self._latest.copy_(upload(padded, self._device))
            return recording.replay()[: len(tokens)].clone()
        return self._logits(upload([tokens, lengths], self._device), max(lengths) + 1)

    @cached_property
    def _recording(self) -> graphs.Recording | None:
        """Of a step in all the slots, over their whole width."""
        work = partial(self._logits, self._latest, self._width)
        if graphs.rehearse(work):
            return graphs.Recording(work)
        withdraw(self._model, "graphed-decoding")
        return None

    def _logits(self, latest: Tensor, width: int) -> Tensor:
        tokens, positions = latest
        rows = torch.arange(len(tokens), device=self._device)
        views = [buffer[: len(tokens), :, :width] for buffer in self._buffers]
        layers = [_Step(views[at : at + 2], rows, positions) for at in range(0, len(views), 2)]
        visible = torch.arange(width, device=self._device) <= positions[:, None, None, None]
        logits: Tensor = self._model(
            input_ids=tokens[:, None],
            position_ids=positions[:, None],
            attention_mask=additive(visible, self._model.dtype),
            **with_cache(self._model, Cache(layers=layers)),
        ).logits
        return logits[:, -1]


class _Step(DynamicLayer):  # type: ignore[misc]
    """A layer's cache for one pass, which writes each row's token at that row's position."""

    def __init__(self, buffers: list[Tensor], rows: Tensor, positions: Tensor) -> None:
        super().__init__()
        self._buffers, self._places = buffers, (rows, slice(None), positions)
        self.is_initialized = True

    def update(self, keys: Tensor, values: Tensor, *_: object, **__: object) -> list[Tensor]:
        for buffer, states in zip(self._buffers, (keys, values), strict=True):
            buffer[self._places] = states.squeeze(2)
        return self._buffers

    def get_seq_length(self) -> int:
        return self._buffers[0].shape[2] - 1


def _states(cache: Cache) -> list[Tensor]:
    """Each layer's keys and values, as (heads, nodes, width)."""
    return [states[0] for layer in cache.layers for states in (layer.keys, layer.values)]
