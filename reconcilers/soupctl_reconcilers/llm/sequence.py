"""Token ids, with the places where the model is taught."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    ids: Ids
    trained: NDArray[np.bool_]
    """True where the token is predicted from those before it; so never at the first."""

    def __len__(self) -> int:
        return len(self.ids)


Example = tuple[Tokens, ...]
"""A row: one sequence, or several if its template renders a turn differently once it is past."""


def shared_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


def distinct_tokens(sequences: Sequence[Ids]) -> int:
    """The size of their prefix tree."""
    ordered = sorted(sequences, key=np.ndarray.tobytes)
    return sum(map(len, ordered)) - sum(shared_length(*pair) for pair in pairwise(ordered))
