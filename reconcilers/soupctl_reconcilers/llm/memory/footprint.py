"""The peak memory of a training run, and the settings with which it fits. It imports no torch."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.execution import Execution, Offload
from soupctl_crds.training import Lora, Train
from soupctl_reconcilers.hardware import capacity, host
from soupctl_reconcilers.llm.memory.dimensions import Dimensions
from soupctl_reconcilers.llm.methods import METHODS

_RUNTIME = 0.75e9
"""Python with torch and the libraries around it; on a GPU, the runtime's context and workspaces."""
_LAUNCHER = 0.25e9
"""`torch.distributed.run`, which imports torch."""
_SLACK = 1.15
"""What the allocator holds, for each byte of activations that is in use."""
_SCORE_COPIES, _PASSING_SCORES = 2, 8
"""Of attention's scores: kept by each layer, and made and freed within one, with the gaps left."""
_NORM_COPIES = 3
_PER_VALUE_OF_A_MEDIUM = 32
"""The numbers that one layer of a frozen encoder holds, for each that it is given."""
_STREAMED_LAYERS = 3
"""The one that runs, the next, and the last or a file's mapped pages."""
_GATHERED_LAYERS = 4
"""The one that runs and the next, each with the buffer that it is gathered in."""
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
    largest_medium: int = 0
    """The most values that the encoder is given for one image or clip."""

    @classmethod
    def least(cls) -> Self:
        """For one row of one token."""
        return cls(1, 1, 1, 1, 1, 0, 0, 1, 1)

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
    half: str = "bf16"
    """The format of 16 bits to advise."""

    @classmethod
    def here(cls, precision: str = "auto", processes: int = 1) -> Self:
        """As far as that can be told without torch, so with no GPU's memory."""
        accelerator = host.accelerator()
        is_cpu = accelerator == "cpu"
        if precision == "auto":
            native = capacity.has_bf16() if is_cpu else accelerator != "mps"
            precision = "bf16" if native else "fp32"
        return cls(is_cpu, precision, capacity.free_memory() if is_cpu else None, processes)

    @property
    def width(self) -> int:
        return 4 if self.precision == "fp32" else 2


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
        if fit := self._first_that_fits(execution):
            return fit
        least = min(fit.peak for fit in self.candidates(execution))
        raise SoupError(
            f"training needs about {gigabytes(least)} at the least, and "
            f"{'`memoryGb` allows' if execution.memory_gb else 'this machine has'} "
            f"{gigabytes(room(execution, self.device.free))}",
            ", or ".join(self._advice(execution)),
            field=("spec", "execution", "memoryGb") if execution.memory_gb else ("spec", "train"),
        )

    def candidates(self, execution: Execution) -> Iterator[Fit]:
        asked = execution.activation_checkpointing if execution.offload == "none" else True
        for checkpointing in (False, True) if asked is None else (asked,):
            budget = execution.pack_tokens or pack_tokens(self.device.is_cpu)
            while budget:
                yield Fit(budget, checkpointing, self._peak(execution, budget, checkpointing))
                budget //= 2

    def _first_that_fits(self, execution: Execution) -> Fit | None:
        most = room(execution, self.device.free)
        return next((fit for fit in self.candidates(execution) if fit.peak <= most), None)

    def _peak(self, execution: Execution, budget: int, checkpointing: bool) -> int:
        phases: tuple[float, ...] = self._activations(budget, checkpointing), self._sampling()
        phases += (_PER_VALUE_OF_A_MEDIUM * self.device.width * self.lengths.largest_medium,)
        working = max(phases) if self.device.is_cpu else sum(phases)  # A graph keeps its memory.
        training = self._adapter() + _SLACK * working
        mapped = self._loading(execution)
        stay_mapped = not (self._converts or execution.spreads_the_base)
        beside = training + mapped if stay_mapped else max(training, mapped)
        each = _RUNTIME + self._weights(execution) + beside
        return round(self._copies * each + _LAUNCHER if self._copies > 1 else each)

    @property
    def _copies(self) -> int:
        return self.device.processes if self.device.is_cpu else 1

    @property
    def _converts(self) -> bool:
        return bool(self.spec.quantization) or self.dims.stored_width != self.device.width

    def _weights(self, execution: Execution) -> float:
        dims = self.dims
        if quantized := self.spec.quantization:
            linear = sum(map(math.prod, dims.linear.values()))
            return (
                linear * _QUANTIZED_WIDTH[quantized]
                + (dims.parameters - linear) * self.device.width
            )
        held = _held(dims, execution.offload, self.device)
        if execution.shard:
            share = 1 / self.device.processes + _GATHERED_LAYERS / dims.layers
            held += dims.layered * (share - 1)
        return held * self.device.width

    def _loading(self, execution: Execution) -> float:
        """The files are mapped while they are copied, and while any weight is left in them."""
        dims = self.dims
        if not (self.device.is_cpu and (self._converts or dims.restacked)):
            return 0
        left_in_files = dims.layered - dims.restacked if execution.spreads_the_base else 0
        return (dims.parameters - left_in_files) * dims.stored_width

    def _adapter(self) -> float:
        """In fp32: the weights, their gradients, and AdamW's two moments.

        A parent is kept as the reference, and processes add up their gradients in a copy. A
        GPU's graphs have the gradients three times more: one by one, end to end, and handed out.
        """
        copies = 4 + bool(self.spec.parent) + (self.device.processes > 1)
        copies += 0 if self.device.is_cpu else 3
        return 4 * self.dims.trainable(self.lora) * copies

    def _activations(self, budget: int, checkpointing: bool) -> float:
        dims, (tokens, trained) = self.dims, self._largest_micro_batch(budget)
        copies = 2 + _NORM_COPIES * dims.normalises_heads
        layer: float = 5 * dims.hidden + 4 * dims.inner + copies * (dims.queries + dims.keys)
        adapted = dims.adapted(self.lora)
        layer += sum(self._kept_by_update(*shape) for shape in adapted) / dims.layers
        held = dims.layers * dims.hidden + layer if checkpointing else dims.layers * layer
        logits = 3 * 4 * min(trained * dims.vocabulary, MOST_LOGITS)
        live = 1 if checkpointing else dims.layers
        # peft adds an update to a copy of the whole stack of experts, which backward needs again.
        experts = sum(map(math.prod, dims.adapted_experts(self.lora))) / dims.layers * (live + 2)
        of_scores = _SCORE_COPIES * live + _PASSING_SCORES
        scores = dims.keeps_scores * dims.heads * tokens**2 * of_scores
        return (
            self.device.width * (tokens * (held + layer) + 2 * tokens**2 + experts)
            + 4 * scores
            + logits
        )

    def _kept_by_update(self, outputs: int, inputs: int) -> float:
        """For DoRA and quantized layers peft's own code runs, which works on a copy in fp32."""
        lora, widening = self.lora, 4 / self.device.width
        dropout = 2 * inputs if lora.dropout else 0
        if not (lora.use_dora or self.spec.quantization):
            return lora.rank + dropout
        copy = inputs if widening > 1 and not lora.dropout else 0
        return widening * (lora.rank + dropout + copy + (2 * outputs if lora.use_dora else 0))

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
        nodes = trunk + branches
        return nodes if self.device.is_cpu else padded_size(nodes), trained

    def _sampling(self) -> float:
        if not METHODS[self.spec.method].samples:
            return 0
        longest, rows = self.lengths.longest, self.spec.batch_size * self.spec.generations
        tokens = max(longest, min(rows * longest, DECODED_TOKENS))
        return 2 * self.device.width * tokens * self.dims.layers * self.dims.keys

    def _advice(self, execution: Execution) -> Iterator[str]:
        """Each setting that by itself would make the run fit."""
        spec, device = self.spec, self.device

        def executed(**changes: object) -> Fit | None:
            return self._first_that_fits(execution.model_copy(update=changes))

        if execution.activation_checkpointing is False and executed(activation_checkpointing=None):
            yield "allow `activationCheckpointing`"
        alone = replace(self, device=replace(device, processes=1))
        if self._copies > 1 and alone._first_that_fits(execution):
            yield "lower `execution.processes`"
        if not (spec.quantization or self.lora.use_dora or execution.shard):
            if device.processes > 1 and execution.offload == "none" and executed(shard=True):
                yield "set `execution.shard: true`"
            offload = "disk" if device.is_cpu else "cpu"
            if executed(offload=offload):
                yield f"set `execution.offload: {offload}`"
        quantized = replace(self, spec=spec.model_copy(update={"quantization": "4bit"}))
        if not execution.spreads_the_base and quantized._first_that_fits(execution):
            yield "set `quantization: 4bit`"
        if replace(self, device=replace(device, precision=device.half))._first_that_fits(execution):
            yield f"set `precision: {device.half}`"
        yield "use shorter rows or a smaller model"
        yield "raise `execution.memoryGb` to try it regardless"


@dataclass(frozen=True)
class Scoring:
    """How a base is held while it answers."""

    offload: Offload
    has_room_to_merge: bool
    peak: int

    @classmethod
    def of(cls, dims: Dimensions, execution: Execution, device: Device) -> Self:
        """A base that does not fit is offloaded unasked, which leaves its scores as they are."""
        width, most = device.width, room(execution, device.free)
        weights = dims.parameters * width
        cache = _SLACK * 2 * width * DECODED_TOKENS * dims.layers * dims.keys
        offload = execution.offload
        if offload == "none" and _RUNTIME + weights + cache > most:
            offload = "disk"
        merges = offload == "none" and _RUNTIME + 2 * weights + cache <= most
        files = dims.parameters * dims.stored_width if offload == "none" else 0
        return cls(
            offload, merges, round(_RUNTIME + _held(dims, offload, device) * width + files + cache)
        )


def require_room_on_the_host(
    dims: Dimensions, execution: Execution, device: Device, free: int | None
) -> None:
    """Beside a GPU, each process pins a copy of the offloaded layers."""
    needed = dims.layered * device.width * device.processes
    if execution.offload == "cpu" and not device.is_cpu and free and needed > free:
        raise SoupError(
            f"`offload: cpu` needs {gigabytes(needed)} of the host's memory, which has "
            f"{gigabytes(free)}",
            "set `execution.offload: disk`",
            field=("spec", "execution", "offload"),
        )


def room(execution: Execution, free: int | None) -> float:
    return execution.memory_gb * 1e9 if execution.memory_gb else free or math.inf


def _held(dims: Dimensions, offload: Offload, device: Device) -> float:
    """The weights in the device's memory at one time."""
    if offload == "none":
        return dims.parameters
    elsewhere = 0 if offload == "cpu" and device.is_cpu else 1
    return dims.parameters + dims.layered * (_STREAMED_LAYERS / dims.layers - elsewhere)


def pack_tokens(on_cpu: bool) -> int:
    """Enough tokens in one pass to keep the device's matrix units busy."""
    return 512 if on_cpu else 2048


def padded_size(nodes: int) -> int:
    """Of the CUDA graph that takes a tree. There are at most eight sizes to a doubling."""
    step = max(64, 2 ** (nodes.bit_length() - 1) // 8)
    return nodes + -nodes % step


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
