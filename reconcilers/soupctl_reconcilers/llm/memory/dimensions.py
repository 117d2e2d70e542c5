"""A model's sizes, from its config and the headers of its weights. It imports no torch."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from soupctl_crds.training import ALL_LINEAR, Lora

_BYTES = {"F64": 8, "F32": 4, "BF16": 2, "F16": 2}


@dataclass(frozen=True)
class Dimensions:
    hidden: int
    layers: int
    keys: int
    """The width of one token's keys in one layer."""
    inner: int
    """The width of the feed-forward layers that one token passes through."""
    vocabulary: int
    shapes: dict[str, list[int]]
    stored_width: int
    """The bytes of one weight in the files."""

    @cached_property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def linear(self) -> dict[str, list[int]]:
        """The matrices inside the numbered layers."""
        return {
            name.removesuffix(".weight"): shape
            for name, shape in self.shapes.items()
            if len(shape) == 2 and any(map(str.isdecimal, name.split(".")))
        }

    def adapted(self, lora: Lora) -> list[list[int]]:
        everything = lora.target_modules == ALL_LINEAR
        return [
            shape
            for name, shape in self.linear.items()
            if everything or any(f".{name}".endswith(f".{t}") for t in lora.target_modules)
        ]

    def trainable(self, lora: Lora) -> int:
        saved = sum(
            math.prod(shape)
            for name, shape in self.shapes.items()
            if any(f".{module}." in f".{name}" for module in lora.modules_to_save)
        )
        if not saved and lora.modules_to_save:  # A tied output layer is not in the files.
            saved = self.vocabulary * self.hidden
        return saved + lora.rank * sum(map(sum, self.adapted(lora)))


def inherited(adapter_config: bytes, dropout: float) -> Lora:
    """As much of a saved adapter's shape as its memory depends on."""
    config = json.loads(adapter_config)
    targets = config.get("target_modules")
    return Lora.model_construct(
        rank=max([config["r"], *(config.get("rank_pattern") or {}).values()]),
        target_modules=tuple(targets) if isinstance(targets, list) else ALL_LINEAR,
        dropout=dropout,
        use_dora=bool(config.get("use_dora")),
        modules_to_save=tuple(config.get("modules_to_save") or ()),
    )


def read_dimensions(folder: Path) -> Dimensions | None:
    """None where the files are absent, or describe something other than a transformer."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        config = config | (config.get("text_config") or {})
        tensors = list(_tensors(folder))
        hidden = _size(config, "hidden_size", "n_embd", "d_model")
        heads = _size(config, "num_attention_heads", "n_head", "n_heads")
        head = _size(config, "head_dim", default=hidden // heads)
        inner = ("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim")
        return Dimensions(
            hidden=hidden,
            layers=_size(config, "num_hidden_layers", "n_layer", "n_layers"),
            keys=head * _size(config, "num_key_value_heads", default=heads),
            inner=_size(config, *inner, default=4 * hidden)
            * _size(config, "num_experts_per_tok", default=1),
            vocabulary=_size(config, "vocab_size"),
            shapes={name: shape for name, shape, _ in tensors},
            stored_width=max(tensors, key=lambda tensor: math.prod(tensor[1]))[2],
        )
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, SafetensorError):
        return None


def _tensors(folder: Path) -> Iterator[tuple[str, list[int], int]]:
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_slice(name)
                yield name, tensor.get_shape(), _BYTES.get(tensor.get_dtype(), 1)


def _size(config: dict[str, Any], *names: str, default: int | None = None) -> int:
    size = next((config[name] for name in names if config.get(name)), default)
    if not (isinstance(size, int) and 0 < size < 2**32):
        raise ValueError(names[0])
    return size
