"""The peak memory of a training run, and the settings with which it fits. It imports no torch."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.training import Execution, Lora, Train
from soupctl_reconcilers.llm.memory.dimensions import Dimensions
from soupctl_reconcilers.llm.methods import METHODS

_RUNTIME = 0.75e9
"""Python with torch and the libraries around it; on a GPU, the runtime's context and workspaces."""
_LAUNCHER = 0.25e9
"""`torch.distributed.run`, which imports torch."""
_SLACK = 1.15
"""What the allocator holds, for each byte of activations that is in use."""
_SCORE_COPIES = 2
_QUANTIZED_WIDTH = {"4bit": 0.52, "8bit": 1.0}

MOST_LOGITS = 2**26
"""At one time. Past this, the loss is computed in chunks."""
DECODED_TOKENS = 16_384
"""The most tokens in one batch of generation."""


@dataclass(frozen=True)
class Lengths:
    """In tokens, of the units that go through the model whole: a sequence, or a preference pair."""

    count: int
    shortest: int
    mean: float
    longest: int
    most_trained: int
    shared: int
    """The prefix that all of them have."""
    shared_trained: int
    per_row: float
    """Units, since a document or a conversation may take several."""
    most_per_row: int

    @classmethod
    def bound(cls, spec: Train) -> Self:
        """For rows that are all as long as `maxLength` allows, and all answer."""
        longest = spec.max_length * (2 if METHODS[spec.method].paired else 1)
        return cls(
            count=sys.maxsize,
            shortest=1,
            mean=longest,
            longest=longest,
            most_trained=longest,
            shared=0,
            shared_trained=0,
            per_row=1,
            most_per_row=longest,
        )


@dataclass(frozen=True)
class Device:
    is_cpu: bool
    precision: str
    free: int | None
    """Bytes, counting what this process holds already."""
    processes: int = 1
    """They share a CPU's memory, but have a GPU each."""


@dataclass(frozen=True)
class Fit:
    pack_tokens: int
    activation_checkpointing: bool
    peak: int


@dataclass(frozen=True)
class Footprint:
    dims: Dimensions
    spec: Train
    lora: Lora
    """The parent's, for a run that continues from one."""
    lengths: Lengths
    device: Device

    def fit(self, execution: Execution) -> Fit:
        """Halves the micro-batches, and then tries again with activation checkpointing."""
        room = execution.memory_gb * 1e9 if execution.memory_gb else self.device.free or math.inf
        for fit in self.candidates(execution):
            if fit.peak <= room:
                return fit
        raise SoupError(
            f"training needs about {gigabytes(fit.peak)} at the least, and "
            f"{'`memoryGb` allows' if execution.memory_gb else 'this machine has'} "
            f"{gigabytes(room)}",
            ", or ".join(self._advice(execution)),
            field=("spec", "execution", "memoryGb") if execution.memory_gb else ("spec", "train"),
        )

    def candidates(self, execution: Execution) -> Iterator[Fit]:
        asked = execution.activation_checkpointing
        for checkpointing in (False, True) if asked is None else (asked,):
            budget = execution.pack_tokens or pack_tokens(self.device.is_cpu)
            while budget:
                yield Fit(budget, checkpointing, self.peak(budget, checkpointing))
                budget //= 2

    def peak(self, budget: int, checkpointing: bool) -> int:
        working = max(self._activations(budget, checkpointing), self._sampling())
        training = self._adapter() + _SLACK * working
        each = _RUNTIME + self._weights() + max(training, self._loading())
        return round(self._copies * each + _LAUNCHER if self._copies > 1 else each)

    @property
    def _copies(self) -> int:
        return self.device.processes if self.device.is_cpu else 1

    @property
    def _width(self) -> int:
        return 4 if self.device.precision == "fp32" else 2

    def _weights(self) -> float:
        quantized = self.spec.quantization
        linear = sum(map(math.prod, self.dims.linear.values()))
        width = _QUANTIZED_WIDTH[quantized] if quantized else self._width
        return linear * width + (self.dims.parameters - linear) * self._width

    def _loading(self) -> float:
        """The files are mapped while they are converted."""
        converts = self.spec.quantization or self.dims.stored_width != self._width
        stored = self.dims.parameters * self.dims.stored_width
        return stored if (converts or self.dims.restacked) and self.device.is_cpu else 0

    def _adapter(self) -> float:
        """In fp32: the weights, their gradients, and AdamW's two moments.

        A parent is kept as the reference, and processes add up their gradients in a copy.
        """
        copies = 4 + bool(self.spec.parent) + (self.device.processes > 1)
        return 4 * self.dims.trainable(self.lora) * copies

    def _activations(self, budget: int, checkpointing: bool) -> float:
        dims, (tokens, trained) = self.dims, self._largest_micro_batch(budget)
        # On a CPU each block of queries has its own copy of the keys and values that it sees.
        copies = 1 + min(self.lengths.longest / 64, 8) / 2 if self.device.is_cpu else 1
        layer = 5 * dims.hidden + 2 * dims.queries + 4 * dims.inner + 2 * dims.keys * copies
        adapted = dims.adapted(self.lora)
        layer += sum(self._kept_by_update(*shape) for shape in adapted) / dims.layers
        held = dims.layers * dims.hidden + layer if checkpointing else dims.layers * layer
        logits = 3 * 4 * min(trained * dims.vocabulary, MOST_LOGITS)
        live = 1 if checkpointing else dims.layers
        # peft adds an update to a copy of the whole stack of experts, which backward needs again.
        experts = sum(map(math.prod, dims.adapted_experts(self.lora))) / dims.layers * (live + 2)
        scores = dims.keeps_scores * dims.heads * tokens**2 * (_SCORE_COPIES * live + 3)
        return (
            self._width * (tokens * (held + layer) + 2 * tokens**2 + experts) + 4 * scores + logits
        )

    def _kept_by_update(self, outputs: int, inputs: int) -> int:
        lora = self.lora
        dropout = 2 * inputs if lora.dropout else 0
        return lora.rank + dropout + (2 * outputs if lora.use_dora else 0)

    def _largest_micro_batch(self, budget: int) -> tuple[float, float]:
        """Its tokens, and those among them that need logits."""
        spec, lengths = self.spec, self.lengths
        units = min(spec.batch_size * lengths.most_per_row, lengths.count)
        trunk, shortest, longest = lengths.shared, lengths.shortest, lengths.longest
        if METHODS[spec.method].samples:
            units *= spec.generations
            trunk = longest - spec.max_new_tokens
        units = max(1, min(units, budget // max(1, shortest - trunk)))
        branches = max(longest - trunk, min(budget, units * (longest - trunk)))
        trained = min(units * lengths.most_trained, branches + units * lengths.shared_trained)
        return trunk + branches, trained

    def _sampling(self) -> float:
        if not METHODS[self.spec.method].samples:
            return 0
        longest, rows = self.lengths.longest, self.spec.batch_size * self.spec.generations
        tokens = max(longest, min(rows * longest, DECODED_TOKENS))
        return 2 * self._width * tokens * self.dims.layers * self.dims.keys

    def _advice(self, execution: Execution) -> Iterator[str]:
        if self._copies > 1:
            yield "lower `execution.processes`"
        if execution.activation_checkpointing is False:
            yield "allow `activationCheckpointing`"
        if self.spec.quantization != "4bit":
            yield "set `quantization: 4bit`"
        if self.device.precision == "fp32":
            yield "set `precision: bf16`"
        yield "use shorter rows or a smaller model"
        yield "raise `execution.memoryGb` to try it regardless"


def scoring_peak(dims: Dimensions) -> int:
    """In fp32, which is the most: the weights, their files, and one full batch of generation."""
    weights = dims.parameters * (4 + dims.stored_width)
    cache = 2 * 4 * DECODED_TOKENS * dims.layers * dims.keys
    return round(_RUNTIME + weights + _SLACK * cache)


def pack_tokens(on_cpu: bool) -> int:
    """Enough tokens in one pass to keep the device's matrix units busy."""
    return 512 if on_cpu else 2048


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
