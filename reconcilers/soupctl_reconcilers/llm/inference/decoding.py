"""Decoding of batches of prompts: greedy for gates, sampled for GRPO."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, DynamicCache, GenerationConfig, PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.data.collator import Layout, forward
from soupctl_reconcilers.llm.data.prefix_tree import Nodes, Tree, forest
from soupctl_reconcilers.llm.data.sequence import Ids, shared_length
from soupctl_reconcilers.llm.inference.slots import Slots, cache_argument, with_cache
from soupctl_reconcilers.llm.kernels import in_use
from soupctl_reconcilers.llm.media.embedding import as_stock
from soupctl_reconcilers.llm.memory.footprint import DECODED_TOKENS

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.inference.guide import Guide

_MOST_ROWS, _MOST_ROWS_WITH_PIXELS = 128, 8
_MOST_BATCHES = 8


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def sampler(temperature: float) -> Callable[[Tensor], Tensor]:
    def sample(logits: Tensor) -> Tensor:
        # Unlike `multinomial` this takes NaN, which leaves it to the loss to report divergence.
        chances = (logits.float() / temperature).softmax(-1)
        return (chances / torch.empty_like(chances).exponential_()).argmax(-1)

    return sample


@dataclass(frozen=True)
class Decoder:
    model: PreTrainedModel
    layout: Layout
    max_new_tokens: int
    stops: list[int]
    between_passes: Callable[[int], None] = lambda _: None
    """It is told how many answers are finished."""
    choose: Callable[[Tensor], Tensor] = greedy
    """From each row's logits to its next token."""
    guide: "Guide | None" = None

    def next_tokens(self, logits: Tensor, answers: Callable[[], Sequence[Sequence[int]]]) -> Tensor:
        return self.choose(self.guide.narrow(logits, answers()) if self.guide else logits)

    def decode(self, prompts: Sequence[Ids]) -> list[list[int]]:
        """The new tokens of each prompt, with the stop token if one came."""
        refills = self.layout == "prefix-tree" and bool(cache_argument(self.model))
        refills &= "tree-decoding" in in_use(self.model)
        lengths = [len(prompt) + self.max_new_tokens for prompt in prompts]
        answers: dict[int, list[int]] = {}

        def pause(finished: int) -> None:
            self.between_passes(len(answers) + finished)

        has_pixels = not refills and any(prompt.min() < 0 for prompt in prompts)
        most_rows = _MOST_ROWS_WITH_PIXELS if has_pixels else _MOST_ROWS
        for members, rows in _of_like_length(lengths, _MOST_BATCHES if refills else 1, most_rows):
            group = [prompts[member] for member in members]
            if refills:
                decoded = _Batch(self, group, rows, pause).run()
            else:
                decoded = self._padded(group, pause)
            answers.update(zip(members, decoded, strict=True))
        return [answers[index] for index in range(len(prompts))]

    def _padded(self, prompts: Sequence[Ids], pause: Callable[[int], None]) -> list[list[int]]:
        """transformers' own loop, for the models that cannot take a tree."""

        def only_the_chosen(so_far: Tensor, scores: Tensor) -> Tensor:
            pause(0)
            chosen = self.next_tokens(scores, so_far[:, width:].tolist)
            return torch.full_like(scores, -torch.inf).scatter(1, chosen[:, None], 0)

        width = max(map(len, prompts))
        ids = np.stack([np.pad(prompt, (width - len(prompt), 0)) for prompt in prompts])
        real = np.arange(width, 0, -1) <= np.array([len(prompt) for prompt in prompts])[:, None]
        # Replaced, not overridden: the model's own may ask for sampling or penalties.
        self.model.generation_config = GenerationConfig(
            max_new_tokens=self.max_new_tokens, eos_token_id=self.stops, pad_token_id=self.stops[0]
        )
        inputs = {
            name: torch.as_tensor(value, dtype=torch.long, device=self.model.device)
            for name, value in (("input_ids", ids), ("attention_mask", real))
        }
        given = as_stock(self.model, inputs)
        generated = self.model.generate(**given, logits_processor=[only_the_chosen])
        return [
            row[: next((i + 1 for i, token in enumerate(row) if token in self.stops), None)]
            for row in generated[:, width:].tolist()
        ]


class _Batch:
    """Reads prompts as prefix trees, and gives the slot of a row that stops to the next prompt."""

    def __init__(
        self, decoder: Decoder, prompts: Sequence[Ids], rows: int, pause: Callable[[int], None]
    ) -> None:
        self._decoder, self._model, self._prompts = decoder, decoder.model, prompts
        self._pause, self._finished = pause, 0
        self._answers: list[list[int]] = [[] for _ in prompts]
        self._rows: list[int | None] = [None] * min(rows, len(prompts))
        """The row in each slot."""

    def run(self) -> list[list[int]]:
        first, slots = self._prompts[0], None
        # The last token of a prompt stays out of the trunk, for a tree to give its logits.
        trunk = min(shared_length(first, prompt[:-1]) for prompt in self._prompts)
        width = max(map(len, self._prompts)) + self._decoder.max_new_tokens
        shared = DynamicCache()
        if trunk:
            self._read(Tree.of([first[:trunk]], [0]), shared)
        for tree in forest(self._prompts, machine.pack_tokens()):
            read = DynamicCache((layer.keys, layer.values) for layer in shared.layers)
            tokens = self._next(self._read(tree, read), tree.members)
            slots = slots or Slots(self._model, read, trunk, len(self._rows), width)
            members = zip(tree.members, tree.paths, tokens, strict=True)
            self._seat(
                {row: path for row, path, token in members if self._goes_on(row, token)},
                read,
                slots,
            )
        while slots and self._finished < len(self._prompts):
            self._close_gaps(slots)
            self._step(slots)
        return self._answers

    def _next(self, logits: Tensor, rows: Sequence[int]) -> list[int]:
        chosen = self._decoder.next_tokens(logits, lambda: [self._answers[row] for row in rows])
        return list(chosen.tolist())

    def _read(self, tree: Tree, cache: Cache) -> Tensor:
        """The logits after each of its prompts. The nodes that `cache` holds are not read again."""
        self._pause(self._finished)
        known = cache.get_seq_length()
        inputs = tree.inputs(self._model, known) | with_cache(self._model, cache)
        ends = machine.upload([path[-1] - known for path in tree.paths], self._model.device)
        logits: Tensor = forward(self._model, inputs, ends).logits[0]
        return logits

    def _seat(self, waiting: dict[int, Nodes], read: Cache, slots: Slots) -> None:
        """Gives each row a slot, and decodes for as long as there is none free."""
        while waiting:
            while None not in self._rows:
                self._step(slots)
            free = [slot for slot, row in enumerate(self._rows) if row is None]
            # Where all fit they keep their order, in which a sampler draws for them.
            all_fit = len(self._rows) == len(self._prompts)
            seated = dict(zip(waiting if all_fit else free, waiting, strict=False))
            slots.fill(list(seated), read, [waiting.pop(row) for row in seated.values()])
            self._rows = [seated.get(slot, row) for slot, row in enumerate(self._rows)]

    def _close_gaps(self, slots: Slots) -> None:
        """Moves the last rows into the free slots before them."""
        taken = {slot: row for slot, row in enumerate(self._rows) if row is not None}
        gaps = (slot for slot in range(len(taken)) if slot not in taken)
        for gap, (slot, row) in zip(gaps, reversed(taken.items()), strict=False):
            slots.move(slot, gap, self._cached(row))
            self._rows[gap], self._rows[slot] = row, None

    def _step(self, slots: Slots) -> None:
        """One more token for each row. There must be no gaps between their slots."""
        self._pause(self._finished)
        rows = [row for row in self._rows if row is not None]
        logits = slots.step([self._answers[row][-1] for row in rows], list(map(self._cached, rows)))
        for slot, token in enumerate(self._next(logits, rows)):
            if not self._goes_on(rows[slot], token):
                self._rows[slot] = None

    def _goes_on(self, row: int, token: int) -> bool:
        """Add the token to the row's answer, and then its ending if only one is left."""
        decoder, answer = self._decoder, self._answers[row]
        answer.append(token)
        if decoder.guide and token not in decoder.stops:
            answer += decoder.guide.forced_ending(answer, decoder.max_new_tokens - len(answer))
        is_last = answer[-1] in decoder.stops or len(answer) == decoder.max_new_tokens
        self._finished += is_last
        return not is_last

    def _cached(self, row: int) -> int:
        """All its tokens but the latest."""
        return len(self._prompts[row]) + len(self._answers[row]) - 1


def _of_like_length(
    lengths: list[int], batches: int, most_rows: int
) -> Iterator[tuple[list[int], int]]:
    """Groups of up to `batches` batches, each with its batch size.

    The longest come first, so that a lack of memory shows at once. Past its first batch, a group
    takes only rows of over half its longest's length.
    """
    waiting = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    while waiting:
        longest = lengths[waiting[0]]
        rows = max(1, min(most_rows, DECODED_TOKENS // longest))
        size = max(rows, sum(2 * lengths[i] > longest for i in waiting[: batches * rows]))
        yield waiting[:size], rows
        del waiting[:size]
