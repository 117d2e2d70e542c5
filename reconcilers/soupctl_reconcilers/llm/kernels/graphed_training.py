"""A decoder whose forward and backward passes over a tree are replayed from CUDA graphs.

A graph has one shape, so a tree is padded to the next of a few sizes with nodes that no other sees.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from transformers import PreTrainedModel

from soupctl_reconcilers.llm.kernels import graphs, withdraw
from soupctl_reconcilers.llm.kernels.attention import is_compact
from soupctl_reconcilers.llm.memory.footprint import padded_size

_TREE = ("input_ids", "position_ids", "attention_mask")


def replay_passes(model: PreTrainedModel) -> bool:
    decoder = model.get_decoder()
    suits = hasattr(model, "peft_config") and decoder is not model and graphs.suits(model)
    if suits:
        decoder.forward = _Passes(model, decoder.forward)
    return suits


def stop_replaying(model: PreTrainedModel) -> None:
    """Its graphs go, and with them the memory that they hold."""
    decoder = model.get_decoder()
    if isinstance(decoder.forward, _Passes):
        decoder.forward = decoder.forward.stock
    withdraw(model, "graphed-training")


class _Passes:
    """Stands in for the decoder's `forward`."""

    def __init__(self, model: PreTrainedModel, stock: Callable[..., Any]) -> None:
        self._model, self._decoder, self.stock = model, model.get_decoder(), stock
        self._recorded: dict[int, _Pass] = {}
        self.unfinished: dict[object, _Pass] = {}
        """At most one, since all sizes keep their activations in the same memory."""

    def __call__(self, *arguments: Any, as_written: bool = False, **inputs: Any) -> Any:
        if as_written or not (torch.is_grad_enabled() and self._decoder.training):
            return self.stock(*arguments, **inputs)
        tensors = {name for name, value in inputs.items() if isinstance(value, Tensor)}
        is_tree = not arguments and tensors == set(_TREE) and is_compact(inputs["attention_mask"])
        if not (is_tree and (recorded := self._for(inputs))):
            stop_replaying(self._model)
            return self.stock(*arguments, **inputs)
        tree = torch.stack([inputs[name].flatten() for name in _TREE])
        states = _Replayed.apply(self, recorded, tree, *self.weights.values())
        return recorded.outputs(last_hidden_state=states)

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return {name: w for name, w in self._decoder.named_parameters() if w.requires_grad}

    @cached_property
    def gradients(self) -> Tensor:
        """Of all the weights, end to end. Every size's backward pass writes here."""
        return torch.cat([weight.detach().flatten() for weight in self.weights.values()])

    def _for(self, inputs: dict[str, Any]) -> "_Pass | None":
        size = padded_size(inputs["input_ids"].shape[1])
        if size not in self._recorded:
            if size > max(self._recorded, default=0):
                self._recorded.clear()  # Smaller ones fit into its memory, but not it into theirs.
            new = _Pass(self._decoder, self.weights, self.gradients, size, inputs)
            if not (self._recorded or self._can_record(new)):
                return None
            new.record(largest=next(iter(self._recorded.values()), None))
            self._recorded[size] = new
        return self._recorded[size]

    def _can_record(self, new: "_Pass") -> bool:
        """Checkpointing saves and restores the random state, which a recording forbids."""
        torch.cuda.empty_cache()
        return not self._model.is_gradient_checkpointing and graphs.rehearse(new.run)


class _Pass:
    """The two graphs for trees of one size."""

    def __init__(
        self,
        decoder: torch.nn.Module,
        weights: dict[str, Tensor],
        gradients: Tensor,
        size: int,
        inputs: dict[str, Any],
    ) -> None:
        self._decoder, self._gradients = decoder, gradients
        self._options = {name: value for name, value in inputs.items() if name not in _TREE}
        # Leaves of their own, since autograd ties the real ones to the stream that last used them.
        self._weights = {name: w.detach().requires_grad_() for name, w in weights.items()}
        self._padding = torch.zeros(len(_TREE), size, dtype=torch.long, device=gradients.device)
        self._padding[-1] = torch.arange(size, device=gradients.device)
        self._tree = self._padding.clone()

    def run(self) -> None:
        states = self._states()
        self._edge = torch.zeros_like(states)
        """Holds the states after a forward pass, and their gradient before a backward one."""
        self._differentiate(states)

    def record(self, largest: "_Pass | None") -> None:
        """The largest has been `run`. The others use its memory."""
        if largest:
            self._edge = largest._edge[:, : self._tree.shape[1]]
        states: list[Tensor] = []

        def forward() -> Tensor:
            states.append(self._states())
            return self._edge.copy_(states[0].detach())

        beside = largest._forward if largest else None
        self._forward: graphs.Recording = graphs.Recording(forward, beside)
        self._backward = graphs.Recording(lambda: self._differentiate(states.pop()), self._forward)

    def forward(self, tree: Tensor) -> Tensor:
        nodes = tree.shape[1]
        torch.cat([tree, self._padding[:, nodes:]], 1, out=self._tree)
        return self._forward.replay()[:, :nodes].clone()

    def backward(self, of_states: Tensor) -> list[Tensor | None]:
        self._edge.zero_()[:, : of_states.shape[1]] = of_states
        sizes = [math.prod(shape) for shape in self._shapes if shape is not None]
        pieces = iter(self._backward.replay().clone().split(sizes))
        return [None if shape is None else next(pieces).view(shape) for shape in self._shapes]

    def _states(self) -> Tensor:
        ids, depths, ends = self._tree
        tree = dict(zip(_TREE, (ids[None], depths[None], ends[None, None, None]), strict=True))
        inputs = self._options | tree | {"as_written": True}
        outputs = functional_call(self._decoder, self._weights, (), inputs)
        self.outputs: Callable[..., Any] = type(outputs)
        states: Tensor = outputs.last_hidden_state
        return states

    def _differentiate(self, states: Tensor) -> Tensor:
        """A weight that the pass does not reach gets no gradient, so that it does not decay."""
        weights = list(self._weights.values())
        each = torch.autograd.grad(states, weights, self._edge, allow_unused=True)
        self._shapes = [None if gradient is None else gradient.shape for gradient in each]
        reached = [gradient.flatten() for gradient in each if gradient is not None]
        return torch.cat(reached, out=self._gradients[: sum(map(len, reached))])


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, recorded: _Pass, tree: Tensor, *_: Tensor) -> Tensor:
        ctx.passes, passes.unfinished = passes, {ctx: recorded}
        return recorded.forward(tree)

    @staticmethod
    def backward(ctx: Any, of_states: Tensor) -> tuple[Tensor | None, ...]:
        assert ctx in ctx.passes.unfinished, "a later pass has overwritten its activations"
        return None, None, None, *ctx.passes.unfinished.pop(ctx).backward(of_states)
