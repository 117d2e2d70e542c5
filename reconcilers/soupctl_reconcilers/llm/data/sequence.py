"""Token ids, with the places where the model is taught."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from soupctl_reconcilers.records.record import Record

Ids = NDArray[np.int32]


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    ids: Ids
    trained: NDArray[np.bool_]
    """True where the token is predicted from those before it; so never at the first."""

    @classmethod
    def of(cls, prompt: Ids, answer: Ids | list[int]) -> Self:
        ids = np.concatenate([prompt, answer], dtype=np.int32)
        return cls(ids, np.arange(len(ids)) >= len(prompt))

    @property
    def context(self) -> Ids:
        """What the model has to read: nothing is predicted from the last token."""
        return self.ids[:-1]

    def __len__(self) -> int:
        return len(self.ids)


Sequences = tuple[Tokens, ...]
"""A row: one sequence, or several if its template renders a turn differently once it is past."""


@dataclass(frozen=True, slots=True)
class Example:
    """What a method trains on in one row."""

    chosen: Sequences = ()
    """What to make likelier, or the prompt alone for a method that samples its answers."""
    rejected: Sequences = ()
    record: Record | None = None
    """For rewards to read."""

    @property
    def sequences(self) -> Sequences:
        return self.chosen + self.rejected


def trained_tokens(sequences: Sequence[Tokens]) -> int:
    return sum(int(sequence.trained.sum()) for sequence in sequences)


def shared_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


def distinct_tokens(sequences: Sequence[Ids]) -> int:
    """The size of their prefix tree."""
    ordered = sorted(sequences, key=np.ndarray.tobytes)
    return sum(map(len, ordered)) - sum(shared_length(*pair) for pair in pairwise(ordered))
