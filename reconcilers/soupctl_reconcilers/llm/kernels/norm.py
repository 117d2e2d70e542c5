"""RMS normalisation with frozen gains, in a third of the stock layer's passes over memory."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from soupctl_reconcilers.llm.kernels import modules_like


def fuse_norms(model: nn.Module) -> bool:
    layers: list[Any] = list(modules_like(model, LlamaRMSNorm))
    for layer in layers:
        layer.forward = partial(_forward, layer)
    return bool(layers)


def _forward(layer: Any, x: Tensor) -> Any:
    gains = layer.weight
    if gains.requires_grad or gains.dtype != x.dtype or gains.shape != x.shape[-1:]:
        return LlamaRMSNorm.forward(layer, x)
    if x.is_cpu:
        return _Normalised.apply(x, gains, layer.variance_epsilon)
    return nn.functional.rms_norm(x, gains.shape, gains, layer.variance_epsilon)  # One kernel.


class _Normalised(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gains: Tensor, epsilon: float) -> Tensor:
        exact = x.float()
        scale: Tensor = torch.linalg.vector_norm(exact, dim=-1, keepdim=True)
        scale.square_().div_(len(gains)).add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, gains, scale)
        return (exact * scale).to(x.dtype).mul_(gains)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        x, gains, scale = ctx.saved_tensors
        exact, weighted = x.float(), (gradient * gains).float()
        along = torch.linalg.vecdot(weighted, exact).unsqueeze(-1) * scale.square()
        return (
            weighted.addcmul_(exact, along, value=-1 / len(gains)).mul_(scale).to(x.dtype),
            None,
            None,
        )
