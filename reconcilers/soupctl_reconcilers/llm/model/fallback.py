"""Finds out whether a model computes the same over a prefix tree as over padded rows."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.boundary import is_out_of_memory
from soupctl_reconcilers.llm.data.collator import Layout, collate, forward
from soupctl_reconcilers.llm.data.sequence import Ids, Tokens
from soupctl_reconcilers.llm.media import embedding

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}


def why_padded(model: PreTrainedModel, longest: int, sequences: Iterable[Ids] = ()) -> str | None:
    """Why sequences of up to `longest` tokens cannot take the tree; None if they can."""
    with _unrounded(model):
        found = why_config_pads(model, longest) or embedding.why_padded(model, sequences)
        return found or _from_probe(model)


def router_loss_weight(model: PreTrainedModel) -> float:
    config = model.config.get_text_config()
    counts = [getattr(config, name, None) for name in ("num_experts", "num_local_experts")]
    is_dense = 0 in counts
    routed = hasattr(config, "output_router_logits") and not is_dense
    return float(getattr(config, "router_aux_loss_coef", 0)) if routed else 0.0


def why_config_pads(model: PreTrainedModel, longest: int) -> str | None:
    config: Any = model.config.get_text_config()
    if set(getattr(config, "layer_types", None) or ()) - _ATTENTION:
        return "the model has recurrent or hybrid layers"
    for setting in ("sliding_window", "attention_chunk_size"):
        if (window := getattr(config, setting, None)) and window < longest:
            return f"the model's attention window ({window:,} tokens) is shorter than the rows"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("longrope", "dynamic"):
        # A pass picks its frequencies by its last position, and a shared prefix must get one kind.
        switch = rope.get("original_max_position_embeddings", config.max_position_embeddings)
        if switch < longest:
            return f"the model rescales its positions past {switch:,} tokens, as the rows reach"
    if not model.is_backend_compatible():
        return "the model does not use transformers' common attention, so may bias by position"
    return None


@contextmanager
def _unrounded(model: PreTrainedModel) -> Iterator[None]:
    """Layers of 8 bits round their inputs too, which magnifies the least difference."""

    def exact(layer: Any, inputs: tuple[torch.Tensor], _: object) -> torch.Tensor:
        weight = (layer.weight.data * layer.state.SCB[:, None] / 127).to(inputs[0].dtype)
        return torch.nn.functional.linear(inputs[0], weight, layer.bias)

    with ExitStack() as hooks:
        for layer in (each for each in model.modules() if type(each).__name__ == "Linear8bitLt"):
            hooks.enter_context(layer.register_forward_hook(exact))
        yield


@torch.no_grad()
def _from_probe(model: PreTrainedModel) -> str | None:
    try:
        tree = _probe_logits(model, "prefix-tree")
    except Exception as error:  # whatever a model makes of a mask that it did not expect
        if is_out_of_memory(error):
            raise
        return f"the model does not take a tree's mask and positions ({type(error).__name__})"
    padded = _probe_logits(model, "padded")
    if not (tree - padded).norm() <= machine.TOLERANCE[model.dtype] * padded.norm():
        return "a probe gave other logits over a tree than over padded rows"
    return None


def _probe_logits(model: PreTrainedModel, layout: Layout) -> torch.Tensor:
    """Two branches, so that one follows tokens that it must neither see nor count."""
    vocabulary = model.get_input_embeddings().num_embeddings
    ids = (np.arange(20, dtype=np.int32).reshape(2, 10) * 7 + 11) % vocabulary
    ids[1, :3] = ids[0, :3]
    sequences = [Tokens(row, np.arange(len(row)) > 3) for row in ids]
    (micro,) = collate(model, sequences, layout, ids.size)
    logits: torch.Tensor = forward(model, micro.inputs, micro.sources).logits[0].float()
    return logits[np.argsort(micro.owners, kind="stable")].diff()  # only differences matter
