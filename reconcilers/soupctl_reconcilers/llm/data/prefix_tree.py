"""Lays sequences out as a prefix tree, in which each distinct prefix appears once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel

from soupctl_reconcilers.llm.data.sequence import Ids, shared_length
from soupctl_reconcilers.llm.kernels.attention import tree_mask
from soupctl_reconcilers.llm.machine import upload

Nodes = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered depth first, so a node's descendants are the run that follows it."""

    ids: Ids
    depths: Nodes
    paths: list[Nodes]
    """For each sequence, the node of each of its tokens."""
    members: list[int]
    """For each sequence, its index among those given to `forest`."""

    @classmethod
    def of(cls, sequences: Sequence[Ids], members: list[int]) -> Self:
        """The members must be in lexicographic order."""
        ids, depths, paths = [], [], []
        previous, path, size = np.empty(0, np.int32), np.empty(0, np.int64), 0
        for member in members:
            sequence = sequences[member]
            shared = shared_length(previous, sequence)
            ids.append(sequence[shared:])
            depths.append(np.arange(shared, len(sequence)))
            path = np.concatenate([path[:shared], size + np.arange(len(ids[-1]))])
            paths.append(path)
            previous, size = sequence, size + len(ids[-1])
        return cls(np.concatenate(ids), np.concatenate(depths), paths, members)

    def inputs(self, model: PreTrainedModel, known: int = 0) -> dict[str, Any]:
        """The model's arguments: positions are depths, and a node attends to its ancestors only.

        They leave out the first `known` nodes, whose keys and values the model gets from a cache.
        """
        last_descendant = np.empty(len(self.ids), np.int64)
        for path in self.paths:
            last_descendant[path] = path[-1]
        return {
            "input_ids": upload(self.ids[known:], model.device)[None],
            "position_ids": upload(self.depths[known:], model.device)[None],
            "attention_mask": tree_mask(model, upload(last_descendant, model.device), known),
        }


def forest(sequences: Sequence[Ids], budget: int) -> Iterator[Tree]:
    """Trees that hold all the sequences, each with at most `budget` nodes beyond its trunk.

    The trunk is what all of a tree's sequences share. Leaving it out of the count lets rows share
    a prefix that is itself longer than the budget.
    """
    members: list[int] = []
    size = trunk = 0
    for index in sorted(range(len(sequences)), key=lambda i: sequences[i].tobytes()):
        sequence = sequences[index]
        if members:
            shared = shared_length(sequences[members[-1]], sequence)
            size, trunk = size + len(sequence) - shared, min(trunk, shared)
            if size - trunk > budget:
                yield Tree.of(sequences, members)
                members = []
        if not members:
            size = trunk = len(sequence)
        members.append(index)
    if members:
        yield Tree.of(sequences, members)
