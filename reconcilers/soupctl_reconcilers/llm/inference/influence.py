"""Each row's gradient for an adapter's B matrices, sketched so that rows can be compared.

It is the part that arises at the row's own answer tokens. No other row of a prefix tree shares
those, so one backward pass over a whole pack gives every row's.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.data.collator import Layout, MicroBatch, collate, token_losses
from soupctl_reconcilers.llm.data.encoder import encode_rows, encoder_for
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.fallback import why_padded
from soupctl_reconcilers.llm.model.loading import load_model
from soupctl_reconcilers.records.record import Row

_SKETCH = 16
"""Each layer's outputs, and its rank if that is larger, are projected down to this many."""


def unit(sketches: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(sketches / np.linalg.norm(sketches, axis=1, keepdims=True).clip(1e-12))


class Gradients:
    @quiet()
    def __init__(self, base: Base, adapter: Path) -> None:
        self._encoder, self._model = encoder_for(base), load_model(base, machine.precision("auto"))
        lora.load(self._model, adapter)
        self._layers = [layer for layer in self._model.modules() if type(layer) is LoraLinear]
        if not self._layers:
            raise SoupError("this adapter has no linear layers to take gradients of", "")
        lots, device = torch.Generator().manual_seed(0), self._model.device
        sizes = sorted(
            {size for layer in self._layers for size in layer.lora_B["default"].weight.shape}
        )
        self._projections = {
            size: (
                torch.randn(size, _SKETCH, generator=lots) / _SKETCH**0.5
                if size > _SKETCH
                else torch.eye(size)
            ).to(device)
            for size in sizes
        }

    def directions(self, wrong: Sequence[Row], right: Sequence[Row]) -> NDArray[np.float32]:
        """For each pair, of length 1: the gradient of a step that favours the wrong answer."""
        return unit(self.of(wrong)[0] - self.of(right)[0])

    @quiet()
    def of(self, rows: Sequence[Row]) -> tuple[NDArray[np.float32], list[float]]:
        """A sketch and a loss for each row."""
        examples = [example for _, example in encode_rows(rows, self._encoder.sequences)]
        sequences = [sequence for example in examples for sequence in example]
        row_of = np.repeat(np.arange(len(rows)), list(map(len, examples)))
        longest, ids = max(map(len, sequences)), (each.ids for each in sequences)
        layout: Layout = "padded" if why_padded(self._model, longest, ids) else "prefix-tree"
        sketches, losses = None, torch.zeros(len(rows))
        for micro in collate(self._model, sequences, layout, machine.pack_tokens()):
            owners = torch.as_tensor(row_of[micro.owners])
            by_token, loss = self._of_tokens(micro)
            sketches = torch.zeros(len(rows), by_token.shape[1]) if sketches is None else sketches
            sketches.index_add_(0, owners, by_token)
            losses.index_add_(0, owners, loss)
        assert sketches is not None
        return sketches.numpy(), losses.tolist()

    def _of_tokens(self, micro: MicroBatch) -> tuple[Tensor, Tensor]:
        """Rows with one prompt share the place that predicts their first token."""
        seen: list[tuple[Tensor, Tensor]] = []

        def note(_: object, inputs: tuple[Tensor], output: Tensor) -> None:
            seen.append((self._sketched(inputs[0].detach(), micro), output.requires_grad_()))

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.lora_B["default"].register_forward_hook(note))
            losses = token_losses(self._model, micro)
        gradients = torch.autograd.grad(
            losses.sum(), [output for _, output in seen], allow_unused=True, materialize_grads=True
        )
        parts = [
            (self._sketched(gradient, micro)[:, :, None] * middle[:, None, :]).flatten(1)
            for (middle, _), gradient in zip(seen, gradients, strict=True)
        ]
        _, place, sharers = micro.sources.unique(return_inverse=True, return_counts=True)
        return (torch.cat(parts, 1) / sharers[place, None]).cpu(), losses.detach().cpu()

    def _sketched(self, values: Tensor, micro: MicroBatch) -> Tensor:
        return values.flatten(0, -2)[micro.sources].float() @ self._projections[values.shape[-1]]
