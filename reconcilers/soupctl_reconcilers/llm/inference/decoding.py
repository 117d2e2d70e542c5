"""Decoding of batches of prompts: greedy for gates, sampled for GRPO."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer, GenerationConfig, PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.data.collator import Layout, forward
from soupctl_reconcilers.llm.data.prefix_tree import forest
from soupctl_reconcilers.llm.data.sequence import Ids
from soupctl_reconcilers.llm.kernels import in_use
from soupctl_reconcilers.llm.memory.footprint import DECODED_TOKENS

_DECODED_ROWS = 128


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def sampler(temperature: float) -> Callable[[Tensor], Tensor]:
    def sample(logits: Tensor) -> Tensor:
        # Unlike `multinomial` this takes NaN, which leaves it to the loss to report divergence.
        chances = (logits.float() / temperature).softmax(-1)
        return (chances / torch.empty_like(chances).exponential_()).argmax(-1)

    return sample


def batches(lengths: list[int]) -> Iterator[list[int]]:
    """Rows of like length, longest first so that a lack of memory shows at once."""
    waiting = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    while waiting:
        size = max(1, min(_DECODED_ROWS, DECODED_TOKENS // lengths[waiting[0]]))
        yield waiting[:size]
        del waiting[:size]


@dataclass(frozen=True)
class Decoder:
    model: PreTrainedModel
    layout: Layout
    max_new_tokens: int
    stops: list[int]
    between_passes: Callable[[], None]
    choose: Callable[[Tensor], Tensor] = greedy
    """From each row's logits to its next token."""

    def decode(self, prompts: Sequence[Ids]) -> list[list[int]]:
        """The new tokens of each prompt, with the stop token if one came."""
        # Remote code written for an older transformers would swallow `cache` unread.
        takes_cache = "cache" in inspect.signature(self.model.forward).parameters
        if self.layout == "prefix-tree" and takes_cache and "tree-decoding" in in_use(self.model):
            return self._from_trees(prompts)
        return self._padded(prompts)

    def _from_trees(self, prompts: Sequence[Ids]) -> list[list[int]]:
        """Reads the prompts as prefix trees, then decodes the rows that have not yet stopped."""
        device = self.model.device
        cache, latest = self._read(prompts)
        positions = torch.tensor([len(prompt) for prompt in prompts], device=device)
        outputs: list[list[int]] = [[] for _ in prompts]
        rows = list(range(len(prompts)))
        while True:
            for row, token in zip(rows, latest.tolist(), strict=True):
                outputs[row].append(token)
            kept = _fill_gaps([outputs[row][-1] not in self.stops for row in rows])
            if not kept or len(outputs[rows[0]]) == self.max_new_tokens:
                return outputs
            if len(kept) < len(rows):
                cache.batch_select_indices(kept)
                rows, latest, positions = [rows[i] for i in kept], latest[kept], positions[kept]
            self.between_passes()
            distances = torch.arange(cache.get_seq_length(), -1, -1, device=device)
            logits = self.model(
                input_ids=latest[:, None],
                position_ids=positions[:, None],
                attention_mask=distances <= positions[:, None],
                cache=cache,
                use_cache=True,
            ).logits
            latest, positions = self.choose(logits[:, -1]), positions + 1

    def _read(self, prompts: Sequence[Ids]) -> tuple[Cache, Tensor]:
        """The prompts' keys and values as a left-padded batch, and each answer's first token."""
        device, width = self.model.device, max(map(len, prompts))
        nodes = np.zeros((len(prompts), width + self.max_new_tokens), np.int64)
        first = torch.empty(len(prompts), dtype=torch.long, device=device)
        caches, offset = [], 0
        for tree in forest(prompts, machine.pack_tokens()):
            self.between_passes()
            caches.append(DynamicCache())
            inputs = tree.inputs(self.model) | {"cache": caches[-1], "use_cache": True}
            ends = torch.tensor([path[-1] for path in tree.paths], device=device)
            first[tree.members] = self.choose(forward(self.model, inputs, ends).logits[0])
            for member, path in zip(tree.members, tree.paths, strict=True):
                nodes[member, width - len(path) : width] = path + offset
            offset += len(tree.ids)

        def by_row(states: list[Tensor]) -> Tensor:
            index = torch.as_tensor(nodes.ravel(), device=device)
            chosen = torch.cat(states, dim=2)[0].index_select(1, index)
            return torch.unflatten(chosen, 1, nodes.shape).transpose(0, 1)

        layers = [
            _Preallocated(by_row([p.keys for p in parts]), by_row([p.values for p in parts]), width)
            for parts in zip(*(cache.layers for cache in caches), strict=True)
        ]
        return Cache(layers=layers), first

    def _padded(self, prompts: Sequence[Ids]) -> list[list[int]]:
        """transformers' own loop, for the models that cannot take a tree."""

        def only_the_chosen(_: Tensor, scores: Tensor) -> Tensor:
            self.between_passes()
            return torch.full_like(scores, -torch.inf).scatter(1, self.choose(scores)[:, None], 0)

        width = max(map(len, prompts))
        ids = np.stack([np.pad(prompt, (width - len(prompt), 0)) for prompt in prompts])
        real = np.arange(width, 0, -1) <= np.array([len(prompt) for prompt in prompts])[:, None]
        # Replaced, not overridden: the model's own may ask for sampling or penalties.
        self.model.generation_config = GenerationConfig(
            max_new_tokens=self.max_new_tokens, eos_token_id=self.stops, pad_token_id=self.stops[0]
        )
        generated = self.model.generate(
            input_ids=torch.as_tensor(ids, dtype=torch.long, device=self.model.device),
            attention_mask=torch.as_tensor(real, dtype=torch.long, device=self.model.device),
            logits_processor=[only_the_chosen],
        )
        return [
            row[: next((i + 1 for i, token in enumerate(row) if token in self.stops), None)]
            for row in generated[:, width:].tolist()
        ]


class _Preallocated(DynamicLayer):  # type: ignore[misc]
    """A layer's cache with room for the answers. The stock one copies itself for every token."""

    def __init__(self, keys: Tensor, values: Tensor, filled: int) -> None:
        super().__init__()
        self._buffers, self._filled = [keys, values], filled
        self.is_initialized = True

    def update(self, keys: Tensor, values: Tensor, *_: object, **__: object) -> list[Tensor]:
        for buffer, states in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, self._filled] = states.squeeze(2)
        self._filled += 1
        return [buffer[:, :, : self._filled] for buffer in self._buffers]

    def get_seq_length(self) -> int:
        return self._filled

    def batch_select_indices(self, kept: list[int]) -> None:
        gaps = [place for place, row in enumerate(kept) if place != row]
        for buffer in self._buffers:
            buffer[gaps] = buffer[[kept[gap] for gap in gaps]]
        self._buffers = [buffer[: len(kept)] for buffer in self._buffers]


def _fill_gaps(going: list[bool]) -> list[int]:
    """The rows that go on, in the order that moves the fewest: the last fill the gaps."""
    count = sum(going)
    last = (row for row in range(count, len(going)) if going[row])
    return [row if going[row] else next(last) for row in range(count)]
