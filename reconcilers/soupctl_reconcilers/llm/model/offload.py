"""A base whose layers come to the device one at a time, while the next is being fetched.

Only the matrices inside its layers travel. In between, each is stood in for by a single NaN in its
shape, so that peft can wrap the layer, and a use outside the layer's turn cannot go unseen.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_module
from accelerate.utils import set_module_tensor_to_device
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer, PreTrainedModel

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.execution import Offload
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.model.pinning import Slabs


def layers_of(model: nn.Module) -> dict[str, nn.Module]:
    """The repeated blocks, by name."""
    found: dict[str, nn.Module] = {}
    for name, module in model.named_modules():
        if isinstance(module, GradientCheckpointingLayer) and not _is_inside(name, found):
            found[name] = module
    return found


def device_map(empty: PreTrainedModel) -> dict[str, str]:
    """Tells transformers to leave the layers in their files."""
    if not (layers := layers_of(empty)):
        raise SoupError(
            "this model's code does not mark its layers, so it can only be loaded whole",
            "remove `execution.offload` and `execution.shard`",
            field=("spec", "execution"),
        )
    names = chain(empty.state_dict(), (name for name, _ in empty.named_buffers()))
    others = (name for name in names if not _is_inside(name, layers))
    return dict.fromkeys(others, machine.device()) | dict.fromkeys(layers, "disk")


def stream(model: PreTrainedModel, offload: Offload, scratch: str) -> None:
    """Takes over from accelerate's hooks, which neither fetch ahead nor allow a backward pass.

    `scratch` has the weights that transformers had to rearrange. They stay mapped, so that it can
    be deleted at once, and a killed process leaves nothing behind.
    """
    hooks = [module._hf_hook for module in model.modules() if hasattr(module, "_hf_hook")]
    maps = (hook.weights_map for hook in hooks if getattr(hook, "weights_map", None) is not None)
    files, device = next(maps).dataset, torch.device(machine.device())
    files.device = "cpu"
    total = sum(w.nbytes for layer in layers_of(model).values() for w in layer.parameters())
    keep = Slabs(total).keep if device.type == "cuda" else torch.clone
    layers = []
    for prefix, layer in layers_of(model).items():
        matrices = []
        for name, weight in list(layer.named_parameters(prefix)):
            owner, _, attribute = name.rpartition(".")
            if weight.dim() < 2:
                set_module_tensor_to_device(model, name, device, files[name])
                continue
            idle = torch.full((), math.nan, dtype=weight.dtype, device=device).expand(weight.shape)
            read: Callable[[], Tensor] = partial(files.__getitem__, name)
            if offload == "cpu":
                read = _kept(keep(read().to(weight.dtype)))
            elif files.index[name]["safetensors_file"].startswith(scratch):
                read = _kept(read())
            matrices.append(_Matrix(model.get_submodule(owner), attribute, idle, read))
        layers.append((layer, matrices))
    for hook in hooks:
        hook.offload = False  # Else it would load the weights as it leaves.
    remove_hook_from_module(model, recurse=True)
    del model.hf_device_map
    model.soupctl_stream = _Stream(layers, device)


def settle(model: PreTrainedModel, part: nn.Module) -> Iterator[nn.Module]:
    """Ends the streaming of that part's layers. Each is yielded once it is on the device."""
    inside = set(part.modules())
    for layer, matrices in model.soupctl_stream.layers:
        if layer in inside:
            del layer.forward
            for matrix in matrices:
                matrix.put(matrix.fetch())
            yield layer


def _is_inside(name: str, layers: Mapping[str, nn.Module]) -> bool:
    return name.startswith(tuple(f"{layer}." for layer in layers))


def _kept(weight: Tensor) -> Callable[[], Tensor]:
    return lambda: weight


@dataclass(frozen=True)
class _Matrix:
    owner: nn.Module
    attribute: str
    idle: Tensor
    read: Callable[[], Tensor]

    def fetch(self) -> Tensor:
        """A copy even on a CPU, where a mapped file would else be read only when it is needed."""
        return self.read().to(
            self.idle.device, self.idle.dtype, non_blocking=self.idle.is_cuda, copy=True
        )

    def put(self, weight: Tensor) -> None:
        """As a new parameter, since autograd may still hold the last."""
        self.owner.register_parameter(self.attribute, nn.Parameter(weight, requires_grad=False))


class _Stream:
    def __init__(self, layers: list[tuple[nn.Module, list[_Matrix]]], device: torch.device) -> None:
        self.layers = layers
        self._fetcher = ThreadPoolExecutor(1)
        self._copies: Any = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._ahead: dict[int, Future[list[Tensor]]] = {}
        for index, (layer, matrices) in enumerate(layers):
            layer.forward = partial(self._forward, index, layer.forward)
            for matrix in matrices:
                matrix.put(matrix.idle)

    def _forward(self, index: int, forward: Any, *arguments: Any, **keywords: Any) -> Any:
        """For the gradient the layer is run again, so that autograd keeps none of its weights."""
        last, learning = len(self.layers) - 1, torch.is_grad_enabled()
        following = [index + 1 if index < last else last * learning]

        def run(*arguments: Any) -> Any:
            matrices = self.layers[index][1]
            weights = self._take(index, following.pop() if following else max(index - 1, 0))
            try:
                for matrix, weight in zip(matrices, weights, strict=True):
                    matrix.put(weight)
                return forward(*arguments, **keywords)
            finally:
                for matrix in matrices:
                    matrix.put(matrix.idle)

        return checkpoint(run, *arguments, use_reentrant=False) if learning else run(*arguments)

    def _take(self, index: int, following: int) -> list[Tensor]:
        weights = (self._ahead.get(index) or self._fetcher.submit(self._fetch, index)).result()
        if self._copies:
            torch.cuda.current_stream().wait_stream(self._copies)
            for weight in weights:
                weight.record_stream(torch.cuda.current_stream())
        self._ahead = {following: self._fetcher.submit(self._fetch, following)}
        return weights

    def _fetch(self, index: int) -> list[Tensor]:
        with self._copies or nullcontext():
            return [matrix.fetch() for matrix in self.layers[index][1]]
