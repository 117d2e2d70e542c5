"""Faster ways to compute what a stock model does. `catalog` tries each before a model gets it."""

from collections.abc import Iterator

from torch import nn

WITHOUT = "SOUPCTL_WITHOUT_KERNELS"
"""The environment variable that names kernels which are not even to be tried."""


def in_use(model: nn.Module) -> tuple[str, ...]:
    """The names of the kernels that the model has been given."""
    return getattr(model, "soupctl_kernels", ())


def withdraw(model: nn.Module, kernel: str) -> None:
    """For one that finds only at work that it does not suit the model."""
    model.soupctl_kernels = tuple(name for name in in_use(model) if name != kernel)  # type: ignore[assignment]


def modules_like(model: nn.Module, original: type[nn.Module]) -> Iterator[nn.Module]:
    """Those whose `forward` is the original's code, which transformers copies between models."""

    def code(kind: type[nn.Module]) -> tuple[object, ...]:
        compiled = getattr(kind.forward, "__code__", None)
        return (compiled.co_code, compiled.co_names, compiled.co_consts) if compiled else ()

    return (module for module in model.modules() if code(type(module)) == code(original))
