"""Every way in which soupctl computes, tried on this device against the plain way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from soupctl_crds.execution import Offload
from soupctl_crds.training import Quantization
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.kernels import catalog, trials
from soupctl_reconcilers.llm.kernels.trials import Verdict
from soupctl_reconcilers.llm.model.loading import keep_unpacked, load_model, quantizing

_QUANTIZED_TOLERANCE = 0.1
"""In 8 bits the activations are rounded too, which magnifies the least difference."""


@dataclass(frozen=True)
class Finding:
    path: str
    precision: machine.Precision
    verdict: Verdict
    is_kernel: bool
    """Training and gates do without a kernel that disagrees. The other paths are asked for."""


def device_name() -> str:
    if machine.device() == "cuda":
        return torch.cuda.get_device_name()
    return str(torch.cpu.get_capabilities().get("cpu_name", "unknown"))


def examine() -> list[Finding]:
    """In fp32, and in the format of 16 bits that suits the device."""
    precisions: tuple[machine.Precision, ...] = ("fp32", machine.half_precision())
    with TemporaryDirectory() as folder, trials.apart():
        trials.tiny_base(layers=2).save_pretrained(folder)
        base = Base(Path(folder), folder)
        return [finding for precision in precisions for finding in _findings(base, precision)]


def _findings(base: Base, precision: machine.Precision) -> Iterator[Finding]:
    dtype = machine.DTYPES[precision]
    for kernel, verdict in catalog.verdicts(dtype).items():
        yield Finding(kernel.name, precision, verdict, is_kernel=True)

    @cache
    def plain(bits: Quantization | None) -> list[Tensor]:
        placement = quantizing(bits, dtype) if bits else {"device_map": machine.device()}
        stock = AutoModelForCausalLM.from_pretrained(base.folder, dtype=dtype, **placement)
        keep_unpacked(stock)
        return trials.padded(trials.adapt(stock))

    def tried(
        name: str, offload: Offload = "none", bits: Quantization | None = None, again: bool = False
    ) -> Finding:
        def ours() -> list[Tensor]:
            model = trials.adapt(load_model(base, precision, bits, offload))
            catalog.install_kernels(model)
            if again:
                model.train().gradient_checkpointing_enable()
            return trials.tree(model)

        tolerance = _QUANTIZED_TOLERANCE if bits == "8bit" else machine.TOLERANCE[dtype]
        verdict = Verdict.of(ours, partial(plain, bits), tolerance)
        return Finding(name, precision, verdict, is_kernel=False)

    yield tried("prefix-tree")
    yield tried("activation-checkpointing", again=True)
    yield tried("offload-cpu", "cpu")
    yield tried("offload-disk", "disk")
    if find_spec("bitsandbytes"):
        yield tried("quantization-8bit", bits="8bit")
        yield tried("quantization-4bit", bits="4bit")
