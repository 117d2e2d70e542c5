"""Supervised fine-tuning: the mean cross-entropy of the answers' tokens."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from soupctl_reconcilers.llm.data.encoder import Encoder
from soupctl_reconcilers.llm.data.sequence import Example, trained_tokens
from soupctl_reconcilers.llm.train.objective import Objective
from soupctl_reconcilers.records.record import Record


class SFT(Objective):
    @staticmethod
    def encode(record: Record, encoder: Encoder, max_length: int) -> Example:
        return Example(encoder.answers(record))

    def losses(self, batch: Sequence[Example]) -> Iterator[Tensor]:
        labels = self.weight(batch)
        sequences = [sequence for example in batch for sequence in example.chosen]
        for micro in self.collate(self.group.shard(sequences, len)):
            nll, router_loss = self.policy_nll(micro)
            yield (nll + router_loss).sum() / labels

    def weight(self, batch: Sequence[Example]) -> int:
        return sum(trained_tokens(example.chosen) for example in batch)
