"""Splits a batch into micro-batches, each one pass of the model, and computes their losses."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from soupctl_reconcilers.llm.data.prefix_tree import Nodes, forest
from soupctl_reconcilers.llm.data.sequence import Sequences, Tokens, distinct_tokens, shared_length
from soupctl_reconcilers.llm.memory import footprint

Layout = Literal["prefix-tree", "padded"]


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
        for tree in forest([sequence.ids for sequence in sequences], budget):
            inputs = tree.inputs(model.device, model.dtype)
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
    model: PreTrainedModel, inputs: dict[str, Any], micro: MicroBatch, temperature: float = 1
) -> tuple[Tensor, Any]:
    """Each trained token's cross-entropy, and the model's outputs.

    Where the logits would be too many, they are made a chunk at a time, and again for the gradient.
    """
    head = model.get_output_embeddings()
    rows = max(1, footprint.MOST_LOGITS // model.config.get_text_config().vocab_size)
    if len(micro.sources) > rows:
        states: list[Tensor] = []
        with head.register_forward_pre_hook(
            lambda _, given: states.append(given[0].flatten(0, -2))
        ):
            outputs = forward(model, inputs, micro.sources[:1])

        def logits(chunk: Tensor) -> Tensor:
            return _as_the_model_scales(head(chunk), model.config.get_text_config())

        def of_chunk(chunk: Tensor, targets: Tensor) -> Tensor:
            return _cross_entropy(logits(chunk), targets, temperature)

        chosen = states[0].index_select(0, micro.sources)
        if torch.allclose(logits(chosen[:1]).float(), outputs.logits[0].float(), atol=1e-4):
            chunks = zip(chosen.split(rows), micro.targets.split(rows), strict=True)
            return torch.cat(
                [checkpoint(of_chunk, *each, use_reentrant=False) for each in chunks]
            ), outputs
    outputs = forward(model, inputs, micro.sources)
    return _cross_entropy(outputs.logits.squeeze(0), micro.targets, temperature), outputs


def _cross_entropy(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    logits = logits.float() if temperature == 1 else logits.float() / temperature
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def _as_the_model_scales(logits: Tensor, config: Any) -> Tensor:
    """As Gemma, Cohere and Granite do. A model that does anything else gets its logits whole."""
    if cap := getattr(config, "final_logit_softcapping", None):
        return logits.div(cap).tanh().mul(cap)
    if scale := getattr(config, "logit_scale", None):
        return logits.mul(scale)
    return logits.div(getattr(config, "logits_scaling", None) or 1)


def forward(model: PreTrainedModel, inputs: dict[str, Any], sources: Tensor) -> Any:
    """Runs the model, with its output layer applied at `sources` only.

    A hook, unlike `logits_to_keep`, reaches across rows and works for every model; and unlike
    calling the layer ourselves, it keeps whatever scaling or capping the model puts after it.
    """

    def select(_: torch.nn.Module, arguments: tuple[Tensor]) -> Tensor:
        return arguments[0].flatten(0, -2).index_select(0, sources)[None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        return model(**{"use_cache": False, **inputs})


def _groups_in_trees(groups: Sequence[Sequences], budget: int) -> Iterator[list[int]]:
    members: list[int] = []
    size = trunk = 0
    for index in sorted(range(len(groups)), key=lambda i: groups[i][0].ids.tobytes()):
        ids = [sequence.ids for sequence in groups[index]]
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
        "input_ids": torch.as_tensor(ids, device=device),
        "attention_mask": torch.as_tensor(real, dtype=torch.long, device=device),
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
        torch.as_tensor(np.concatenate(sources), device=device),
        torch.as_tensor(np.concatenate(targets), dtype=torch.long, device=device),
        np.concatenate(owners),
    )
