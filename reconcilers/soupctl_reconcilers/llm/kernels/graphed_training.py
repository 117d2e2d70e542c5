"""A decoder whose forward and backward passes over a tree are replayed from CUDA graphs.

A graph has one shape, so a tree is padded to the next of a few sizes with nodes that no other sees.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from transformers import PreTrainedModel

from soupctl_reconcilers.llm.kernels import graphs, withdraw
from soupctl_reconcilers.llm.kernels.attention import is_compact

_TREE = ("input_ids", "position_ids", "attention_mask")
_LEAST_STEP = 64
_SIZES_PER_DOUBLING = 8


def replay_passes(model: PreTrainedModel) -> bool:
    decoder = model.get_decoder()
    suits = hasattr(model, "peft_config") and decoder is not model and graphs.stays_in_place(model)
    if suits:
        decoder.forward = _Passes(model, decoder.forward)
    return suits


def padded_size(nodes: int) -> int:
    step = max(_LEAST_STEP, 2 ** (nodes.bit_length() - 1) // _SIZES_PER_DOUBLING)
    return nodes + -nodes % step


class _Passes:
    """Stands in for the decoder's `forward`."""

    def __init__(self, model: PreTrainedModel, stock: Callable[..., Any]) -> None:
        self._model, self._decoder, self._stock = model, model.get_decoder(), stock
        self._recorded: dict[int, _Pass] = {}
        self.unfinished: dict[object, _Pass] = {}
        """At most one, since all sizes keep their activations in the same memory."""

    def __call__(self, *arguments: Any, as_written: bool = False, **inputs: Any) -> Any:
        if as_written or not (torch.is_grad_enabled() and self._decoder.training):
            return self._stock(*arguments, **inputs)
        tensors = {name for name, value in inputs.items() if isinstance(value, Tensor)}
        is_tree = not arguments and tensors == set(_TREE) and is_compact(inputs["attention_mask"])
        if not (is_tree and (recorded := self._for(inputs))):
            self._decoder.forward = self._stock
            withdraw(self._model, "graphed-training")
            return self._stock(*arguments, **inputs)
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
            new.record(beside=next(iter(self._recorded.values()), None))
            self._recorded[size] = new
        return self._recorded[size]

    def _can_record(self, new: "_Pass") -> bool:
        """Checkpointing saves and restores the random state, which a recording forbids."""
        torch.cuda.empty_cache()
        return not self._model.is_activation_checkpointing and graphs.rehearse(new.run)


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
        self._differentiate(states, torch.zeros_like(states))

    def record(self, beside: "_Pass | None") -> None:
        other = beside._forward if beside else None
        self._forward: graphs.Recording = graphs.Recording(self._states, other)
        states, self._of_states = self._forward.result, torch.zeros_like(self._forward.result)
        work = partial(self._differentiate, states, self._of_states)
        self._backward = graphs.Recording(work, self._forward)

    def forward(self, tree: Tensor) -> Tensor:
        nodes = tree.shape[1]
        torch.cat([tree, self._padding[:, nodes:]], 1, out=self._tree)
        return self._forward.replay()[:, :nodes].clone()

    def backward(self, of_states: Tensor) -> list[Tensor]:
        self._of_states.zero_()[:, : of_states.shape[1]] = of_states
        weights = self._weights.values()
        pieces = self._backward.replay().clone().split([weight.numel() for weight in weights])
        return [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]

    def _states(self) -> Tensor:
        ids, depths, ends = self._tree
        tree = dict(zip(_TREE, (ids[None], depths[None], ends[None, None, None]), strict=True))
        inputs = self._options | tree | {"as_written": True}
        outputs = functional_call(self._decoder, self._weights, (), inputs)
        self.outputs: Callable[..., Any] = type(outputs)
        states: Tensor = outputs.last_hidden_state
        return states

    def _differentiate(self, states: Tensor, of_states: Tensor) -> Tensor:
        weights = list(self._weights.values())
        each = torch.autograd.grad(states, weights, of_states, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in each], out=self._gradients)


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, recorded: _Pass, tree: Tensor, *_: Tensor) -> Tensor:
        ctx.passes, passes.unfinished = passes, {ctx: recorded}
        return recorded.forward(tree)

    @staticmethod
    def backward(ctx: Any, of_states: Tensor) -> tuple[Tensor | None, ...]:
        assert ctx in ctx.passes.unfinished, "a later pass has overwritten its activations"
        return None, None, None, *ctx.passes.unfinished.pop(ctx).backward(of_states)
