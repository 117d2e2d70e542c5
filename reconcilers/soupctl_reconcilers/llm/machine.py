"""What this machine computes with: its device, its best number format, and its allocator."""

import ctypes
import gc
import platform
import re
from contextlib import AbstractContextManager
from typing import Literal

import torch
from numpy.typing import ArrayLike

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.hardware import capacity
from soupctl_reconcilers.llm.memory import footprint

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES: dict[Precision, torch.dtype] = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 5e-2, torch.float16: 1e-2}
"""How far apart, relatively, rounding may put two ways to compute one thing."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def require_usable(accelerator: str) -> None:
    """Else a run would crawl along on the CPU, under a pin that says otherwise."""
    if accelerator in ("cuda", "hip") and device() == "cpu":
        raise SoupError(
            "this machine has a GPU, and torch cannot use it",
            "check the driver and LD_LIBRARY_PATH, or for the CPU set CUDA_VISIBLE_DEVICES=-1",
        )
    if accelerator == "cuda" and not _has_kernels_for(
        capability := torch.cuda.get_device_capability()
    ):
        raise SoupError(
            f"this build of torch has no kernels for the {torch.cuda.get_device_name()}, whose "
            f"compute capability is {'.'.join(map(str, capability))}",
            "install a build for another version of CUDA (12.6 for a V100), and pin it",
        )


def _has_kernels_for(capability: tuple[int, int]) -> bool:
    """Machine code runs within one major version, and PTX on any GPU that is newer."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def half_precision() -> Precision:
    """Return the format of 16 bits that suits the device."""
    return "bf16" if precision("auto") == "bf16" else "fp16"


def precision(asked: Precision | Literal["auto"]) -> Precision:
    """`auto` is bf16 only where the hardware has it: emulated, it is many times slower."""
    if asked != "auto":
        return asked
    match device():
        case "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        case "cpu":
            features = torch.cpu.get_capabilities()
            native = bool(features.get("amx_bf16") or features.get("avx512_bf16"))
        case _:
            native = False
    return "bf16" if native else "fp32"


def upload(values: ArrayLike, to: torch.device) -> torch.Tensor:
    """Whole numbers, for a device. From pinned memory the copy need not wait for a GPU's queue."""
    tensor = torch.as_tensor(values, dtype=torch.long)
    return tensor.pin_memory().to(to, non_blocking=True) if to.type == "cuda" else tensor.to(to)


def same_random_state() -> AbstractContextManager[None]:
    """What is drawn inside does not change what is drawn afterwards."""
    own = [torch.cuda.current_device()] if device() == "cuda" else []
    forked: AbstractContextManager[None] = torch.random.fork_rng(own)
    return forked


def pack_tokens() -> int:
    return footprint.pack_tokens(device() == "cpu")


def free_memory(processes: int) -> int | None:
    """Counting what this process holds already, and on a CPU what the others like it do."""
    if device() == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    return capacity.free_memory(processes)


def release_memory() -> None:
    gc.collect()
    if device() == "cuda":
        torch.cuda.empty_cache()


def keep_freed_memory() -> None:
    """glibc hands freed tensors back to the kernel, so every pass faults its pages in again."""
    _tune_allocator({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1})


def return_freed_memory() -> None:
    """For whole layers that come and go: the gaps that they leave in a heap outgrow the base."""
    _tune_allocator({_M_MMAP_MAX: 1 << 16, _M_MMAP_THRESHOLD: 1 << 20})


def _tune_allocator(settings: dict[int, int]) -> None:
    if device() == "cpu" and platform.libc_ver()[0] == "glibc":
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
