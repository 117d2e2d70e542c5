"""How a kind asks who approved what its manifest says. The engine asks git and the forge."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from soupctl_crds.address import Address
from soupctl_reconcilers.contract.resource import Node
from soupctl_reconcilers.outputs.channel import Approval


@dataclass(frozen=True)
class Review:
    """Of one commit."""

    commit: str | None
    """None for an edit that is not committed."""
    approval: Approval | None = None
    """None if no merged pull request brought it in."""
    is_proposed: bool = False
    """It has not reached the default branch, so a pull request may yet bring it there."""


class Reviews(Protocol):
    def of(self, address: Address, asks: Callable[[Node[Any]], object], role: str) -> list[Review]:
        """Return that of the commit since which the resource `asks` for what it does now.

        Those of later commits follow that changed what its input in that `role` is made from.
        """
