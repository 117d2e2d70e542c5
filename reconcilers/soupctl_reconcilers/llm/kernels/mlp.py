"""The gated feed-forward layer, keeping two of its four wide activations for the gradient."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaMLP

from soupctl_reconcilers.llm.kernels import modules_like
from soupctl_reconcilers.llm.kernels.linear import Product, Projection, product_for


def fuse_mlps(model: nn.Module) -> bool:
    layers: list[Any] = list(modules_like(model, LlamaMLP))
    plain = [layer for layer in layers if not list(layer.act_fn.parameters())]
    for layer in plain:
        layer.forward = partial(_forward, layer, product_for(model))
    return bool(plain)


def _forward(layer: Any, product: Product, x: Tensor) -> Any:
    gate, up, down = map(Projection.of, (layer.gate_proj, layer.up_proj, layer.down_proj))
    if not (gate and up and down):
        return LlamaMLP.forward(layer, x)
    outputs = _Gated.apply(product, layer.act_fn, x.reshape(-1, x.shape[-1]), *gate, *up, *down)
    return outputs.view(*x.shape[:-1], outputs.shape[-1])


def _projections(fields: Any) -> list[Projection]:
    size = len(Projection._fields)
    return [Projection(*fields[start : start + size]) for start in range(0, len(fields), size)]


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Product, activation: Any, rows: Tensor, *fields: Any) -> Tensor:
        gate, up, down = _projections(fields)
        gates, gate_middle = gate.forward(product, rows)
        values, up_middle = up.forward(product, rows)
        outputs, down_middle = down.forward(product, activation(gates) * values)
        ctx.product, ctx.activation = product, activation
        ctx.save_for_backward(rows, gates, values, gate_middle, up_middle, down_middle, *fields)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, gates, values, gate_middle, up_middle, down_middle, *fields = ctx.saved_tensors
        gate, up, down = (
            partial(projection.backward, ctx.product, to_rows=True)
            for projection in _projections(fields)
        )
        with torch.enable_grad():
            opened = ctx.activation(gates := gates.detach().requires_grad_())
        of_inner, of_down = down(gradient.contiguous(), opened * values, down_middle)
        (of_gates,) = torch.autograd.grad(opened, gates, of_inner * values)
        through_gate, of_gate = gate(of_gates, rows, gate_middle)
        through_up, of_up = up(of_inner.mul_(opened), rows, up_middle)
        return None, None, through_gate.add_(through_up), *of_gate, *of_up, *of_down
