"""Ever smaller ways to take a step, for when memory runs out in spite of the estimate."""

from typing import NamedTuple, Self

from peft import PeftModel

from soupctl_crds.adapter import Execution
from soupctl_reconcilers.llm.kernels import graphed_training, in_use, withdraw

_FEWEST_TOKENS = 32


class Way(NamedTuple):
    pack_tokens: int
    recomputes: bool
    has_graphs: bool

    def smaller(self, execution: Execution) -> Self | None:
        """Return the next to try. One that the manifest rules out is passed over."""
        if self.has_graphs:
            return self._replace(has_graphs=False)
        may_recompute = execution.activation_checkpointing is None and execution.offload == "none"
        is_small = self.pack_tokens < 16 * _FEWEST_TOKENS
        if is_small and may_recompute and not self.recomputes:
            return self._replace(recomputes=True)
        half = self.pack_tokens // 2
        return self._replace(pack_tokens=half) if half >= _FEWEST_TOKENS else None

    def impose(self, model: PeftModel) -> None:
        base = model.get_base_model()
        if not self.has_graphs:
            graphed_training.stop_replaying(base)
            withdraw(base, "graphed-decoding")
        if self.recomputes:
            model.gradient_checkpointing_enable()

    def __str__(self) -> str:
        recomputing = ", with activation checkpointing" * self.recomputes
        return f"packs of {self.pack_tokens:,} tokens{recomputing}, and no graphs"


def first_way(model: PeftModel, execution: Execution, pack_tokens: int) -> Way:
    """An offloaded layer recomputes its activations by itself."""
    recomputes = bool(execution.activation_checkpointing) and execution.offload == "none"
    return Way(pack_tokens, recomputes, any(name.startswith("graphed") for name in in_use(model)))
