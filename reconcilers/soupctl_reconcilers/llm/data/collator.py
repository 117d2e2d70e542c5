"""Splits a batch into micro-batches, each one pass of the model, and computes their losses."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from soupctl_reconcilers.llm.data.prefix_tree import Nodes, forest
from soupctl_reconcilers.llm.data.sequence import Sequences, Tokens, distinct_tokens, shared_length
from soupctl_reconcilers.llm.kernels import in_use, loss
from soupctl_reconcilers.llm.machine import upload
from soupctl_reconcilers.llm.media.embedding import embedded
from soupctl_reconcilers.llm.memory import footprint

Layout = Literal["prefix-tree", "padded"]

_scales_as_known = WeakKeyDictionary[torch.nn.Module, bool]()
"""For each output layer, whether what its model does next is `_as_the_model_scales`."""


@dataclass(frozen=True)
class MicroBatch:
    """A model's arguments, and one entry in each of the other fields for every trained token."""

    inputs: dict[str, Any]
    sources: Tensor
    """The place that predicts it, counting through the flattened inputs."""
    targets: Tensor
    owners: Nodes
    """The index of its sequence in the batch."""


def collate(
    model: PreTrainedModel, sequences: Sequence[Tokens], layout: Layout, budget: int
) -> Iterator[MicroBatch]:
    if layout == "prefix-tree":
        for tree in forest([sequence.context for sequence in sequences], budget):
            inputs = tree.inputs(model)
            yield _micro_batch(inputs, sequences, tree.members, tree.paths)
    else:
        for members in _of_like_length(sequences, budget):
            yield _padded(sequences, members, model.device)


def collate_groups(
    model: PreTrainedModel, groups: Sequence[Sequences], layout: Layout, budget: int
) -> Iterator[tuple[list[int], MicroBatch]]:
    """They part no group. Each comes with its groups, whose sequences `owners` counts through."""
    gather = _groups_in_trees if layout == "prefix-tree" else _groups_in_rectangles
    for members in gather(groups, budget):
        sequences = [sequence for member in members for sequence in groups[member]]
        (micro,) = collate(model, sequences, layout, sys.maxsize)
        yield members, micro


def token_losses(model: PreTrainedModel, micro: MicroBatch) -> Tensor:
    return token_nll(model, micro.inputs, micro)[0]


def token_nll(
    model: PreTrainedModel,
    inputs: dict[str, Any],
    micro: MicroBatch,
    temperature: float = 1,
    most_logits: int | None = None,
) -> tuple[Tensor, Any]:
    """Each trained token's cross-entropy, and the model's outputs.

    Where the logits would be too many, they are made a chunk at a time.
    """
    head, config = model.get_output_embeddings(), model.config.get_text_config()
    rows = max(1, (most_logits or footprint.MOST_LOGITS) // config.vocab_size)
    if len(micro.sources) > rows and _scales_as_known.get(head, True):
        states: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, given: states.append(given[0])):
            outputs = forward(model, inputs, micro.sources[:1])
        chosen = states[0].flatten(0, -2).index_select(0, micro.sources)

        def logits(chunk: Tensor) -> Tensor:
            return _as_the_model_scales(head(chunk), config)

        def of_chunk(chunk: Tensor, targets: Tensor) -> Tensor:
            return _cross_entropy(model, logits(chunk), targets, temperature)

        if head not in _scales_as_known:
            ours, theirs = logits(chosen[:1]).float(), outputs.logits[0].float()
            _scales_as_known[head] = torch.allclose(ours, theirs, atol=1e-4, equal_nan=True)
        if _scales_as_known[head]:
            is_frozen = not any(weight.requires_grad for weight in head.parameters())
            fuses = is_frozen and chosen.requires_grad and "fused-loss" in in_use(model)
            chunked = loss.fused if fuses else loss.recomputed
            return chunked(of_chunk, chosen, micro.targets, rows), outputs
    outputs = forward(model, inputs, micro.sources)
    return _cross_entropy(model, outputs.logits.squeeze(0), micro.targets, temperature), outputs


def _cross_entropy(
    model: PreTrainedModel, logits: Tensor, targets: Tensor, temperature: float
) -> Tensor:
    logits = logits if temperature == 1 else logits.float() / temperature
    if "fused-loss" in in_use(model):
        return loss.cross_entropy(logits, targets)
    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")


def _as_the_model_scales(logits: Tensor, config: Any) -> Tensor:
    """As Gemma, Cohere and Granite do. A model that does anything else gets its logits whole."""
    if cap := getattr(config, "final_logit_softcapping", None):
        return logits.div(cap).tanh().mul(cap)
    if scale := getattr(config, "logit_scale", None):
        return logits.mul(scale)
    divisor = getattr(config, "logits_scaling", None)
    return logits.div(divisor) if divisor else logits


def forward(model: PreTrainedModel, inputs: dict[str, Any], sources: Tensor) -> Any:
    """Runs the model, with its output layer applied at `sources` only.

    A hook, unlike `logits_to_keep`, reaches across rows and works for every model; and unlike
    calling the layer ourselves, it keeps whatever scaling or capping the model puts after it.
    """

    def select(_: torch.nn.Module, arguments: tuple[Tensor]) -> Tensor:
        return arguments[0].flatten(0, -2).index_select(0, sources)[None]

    head = model.get_output_embeddings()
    with embedded(model, inputs) as given, head.register_forward_pre_hook(select):
        return model(**{"use_cache": False, **given})


def _groups_in_trees(groups: Sequence[Sequences], budget: int) -> Iterator[list[int]]:
    members: list[int] = []
    size = trunk = 0
    for index in sorted(range(len(groups)), key=lambda i: groups[i][0].ids.tobytes()):
        ids = [sequence.context for sequence in groups[index]]
        nodes, stem = distinct_tokens(ids), min(shared_length(ids[0], other) for other in ids)
        if members:
            shared = shared_length(groups[members[-1]][0].ids, ids[0])
            size, trunk = size + nodes - shared, min(trunk, shared, stem)
            if size - trunk > budget:
                yield members
                members = []
        if not members:
            size, trunk = nodes, stem
        members.append(index)
    if members:
        yield members


def _groups_in_rectangles(groups: Sequence[Sequences], budget: int) -> Iterator[list[int]]:
    tallest = max(map(len, groups))
    return _of_like_length([max(group, key=len) for group in groups], budget // tallest)


def _of_like_length(sequences: Sequence[Tokens], budget: int) -> Iterator[list[int]]:
    waiting = sorted(range(len(sequences)), key=lambda i: -len(sequences[i]))
    start = 0
    while start < len(waiting):
        rows = max(1, budget // len(sequences[waiting[start]]))
        yield waiting[start : start + rows]
        start += rows


def _padded(sequences: Sequence[Tokens], members: list[int], device: torch.device) -> MicroBatch:
    """Padding goes on the right and is masked by position, so its token does not matter."""
    lengths = np.array([len(sequences[member]) for member in members])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(real.shape, np.int64)
    ids[real] = np.concatenate([sequences[member].ids for member in members])
    inputs = {
        "input_ids": upload(ids, device),
        "attention_mask": upload(real, device),
    }
    return _micro_batch(inputs, sequences, members, list(np.arange(ids.size).reshape(ids.shape)))


def _micro_batch(
    inputs: dict[str, Any], sequences: Sequence[Tokens], members: list[int], places: list[Nodes]
) -> MicroBatch:
    sources, targets, owners = [], [], []
    for member, place in zip(members, places, strict=True):
        trained = np.flatnonzero(sequences[member].trained)
        sources.append(place[trained - 1])
        targets.append(sequences[member].ids[trained])
        owners.append(np.full(len(trained), member))
    device = inputs["input_ids"].device
    return MicroBatch(
        inputs,
        upload(np.concatenate(sources), device),
        upload(np.concatenate(targets), device),
        np.concatenate(owners),
    )
