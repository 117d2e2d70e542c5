"""Group relative policy optimization: it samples answers, and follows the better rewarded."""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor

from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.llm.data.encoder import Encoder
from soupctl_reconcilers.llm.data.sequence import Example, Tokens, trained_tokens
from soupctl_reconcilers.llm.inference.decoding import Decoder, sampler
from soupctl_reconcilers.llm.inference.parsing import parser_for
from soupctl_reconcilers.llm.machine import upload
from soupctl_reconcilers.llm.train.objective import Objective, RewardFunction
from soupctl_reconcilers.records.record import Message, Record

_SPREAD_FLOOR = 1e-4


class GRPO(Objective):
    has_reference = True
    to_learn_more = (
        "it learns only where a row's answers differ in reward: ease the reward, or "
        + Objective.to_learn_more
    )

    @staticmethod
    def encode(record: Record, encoder: Encoder, max_length: int) -> Example:
        prompt = encoder.prompt(record).ids
        return Example((Tokens.of(prompt, prompt[:0]),), record=record)

    def losses(self, batch: Sequence[Example]) -> Iterator[Tensor]:
        """The value is the KL penalty less the mean reward; the gradient is GRPO's."""
        spec, group = self.spec, self.group
        own = group.shard(batch, lambda example: len(example.chosen[0]) + spec.max_new_tokens)
        sequences, rewards = self._rollouts(own)
        labels = group.sum(trained_tokens(sequences))
        mean_reward = group.sum(float(rewards.sum())) / (len(batch) * spec.generations)
        if not sequences:
            return
        spread = rewards.std(1, keepdim=True) + _SPREAD_FLOOR
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / spread).flatten().float()
        advantages = advantages.to(self.model.device)
        for micro in self.collate(sequences):
            reference = -self.reference_nll(micro) if spec.beta else None
            nll, router_loss = self.policy_nll(micro)
            owners = upload(micro.owners, nll.device)
            loss = token_loss(-nll, reference, advantages[owners], spec.beta)
            yield (loss + router_loss - mean_reward).sum() / labels

    @torch.no_grad()
    def _rollouts(self, batch: Sequence[Example]) -> tuple[list[Tokens], Tensor]:
        """Sampled answers, a row's after each other, and their rewards by row."""
        spec = self.spec
        asked = [example for example in batch for _ in range(spec.generations)]
        prompts = [example.chosen[0].ids for example in asked]
        decoder = Decoder(
            self.model.get_base_model(),
            self.layout,
            spec.max_new_tokens,
            self.encoder.stops,
            choose=sampler(spec.temperature),
        )
        with self.evaluating():
            outputs = decoder.decode(prompts)
        sequences = [Tokens.of(*pair) for pair in zip(prompts, outputs, strict=True)]
        sampled, rewards = iter(outputs), list[list[float]]()
        assert self.reward is not None
        for example in batch:
            own = list(islice(sampled, spec.generations))
            rewards.append(self._rewards(self.reward, example, own))
            if self.audit and self.model.training:
                audits = self._rewards(self.audit, example, own)
                self.audited.append((fmean(rewards[-1]), fmean(audits)))
        return sequences, torch.tensor(rewards, dtype=torch.float64).view(-1, spec.generations)

    def _rewards(
        self, reward: RewardFunction, example: Example, outputs: list[list[int]]
    ) -> list[float]:
        """An answer that never leaves the template's reasoning gets the least of its row, or 0."""
        record, parser = example.record, parser_for(self.encoder.base)
        assert record is not None
        thinking = self.encoder.prompt(record).thinking
        answers = [parser.parse(record, ids, thinking=thinking) for ids in outputs]
        plain = _without_inline_reasoning(record, parser.markers)
        scored = {
            index: reward(answer, plain)
            for index, answer in enumerate(answers)
            if not (answer.unfinished and parser.markers.native)
        }
        least = min([0, *scored.values()])
        return [scored.get(index, least) for index in range(len(answers))]


def _without_inline_reasoning(record: Record, markers: Markers) -> Record:
    if not markers.native:
        return record
    turns: list[Message] = [
        turn | {"content": markers.text_of(turn["content"])}
        if turn["role"] == "assistant"
        else turn
        for turn in record["messages"]
    ]
    return {**record, "messages": turns}


def token_loss(policy: Tensor, reference: Tensor | None, advantages: Tensor, beta: float) -> Tensor:
    """Its value is the penalty alone, since the answers are the policy's own."""
    ratio = (policy - policy.detach()).exp()
    loss = advantages * (1 - ratio)
    if reference is None:
        return loss
    gap = reference - policy
    return loss + beta * ratio * (gap.expm1() - gap)
