"""The media that this process has met, and the numbers that stand for them in a row's ids."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch import Tensor

from soupctl_reconcilers.llm.data.sequence import Ids
from soupctl_reconcilers.records.record import Medium

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.media.processing import Processor


@dataclass(frozen=True, eq=False)
class Item:
    """One medium as one base takes it."""

    processor: "Processor"
    medium: Medium
    token: int
    """The placeholder in the vocabulary."""
    length: int
    """How many of those it takes."""
    values: int
    """The size of what its encoder is given."""
    token_types: dict[str, int] = field(default_factory=dict)
    """What such inputs of the model hold at its positions."""
    grids: dict[str, Tensor] = field(default_factory=dict)
    """The shapes from which the model works out its positions."""


ITEMS: dict[int, Item] = {}
"""By the number that stands for each."""


def items_in(ids: Ids) -> list[Item]:
    """Return the media that these ids stand for, in their order and as often as they come."""
    standing, found = ids[ids < 0], []
    while len(standing):
        found.append(item := ITEMS[int(standing[0])])
        standing = standing[item.length :]
    return found


def with_placeholders(ids: Ids) -> Ids:
    """Return them as the tokenizer has them."""
    plain = ids.copy()
    plain[ids < 0] = [ITEMS[number].token for number in ids[ids < 0].tolist()]
    return plain
