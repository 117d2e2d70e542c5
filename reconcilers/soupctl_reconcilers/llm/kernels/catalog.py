"""The kernels, and which of them compute on this machine what the stock model does."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.kernels import attention, in_use, linear, mlp, norm, trials
from soupctl_reconcilers.llm.kernels.trials import Trial, Verdict


@dataclass(frozen=True)
class Kernel:
    name: str
    install: Callable[[PreTrainedModel], bool] = lambda _: True
    """False if the model has no place for it. Without one, its user looks in `in_use`."""
    trial: Trial = trials.padded
    suits: Callable[[str, torch.dtype], bool] = lambda *_: True
    """Of a device and a number format."""


def _mkl_is_slow(device: str, dtype: torch.dtype) -> bool:
    """It leaves AVX-512 unused on CPUs other than Intel's. With only AVX2 it is the faster one.

    This goes by the CPU and not by a timing, so that a machine always gives the same bytes.
    """
    cpu = torch.cpu.get_capabilities()
    is_held_back = bool(cpu.get("avx512_f")) and "Intel" not in cpu.get("cpu_name", "")
    return (device, dtype) == ("cpu", torch.float32) and is_held_back


KERNELS = (
    Kernel("onednn", linear.use_onednn, suits=_mkl_is_slow),
    Kernel("fused-lora", linear.fuse_lora),
    Kernel("fused-mlp", mlp.fuse_mlps),
    Kernel("fused-norm", norm.fuse_norms),
    Kernel("fused-loss"),
    Kernel("block-attention", attention.use_blocks, trials.tree, lambda on, _: on == "cpu"),
    Kernel("flex-attention", attention.use_flex, trials.tree, lambda on, _: on == "cuda"),
    Kernel("tree-decoding", trial=trials.decoding),
    Kernel("fused-adamw", trial=trials.optimizing),
)
"""Each is tried together with those before it that agreed."""


def install_kernels(model: PreTrainedModel) -> None:
    """Those that agree here. It is called again once the model has an adapter to train."""
    found = verdicts(model.dtype)
    install(model, (kernel for kernel, verdict in found.items() if verdict.agrees))


def install(model: PreTrainedModel, kernels: Iterable[Kernel]) -> None:
    for kernel in kernels:
        if kernel.name not in in_use(model) and kernel.install(model):
            model.soupctl_kernels = (*in_use(model), kernel.name)


@cache
@trials.apart()
def verdicts(dtype: torch.dtype) -> dict[Kernel, Verdict]:
    device = machine.device()
    stock = trials.adapt(trials.tiny_base().to(device, dtype))
    plain = cache(lambda trial: trial(stock))
    found: dict[Kernel, Verdict] = {}

    def tried(kernel: Kernel) -> list[Tensor]:
        model = copy.deepcopy(stock)
        install(model, [*(earlier for earlier in found if found[earlier].agrees), kernel])
        if kernel.name not in in_use(model):
            raise LookupError("it finds no layer of the kind that it was written for")
        return kernel.trial(model)

    for kernel in KERNELS:
        if kernel.suits(device, dtype):
            expected = partial(plain, kernel.trial)
            found[kernel] = Verdict.of(partial(tried, kernel), expected, machine.TOLERANCE[dtype])
    return found
