"""What each method minimises over a batch, in parts that each take one pass of the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor

from soupctl_crds.training import Train
from soupctl_reconcilers.llm import losses
from soupctl_reconcilers.llm.decoding import Decoder, batches, sampler
from soupctl_reconcilers.llm.fallback import router_loss_weight
from soupctl_reconcilers.llm.lessons import Course, Lesson
from soupctl_reconcilers.llm.losses import Side
from soupctl_reconcilers.llm.packs import (
    Layout,
    Pack,
    cross_entropy,
    forward,
    packs,
    packs_of_groups,
)
from soupctl_reconcilers.llm.sequence import Ids, Tokens
from soupctl_reconcilers.llm.team import ALONE, Team
from soupctl_reconcilers.records.record import Record

RewardFunction = Callable[[str, Record], float]

_SPREAD_FLOOR = 1e-4


@dataclass(frozen=True)
class Objective:
    model: PeftModel
    spec: Train
    course: Course
    layout: Layout
    budget: int
    as_reference: Callable[[], AbstractContextManager[object]]
    reward: RewardFunction | None = None
    team: Team = ALONE

    def parts(self, batch: Sequence[Lesson]) -> Iterator[Tensor]:
        """Their sum over the team is the batch's loss, and one process may have none.

        Each is back-propagated before the next is computed.
        """
        match self.spec.method:
            case "sft" | "pretrain":
                return self._imitation(batch)
            case "dpo":
                return self._dpo(batch)
            case "orpo":
                return self._orpo(batch)
            case "kto":
                return self._kto(batch)
            case "grpo":
                return self._grpo(batch)

    def weight(self, batch: Sequence[Lesson]) -> int:
        """How many things the batch's loss is the mean of."""
        if self.spec.method in ("sft", "pretrain"):
            return sum(_labels(lesson.good) for lesson in batch)
        return len(batch)

    def _imitation(self, batch: Sequence[Lesson]) -> Iterator[Tensor]:
        labels = self.weight(batch)
        sequences = [sequence for lesson in batch for sequence in lesson.good]
        for pack in self._packs(self.team.share(sequences, len)):
            surprise, balance = self._policy(pack)
            yield (surprise + balance).sum() / labels

    def _dpo(self, batch: Sequence[Lesson]) -> Iterator[Tensor]:
        for pack, answers in self._answers(batch):
            reference = self._reference(pack)
            surprise, balance = self._policy(pack)
            chosen, rejected = answers.sides(reference - surprise)
            yield (losses.dpo(chosen, rejected, self.spec) + balance).sum() / len(batch)

    def _orpo(self, batch: Sequence[Lesson]) -> Iterator[Tensor]:
        labels = sum(_labels(lesson.good) for lesson in batch)
        for pack, answers in self._answers(batch):
            surprise, balance = self._policy(pack)
            chosen, rejected = answers.sides(-surprise)
            preference = self.spec.beta * losses.odds_ratio(chosen, rejected) + balance
            yield preference.sum() / len(batch) - chosen.likelihood.sum() / labels

    def _kto(self, batch: Sequence[Lesson]) -> Iterator[Tensor]:
        divergence = self._divergence(batch)
        count = sum(bool(lesson.good) + bool(lesson.bad) for lesson in batch)
        for pack, answers in self._answers(batch):
            reference = self._reference(pack)
            surprise, balance = self._policy(pack)
            likelihood = answers.sums(reference - surprise)
            loss = losses.kto(likelihood, answers.desirable, divergence, self.spec)
            yield (loss + balance).sum() / count

    @torch.no_grad()
    def _divergence(self, batch: Sequence[Lesson]) -> float:
        """KTO's estimate of the KL from the reference: each prompt, with its neighbour's answer."""
        lasts = [lesson.sequences[-1] for lesson in batch]
        crossed = [_crossed(b, a, self.course.limit) for a, b in pairwise([lasts[-1], *lasts])]
        own = self._packs(self.team.share(crossed, len))
        gaps = (self._reference(pack) - self._policy(pack)[0] for pack in own)
        return max(0.0, self.team.total(sum(float(gap.sum()) for gap in gaps)) / len(batch))

    def _grpo(self, batch: Sequence[Lesson]) -> Iterator[Tensor]:
        """The value is the KL penalty less the mean reward; the gradient is GRPO's."""
        spec, team = self.spec, self.team
        own = team.share(batch, lambda lesson: len(lesson.good[0]) + spec.max_new_tokens)
        sequences, rewards = self._explore(own)
        labels = team.total(_labels(sequences))
        mean_reward = team.total(float(rewards.sum())) / (len(batch) * spec.generations)
        if not sequences:
            return
        spread = rewards.std(1, keepdim=True) + _SPREAD_FLOOR
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / spread).flatten().float()
        for pack in self._packs(sequences):
            reference = -self._reference(pack) if spec.beta else None
            surprise, balance = self._policy(pack)
            advantage = advantages[pack.owners].to(surprise.device)
            loss = losses.grpo(-surprise, reference, advantage, spec.beta)
            yield (loss + balance - mean_reward).sum() / labels

    @torch.no_grad()
    def _explore(self, batch: Sequence[Lesson]) -> tuple[list[Tokens], Tensor]:
        """Sampled answers, a row's after each other, and their rewards by row."""
        spec, encoder = self.spec, self.course.encoder
        asked = [lesson for lesson in batch for _ in range(spec.generations)]
        prompts = [lesson.good[0].ids for lesson in asked]
        decoder = Decoder(
            self.model.get_base_model(),
            self.layout,
            spec.max_new_tokens,
            encoder.stops,
            between_passes=lambda: None,
            choose=sampler(spec.temperature),
        )
        outputs: dict[int, list[int]] = {}
        with self._evaluating():
            for rows in batches([len(prompt) + spec.max_new_tokens for prompt in prompts]):
                outputs.update(zip(rows, decoder.decode([prompts[i] for i in rows]), strict=True))
        rewards = [self._score(outputs[i], lesson) for i, lesson in enumerate(asked)]
        sequences = [_answered(prompt, outputs[i]) for i, prompt in enumerate(prompts)]
        return sequences, torch.tensor(rewards, dtype=torch.float64).view(-1, spec.generations)

    def _score(self, ids: list[int], lesson: Lesson) -> float:
        assert self.reward is not None
        assert lesson.record is not None
        encoder = self.course.encoder
        return self.reward(
            encoder.decode(ids[:-1] if ids[-1] in encoder.stops else ids), lesson.record
        )

    def _packs(self, sequences: Sequence[Tokens]) -> Iterator[Pack]:
        return packs(self.model, sequences, self.layout, self.budget)

    def _answers(self, batch: Sequence[Lesson]) -> Iterator[tuple[Pack, "_Answers"]]:
        own = self.team.share(batch, lambda lesson: sum(map(len, lesson.sequences)))
        if not own:
            return
        groups = [lesson.sequences for lesson in own]
        for members, pack in packs_of_groups(self.model, groups, self.layout, self.budget):
            yield pack, _Answers.of([own[member] for member in members], pack)

    def _policy(self, pack: Pack) -> tuple[Tensor, Tensor | float]:
        """Each trained token's cross-entropy, and a mixture of experts' weighted router loss."""
        weight = router_loss_weight(self.model)
        inputs = {**pack.inputs, "output_router_logits": True} if weight else pack.inputs
        outputs = forward(self.model, inputs, pack.sources)
        surprise = cross_entropy(outputs, pack, self.spec.temperature)
        return surprise, weight * outputs.aux_loss if weight else 0.0

    @torch.no_grad()
    def _reference(self, pack: Pack) -> Tensor:
        with self._evaluating(), self.as_reference():
            return self._policy(pack)[0]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = self.model.training
        self.model.eval()
        yield
        self.model.train(training)


@dataclass(frozen=True)
class _Answers:
    """The good and bad answers in one pack, in the order of their lessons."""

    of_token: Tensor
    desirable: Tensor

    @classmethod
    def of(cls, lessons: Sequence[Lesson], pack: Pack) -> "_Answers":
        both = (((lesson.good, True), (lesson.bad, False)) for lesson in lessons)
        sides = [(side, desirable) for pair in both for side, desirable in pair if side]
        of_sequence = np.repeat(np.arange(len(sides)), [len(side) for side, _ in sides])
        device = pack.targets.device
        return cls(
            torch.as_tensor(of_sequence[pack.owners], device=device),
            torch.tensor([desirable for _, desirable in sides], device=device),
        )

    def sums(self, by_token: Tensor) -> Tensor:
        return by_token.new_zeros(len(self.desirable)).index_add(0, self.of_token, by_token)

    def sides(self, by_token: Tensor) -> tuple[Side, Side]:
        sums, counts = self.sums(by_token), self.sums(torch.ones_like(by_token))
        good = self.desirable
        return Side(sums[good], counts[good]), Side(sums[~good], counts[~good])


def _labels(sequences: Sequence[Tokens]) -> int:
    return sum(int(sequence.trained.sum()) for sequence in sequences)


def _answered(prompt: Ids, answer: Ids | list[int]) -> Tokens:
    ids = np.concatenate([prompt, answer], dtype=np.int32)
    return Tokens(ids, np.arange(len(ids)) >= len(prompt))


def _crossed(question: Tokens, answer: Tokens, limit: int) -> Tokens:
    prompt = question.ids[: question.trained.argmax()]
    return _answered(prompt, answer.ids[answer.trained][: limit - len(prompt)])
