"""Splits a batch into micro-batches, each one pass of the model, and computes their losses."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from soupctl_reconcilers.llm.data.prefix_tree import Nodes, forest
from soupctl_reconcilers.llm.data.sequence import Sequences, Tokens, distinct_tokens, shared_length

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
    return token_nll(forward(model, micro.inputs, micro.sources), micro)


def token_nll(outputs: Any, micro: MicroBatch, temperature: float = 1) -> Tensor:
    logits = outputs.logits.squeeze(0).float()
    if temperature != 1:
        logits = logits / temperature
    return torch.nn.functional.cross_entropy(logits, micro.targets, reduction="none")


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
