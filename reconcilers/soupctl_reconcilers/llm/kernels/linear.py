"""A frozen linear layer and its LoRA update as one operation, with its gradients written out."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

from soupctl_reconcilers.llm.kernels import in_use

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""As `torch.nn.functional.linear`."""

LEAST_FOR_ONEDNN = 2**16
"""Weights of a layer."""
_LEAST_PRODUCT = 2**20
"""Multiplications. With fewer, preparing the product takes longer than computing it."""


class Projection(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    down: Tensor | None = None
    up: Tensor | None = None
    """With LoRA's scaling in it."""

    @classmethod
    def of(cls, layer: Any) -> Self | None:
        """None for a layer that does more: one that is quantized or trained whole, or drops out."""
        if type(layer) is nn.Linear:
            return None if layer.weight.requires_grad else cls(layer.weight, layer.bias)
        if getattr(layer.forward, "func", None) is not _adapted:
            return None
        frozen = cls.of(layer.base_layer)
        if frozen is None or layer.disable_adapters:
            return frozen
        if layer.training and isinstance(layer.lora_dropout["default"], nn.Dropout):
            return None
        return cls(frozen.weight, frozen.bias, *_update(layer, frozen.weight.dtype))

    def forward(self, product: Product, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the update's narrow middle."""
        outputs = product(rows, self.weight, self.bias)
        if self.down is None or self.up is None:
            return outputs, None
        middle = product(rows, self.down, None)
        return outputs.addmm_(middle, self.up.T), middle

    def backward(
        self, product: Product, gradient: Tensor, rows: Tensor, middle: Tensor, *, to_rows: bool
    ) -> tuple[Any, tuple[Tensor | None, ...]]:
        """The gradient of the rows, and that of each field."""
        of_rows = product(gradient, self.weight.T, None) if to_rows else None
        if self.down is None or self.up is None:
            return of_rows, (None, None, None, None)
        of_middle = product(gradient, self.up.T, None)
        if of_rows is not None:
            of_rows.addmm_(of_middle, self.down)
        of_down, of_up = product(of_middle.T, rows.T, None), product(middle.T, gradient.T, None).T
        return of_rows, (None, None, of_down, of_up)


def product_for(model: nn.Module) -> Product:
    return _onednn if "onednn" in in_use(model) else nn.functional.linear


def use_onednn(model: nn.Module) -> bool:
    """torch gives fp32 products to MKL, which on AMD's CPUs can have half of oneDNN's speed."""
    layers = [m for m in model.modules() if type(m) is nn.Linear]
    large = [layer for layer in layers if layer.weight.numel() >= LEAST_FOR_ONEDNN]
    for layer in large:
        layer.forward = partial(_frozen, layer)  # type: ignore[method-assign]
    return bool(large)


def fuse_lora(model: nn.Module) -> bool:
    layers: list[Any] = [m for m in model.modules() if type(m) is LoraLinear]
    plain = [each for each in layers if not (each.lora_variant or each.lora_bias["default"])]
    for layer in plain:
        layer.forward = partial(_adapted, layer, product_for(model))
    return bool(plain)


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if len(rows) * weight.numel() < _LEAST_PRODUCT:
        return nn.functional.linear(rows, weight, bias)
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


def _frozen(layer: nn.Linear, x: Tensor) -> Tensor:
    projection = Projection.of(layer)
    return _project(_onednn, projection, x) if projection else nn.Linear.forward(layer, x)


def _adapted(layer: LoraLinear, product: Product, x: Tensor) -> Tensor:
    """Unlike peft's forward, it adds the update into the base layer's result, with no copy."""
    if projection := Projection.of(layer):
        return _project(product, projection, x)
    rows = x.flatten(0, -2)
    result: Tensor = layer.base_layer(rows)
    if not layer.disable_adapters:
        down, up = _update(layer, x.dtype)
        result.addmm_(layer.lora_dropout["default"](rows) @ down.T, up.T)
    return result.view(*x.shape[:-1], result.shape[-1])


def _update(layer: LoraLinear, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    return down.to(dtype), (up * layer.scaling["default"]).to(dtype)


def _project(product: Product, projection: Projection, x: Tensor) -> Tensor:
    outputs: Tensor = _Projected.apply(product, x.reshape(-1, x.shape[-1]), *projection)
    return outputs.view(*x.shape[:-1], outputs.shape[-1])


class _Projected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Product, rows: Tensor, *fields: Any) -> Tensor:
        outputs, middle = Projection(*fields).forward(product, rows)
        ctx.product = product
        ctx.save_for_backward(None if middle is None else rows, middle, *fields)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, middle, *fields = ctx.saved_tensors
        of_rows, of_fields = Projection(*fields).backward(
            ctx.product, gradient.contiguous(), rows, middle, to_rows=ctx.needs_input_grad[1]
        )
        return None, of_rows, *of_fields
