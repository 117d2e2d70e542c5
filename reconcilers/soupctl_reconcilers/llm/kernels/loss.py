"""A loss over logits that exist only a chunk at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

OfChunk = Callable[[Tensor, Tensor], Tensor]
"""From hidden states and their targets to a loss for each."""

_FP16_SCALE = 2.0**10
"""Else the gradients of unlikely tokens would round to zero."""


def recomputed(of_chunk: OfChunk, states: Tensor, targets: Tensor, rows: int) -> Tensor:
    """Makes the logits again for the gradient, which a trained output layer needs too."""
    chunks = zip(states.split(rows), targets.split(rows), strict=True)
    return torch.cat([checkpoint(of_chunk, *chunk, use_reentrant=False) for chunk in chunks])


def fused(of_chunk: OfChunk, states: Tensor, targets: Tensor, rows: int) -> Tensor:
    """Takes each loss's gradient while its logits are at hand. The output layer must be frozen."""
    losses: Tensor = _Fused.apply(of_chunk, states, targets, rows)
    return losses


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, of_chunk: OfChunk, states: Tensor, targets: Tensor, rows: int) -> Tensor:
        ctx.scale = _FP16_SCALE if states.dtype == torch.float16 else 1.0
        losses, gradients = [], []
        for chunk, wanted in zip(states.detach().split(rows), targets.split(rows), strict=True):
            with torch.enable_grad():
                loss = of_chunk(chunk.requires_grad_(), wanted)
            gradients += torch.autograd.grad(loss, chunk, torch.full_like(loss, ctx.scale))
            losses.append(loss.detach())
        ctx.save_for_backward(torch.cat(gradients))
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, of_losses: Tensor) -> tuple[None, Tensor, None, None]:
        (each,) = ctx.saved_tensors
        return None, (each * (of_losses / ctx.scale)[:, None]).to(each.dtype), None, None


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """In fp32, with one copy of the logits where the stock loss makes four. It has one backward."""
    losses: Tensor = _CrossEntropy.apply(logits, targets[:, None])
    return losses


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        chances = logits.to(torch.float32, copy=True)
        torch.log_softmax(chances, -1, out=chances)
        ctx.dtype = logits.dtype
        ctx.save_for_backward(chances, targets)
        return -chances.gather(1, targets)[:, 0]

    @staticmethod
    def backward(ctx: Any, of_losses: Tensor) -> tuple[Tensor, None]:
        chances, targets = ctx.saved_tensors
        each = of_losses[:, None]
        return chances.exp_().mul_(each).scatter_add_(1, targets, -each).to(ctx.dtype), None
