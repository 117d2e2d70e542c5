"""Terraform for LoRA adapters. `plan`, `apply`, `drift` and `verify` are the public functions."""

from typing import TYPE_CHECKING, Any

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers import __version__

if TYPE_CHECKING:
    from soupctl._api import CancelToken, apply, drift, plan, verify

__all__ = ["CancelToken", "SoupError", "__version__", "apply", "drift", "plan", "verify"]


def __getattr__(name: str) -> Any:
    """The engine is imported on first use, which keeps `soupctl --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'soupctl' has no attribute {name!r}")
    from soupctl import _api

    return getattr(_api, name)
