"""What this machine would train with, found out without importing any of it."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from soupctl_reconcilers.outputs import Pin

STACK = ("accelerate", "numpy", "peft", "safetensors", "tokenizers", "torch", "transformers", "trl")
ABSENT = "not installed"


def platform_name() -> str:
    """System, processor and accelerator, as in `linux-x86_64-cuda`."""
    machine = platform.machine().lower()
    processor = {"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine)
    return f"{platform.system().lower()}-{processor}-{accelerator()}"


def accelerator() -> str:
    """`cuda`, `hip`, `mps` or `cpu`."""
    return (_runtime() or "cpu").split()[0]


def installed(packages: Iterable[str]) -> Pin:
    from importlib import metadata

    versions = {}
    for package in sorted(packages):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = ABSENT
    python = platform.python_version()
    return Pin(platform=platform_name(), python=python, runtime=_runtime(), packages=versions)


def _runtime() -> str | None:
    """The accelerator runtime that torch was built for, if there is a device for it."""
    if sys.platform == "darwin":
        return "mps" if platform.machine() == "arm64" else None
    torch = find_spec("torch")
    if not (torch and torch.origin) or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    built_for = Path(torch.origin).with_name("version.py").read_text()
    devices = {
        "cuda": ("/dev/nvidiactl", "/dev/dxg", "C:/Windows/System32/nvcuda.dll"),
        "hip": ("/dev/kfd",),
    }
    for runtime, paths in devices.items():
        version = re.search(rf"^{runtime}\b.*= *'(.+)'", built_for, re.MULTILINE)
        if version and any(Path(path).exists() for path in paths):
            return f"{runtime} {version[1]}"
    return None
