"""Small computations on a tiny random model, whose results two ways of computing must share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.boundary import first_line, is_out_of_memory, quiet
from soupctl_reconcilers.llm.data.collator import Layout, collate, token_nll
from soupctl_reconcilers.llm.data.sequence import Tokens
from soupctl_reconcilers.llm.inference.decoding import Decoder
from soupctl_reconcilers.llm.kernels import in_use

Trial = Callable[[PreTrainedModel], list[Tensor]]

_VOCABULARY = 512


@dataclass(frozen=True)
class Verdict:
    error: float | None
    """The largest distance of a result from the plain one, relative to that one's size."""
    tolerance: float
    failure: str | None = None
    """Why there is no result."""

    @classmethod
    def of(
        cls,
        compute: Callable[[], list[Tensor]],
        plain: Callable[[], list[Tensor]],
        tolerance: float,
    ) -> Self:
        try:
            pairs = zip(compute(), plain(), strict=True)
            errors = [(a.float() - b.float()).norm() / b.float().norm() for a, b in pairs]
            worst = torch.stack(errors).max()
        except Exception as error:  # whatever a compiler or a driver has to say
            if is_out_of_memory(error):
                raise
            return cls(None, tolerance, first_line(error))
        if not worst.isfinite():
            return cls(None, tolerance, "its results are not finite")
        return cls(float(worst), tolerance)

    @property
    def agrees(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


@contextmanager
def apart() -> Iterator[None]:
    """From the caller's random numbers and its mode of autograd."""
    with quiet(), machine.same_random_state(), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(0)
        yield


def tiny_base(layers: int = 1) -> PreTrainedModel:
    """Just wide enough for every kernel to take it."""
    config = LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        initializer_range=0.06,
    )
    model = LlamaForCausalLM(config).eval().requires_grad_(False)
    for gains in (weight for weight in model.parameters() if weight.dim() == 1):
        gains.uniform_(0.5, 1.5)
    return model


def adapt(model: PreTrainedModel) -> PreTrainedModel:
    """With updates that are not zero, the same each time."""
    inject_adapter_in_model(LoraConfig(r=4, lora_alpha=6, target_modules="all-linear"), model)
    lots = torch.Generator().manual_seed(0)
    for weight in _trained(model):
        weight.data = (torch.randn(weight.shape, generator=lots) / 16).to(model.device)
    return model.eval()


def padded(model: PreTrainedModel) -> list[Tensor]:
    return _losses_and_gradients(model, "padded", _rows())


def tree(model: PreTrainedModel) -> list[Tensor]:
    return _losses_and_gradients(model, "prefix-tree", _rows())


def trees(model: PreTrainedModel) -> list[Tensor]:
    """Of several sizes, in the order in which a training might meet them."""
    first, second = _rows()
    batches = [first], [first, second], [second], [second, first]
    with _training(model):
        return [
            each for rows in batches for each in _losses_and_gradients(model, "prefix-tree", rows)
        ]


@torch.no_grad()
def decoding(model: PreTrainedModel) -> list[Tensor]:
    """The logits of each step, along tokens that are given."""
    seen: list[Tensor] = []

    def choose(logits: Tensor) -> Tensor:
        seen.append(logits.float())
        return torch.full_like(logits[:, 0], len(seen), dtype=torch.long)

    rows = sorted((row.ids for row in _rows()), key=np.ndarray.tobytes)
    prompts = [rows[0][:16], rows[1][:14]]  # A tree and a padded batch keep them in this order.
    Decoder(model, "prefix-tree", 3, [0], choose=choose).decode(prompts)
    return seen


def optimizing(model: PreTrainedModel) -> list[Tensor]:
    """How far two steps move the weights."""
    weights = [weight.detach().clone() for weight in _trained(model)]
    optimizer = torch.optim.AdamW(weights, lr=0.1, fused="fused-adamw" in in_use(model))
    for _ in range(2):
        for weight in weights:
            weight.grad = weight.cos()
        optimizer.step()
    return [after - before.detach() for after, before in zip(weights, _trained(model), strict=True)]


def _rows() -> list[Tokens]:
    """Their tree has a trunk and two branches, and spans more than one block of attention."""
    ids = np.random.default_rng(0).integers(_VOCABULARY, size=(2, 76), dtype=np.int32)
    ids[1, :12] = ids[0, :12]
    return [Tokens.of(row[:60], row[60 : 76 - index]) for index, row in enumerate(ids)]


@contextmanager
def _training(model: PreTrainedModel) -> Iterator[None]:
    model.train()
    yield
    model.eval()


def _losses_and_gradients(
    model: PreTrainedModel, layout: Layout, rows: list[Tokens]
) -> list[Tensor]:
    (micro,) = collate(model, rows, layout, 1000)
    chunk = 16 * _VOCABULARY if "fused-loss" in in_use(model) else None
    losses = token_nll(model, micro.inputs, micro, most_logits=chunk)[0]
    losses = losses[np.argsort(micro.owners, kind="stable")]
    shares = torch.linspace(0.5, 2, len(losses), device=losses.device)
    return [losses.detach(), *torch.autograd.grad(losses, _trained(model), shares)]


def _trained(model: PreTrainedModel) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]
