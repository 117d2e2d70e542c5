"""What the methods that weigh chosen answers against rejected ones have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from soupctl_reconcilers.llm.data.collator import MicroBatch, collate_groups
from soupctl_reconcilers.llm.data.encoder import Encoder
from soupctl_reconcilers.llm.data.sequence import Example
from soupctl_reconcilers.llm.machine import upload
from soupctl_reconcilers.llm.train.objective import Objective
from soupctl_reconcilers.records.record import Record


class Side(NamedTuple):
    """The chosen answers of some pairs, or the rejected."""

    logps: Tensor
    """Summed log-probabilities, less the reference's if the method has one."""
    tokens: Tensor

    @property
    def per_token(self) -> Tensor:
        return self.logps / self.tokens


@dataclass(frozen=True)
class Completions:
    """The chosen and rejected answers in one micro-batch, in the order of their examples."""

    of_token: Tensor
    chosen: NDArray[np.bool_]

    @classmethod
    def of(cls, examples: Sequence[Example], micro: MicroBatch) -> Self:
        both = (((example.chosen, True), (example.rejected, False)) for example in examples)
        sides = [(side, chosen) for pair in both for side, chosen in pair if side]
        of_sequence = np.repeat(np.arange(len(sides)), [len(side) for side, _ in sides])
        of_token = upload(of_sequence[micro.owners], micro.targets.device)
        return cls(of_token, np.array([chosen for _, chosen in sides]))

    def sums(self, by_token: Tensor) -> Tensor:
        return by_token.new_zeros(len(self.chosen)).index_add(0, self.of_token, by_token)

    def sides(self, by_token: Tensor) -> tuple[Side, Side]:
        sums, counts = self.sums(by_token), self.sums(torch.ones_like(by_token))
        chosen, rejected = (
            upload(np.flatnonzero(s), sums.device) for s in (self.chosen, ~self.chosen)
        )
        return Side(sums[chosen], counts[chosen]), Side(sums[rejected], counts[rejected])


class Preference(Objective):
    @staticmethod
    def encode(record: Record, encoder: Encoder, max_length: int) -> Example:
        chosen, rejected = record["chosen"], record["rejected"]
        return Example(encoder.reply(record, chosen), encoder.reply(record, rejected))

    def completions(self, batch: Sequence[Example]) -> Iterator[tuple[MicroBatch, Completions]]:
        if own := self.group.shard(batch, lambda example: sum(map(len, example.sequences))):
            groups = [example.sequences for example in own]
            for members, micro in collate_groups(self.model, groups, self.layout, self.budget):
                yield micro, Completions.of([own[member] for member in members], micro)
