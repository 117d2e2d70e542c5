"""The training methods, with what a plan must know of each. It imports no torch."""

from dataclasses import dataclass

from soupctl_crds.training import Method


@dataclass(frozen=True)
class Traits:
    objective: str
    """Its class, in the module of `train/methods/` that has the method's name."""
    layouts: tuple[str, ...]
    """The layouts of data that it learns from."""
    paired: bool = False
    """A row's chosen and rejected answers go through the model together."""
    samples: bool = False
    """It generates the answers that it trains on."""


METHODS: dict[Method, Traits] = {
    "sft": Traits("SFT", ("conversation",)),
    "pretrain": Traits("Pretrain", ("text",)),
    "dpo": Traits("DPO", ("preference",), paired=True),
    "orpo": Traits("ORPO", ("preference",), paired=True),
    "kto": Traits("KTO", ("preference", "labelled"), paired=True),
    "grpo": Traits("GRPO", ("conversation",), samples=True),
}
