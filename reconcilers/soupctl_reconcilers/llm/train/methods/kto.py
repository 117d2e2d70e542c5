"""Kahneman-Tversky optimization: each answer is good or bad by itself."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from soupctl_reconcilers.grading.turns import is_trained
from soupctl_reconcilers.llm.data.encoder import Encoder
from soupctl_reconcilers.llm.data.sequence import Example, Tokens
from soupctl_reconcilers.llm.machine import upload
from soupctl_reconcilers.llm.train.methods.preference import Preference
from soupctl_reconcilers.records.record import Record


class KTO(Preference):
    has_reference = True
    stretch = 2

    @staticmethod
    def encode(record: Record, encoder: Encoder, max_length: int) -> Example:
        if "label" not in record:
            return Preference.encode(record, encoder, max_length)
        turns = record["messages"]
        last = max(i for i, turn in enumerate(turns) if is_trained(turn))
        answer = encoder.reply(record | {"messages": turns[:last]}, turns[last:])
        return Example(chosen=answer) if record["label"] else Example(rejected=answer)

    def losses(self, batch: Sequence[Example]) -> Iterator[Tensor]:
        spec, kl = self.spec, self._kl(batch)
        count = sum(bool(example.chosen) + bool(example.rejected) for example in batch)
        for micro, completions in self.completions(batch):
            reference = self.reference_nll(micro)
            nll, router_loss = self.policy_nll(micro)
            gain = spec.beta * (completions.sums(reference - nll) - kl)
            loss = torch.where(
                upload(completions.chosen, gain.device).bool(),
                spec.desirable_weight * (-gain).sigmoid(),
                spec.undesirable_weight * gain.sigmoid(),
            )
            yield (loss + router_loss).sum() / count

    @torch.no_grad()
    def _kl(self, batch: Sequence[Example]) -> Tensor:
        """The divergence from the reference, from each prompt with its neighbour's answer."""
        lasts = [example.sequences[-1] for example in batch]
        mismatched = [self._mismatched(b, a) for a, b in pairwise([lasts[-1], *lasts])]
        own = self.collate(self.group.shard(mismatched, len))
        gaps = (self.reference_nll(micro) - self.policy_nll(micro)[0] for micro in own)
        total = sum((gap.sum() for gap in gaps), torch.zeros((), device=self.model.device))
        return self.group.all_reduce(total).relu() / len(batch)

    def _mismatched(self, question: Tokens, answer: Tokens) -> Tokens:
        prompt = question.ids[: question.trained.argmax()]
        return Tokens.of(prompt, answer.ids[answer.trained][: self.max_length - len(prompt)])
