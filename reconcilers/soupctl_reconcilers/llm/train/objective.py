"""What a training method is: how it encodes a row, and what it minimises over a batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import ClassVar

import torch
from peft import PeftModel
from torch import Tensor

from soupctl_crds.training import Method, Train
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.llm.data.collator import Layout, MicroBatch, collate, token_nll
from soupctl_reconcilers.llm.data.encoder import Encoder
from soupctl_reconcilers.llm.data.sequence import Example, Tokens
from soupctl_reconcilers.llm.methods import METHODS
from soupctl_reconcilers.llm.model.fallback import router_loss_weight
from soupctl_reconcilers.llm.train.distributed import SINGLE, ProcessGroup
from soupctl_reconcilers.records.record import Record

RewardFunction = Callable[[Answer, Record], float]


@dataclass(frozen=True)
class Objective(ABC):
    model: PeftModel
    spec: Train
    encoder: Encoder
    max_length: int
    layout: Layout
    budget: int
    as_reference: Callable[[], AbstractContextManager[object]]
    reward: RewardFunction | None = None
    group: ProcessGroup = SINGLE
    audit: RewardFunction | None = None
    audited: list[tuple[float, float]] = field(default_factory=list)
    """With an `audit`: the mean reward and audit of each row, until the trainer takes them."""

    has_reference: ClassVar[bool] = False
    stretch: ClassVar[int] = 1
    """How many times as long as its longest example a sequence that it builds may be."""
    to_learn_more: ClassVar[str] = "raise `learningRate`, or train for more steps"

    @staticmethod
    @abstractmethod
    def encode(record: Record, encoder: Encoder, max_length: int) -> Example: ...

    @abstractmethod
    def losses(self, batch: Sequence[Example]) -> Iterator[Tensor]:
        """One for each micro-batch, which is back-propagated before the next is computed.

        Their sum over all processes is the batch's loss, and one process may have none.
        """

    def weight(self, batch: Sequence[Example]) -> int:
        """How many things the batch's loss is the mean of."""
        return len(batch)

    def collate(self, sequences: Sequence[Tokens]) -> Iterator[MicroBatch]:
        return collate(self.model, sequences, self.layout, self.budget)

    def policy_nll(self, micro: MicroBatch) -> tuple[Tensor, Tensor | float]:
        """Each trained token's cross-entropy, and a mixture of experts' weighted router loss."""
        weight = router_loss_weight(self.model)
        inputs = {**micro.inputs, "output_router_logits": True} if weight else micro.inputs
        nll, outputs = token_nll(self.model, inputs, micro, self.spec.temperature)
        routing = outputs.get("aux_loss") if weight else None  # Not every such model computes one.
        return nll, 0.0 if routing is None else weight * routing

    @torch.no_grad()
    def reference_nll(self, micro: MicroBatch) -> Tensor:
        with self.evaluating(), self.as_reference():
            return self.policy_nll(micro)[0]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(training)


def objective_of(method: Method) -> type[Objective]:
    module = import_module(f"{__package__}.methods.{method}")
    objective: type[Objective] = getattr(module, METHODS[method].objective)
    return objective
