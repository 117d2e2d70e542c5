"""The kernels, and which of them compute on this machine what the stock model does."""

import copy
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.kernels import (
    WITHOUT,
    attention,
    graphed_training,
    graphs,
    in_use,
    linear,
    mlp,
    norm,
    trials,
)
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


def _on_gpu(device: str, _: torch.dtype) -> bool:
    return device == "cuda"


def _on_tensor_cores(device: str, dtype: torch.dtype) -> bool:
    """They would round fp32 to 10 bits, and Triton uses none from before bf16."""
    return device == "cuda" and dtype != torch.float32 and machine.precision("auto") == "bf16"


KERNELS = (
    Kernel("onednn", linear.use_onednn, suits=_mkl_is_slow),
    Kernel("fused-lora", linear.fuse_lora),
    Kernel("fused-mlp", mlp.fuse_mlps),
    Kernel("fused-norm", norm.fuse_norms),
    Kernel("fused-loss"),
    Kernel("block-attention", attention.take_over, trials.tree, lambda on, _: on == "cpu"),
    Kernel("triton-attention", attention.take_over, trials.tree, _on_tensor_cores),
    Kernel("graphed-training", graphed_training.replay_passes, trials.trees, _on_tensor_cores),
    Kernel("tree-decoding", trial=trials.decoding),
    Kernel("graphed-decoding", graphs.suits, trials.decoding, _on_gpu),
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
    # cuDNN's attention makes and keeps a plan for each new shape, which no graph may do.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = machine.device()
    stock = trials.adapt(trials.tiny_base().to(device, dtype))
    plain = cache(lambda trial: trial(stock))
    found: dict[Kernel, Verdict] = {}

    def tried(kernel: Kernel) -> list[Tensor]:
        model = copy.deepcopy(stock)
        install(model, [*(earlier for earlier in found if found[earlier].agrees), kernel])
        results = kernel.trial(model)
        if kernel.name not in in_use(model):
            raise LookupError("it declined the kind of model that it was written for")
        return results

    for kernel in _allowed():
        if kernel.suits(device, dtype):
            expected = partial(plain, kernel.trial)
            found[kernel] = Verdict.of(partial(tried, kernel), expected, machine.TOLERANCE[dtype])
    return found


def _allowed() -> list[Kernel]:
    names = [kernel.name for kernel in KERNELS]
    without = os.environ.get(WITHOUT, "").lower().replace(",", " ").split()
    if unknown := [name for name in without if name not in names]:
        raise SoupError(f"{WITHOUT} names no kernel `{unknown[0]}`", f"use {', '.join(names)}")
    return [kernel for kernel in KERNELS if kernel.name not in without]
