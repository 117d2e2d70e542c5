"""A model's sizes, from its config and the headers of its weights. It imports no torch."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from soupctl_crds.training import ALL_LINEAR, Lora
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.llm import targets

_BYTES = {"F64": 8, "F32": 4, "BF16": 2, "F16": 2}
_TOWER = re.compile(r"vis(ion|ual)|audio|projector")
_EXPERTS = re.compile(r"expert|moe")
_ONE_EXPERT = re.compile(r"\.experts\.\d+\.")
_FUSED_RANK = 1.25
"""An expert's fused gate and up projections share one update of twice the rank."""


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
    heads: int
    queries: int
    """The width of one token's queries in one layer."""
    keeps_scores: bool
    """Attention holds a score for each pair of tokens, where a fused kernel would not."""

    @cached_property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def linear(self) -> dict[str, list[int]]:
        """The matrices inside the language model's numbered layers."""
        return {
            name.removesuffix(".weight"): shape
            for name, shape in self.shapes.items()
            if len(shape) == 2 and re.search(r"\.\d+\.", f".{name}") and not _TOWER.search(name)
        }

    @cached_property
    def stacks(self) -> dict[str, list[int]]:
        """Experts that the files hold as one tensor."""
        return {n: s for n, s in self.shapes.items() if len(s) == 3 and _EXPERTS.search(n)}

    @cached_property
    def layered(self) -> int:
        """The weights in the layers' matrices, which can be offloaded or sharded."""
        return sum(map(math.prod, (*self.linear.values(), *self.stacks.values())))

    @cached_property
    def restacked(self) -> int:
        """The weights of experts that the files hold one by one, and that loading stacks."""
        return sum(math.prod(s) for name, s in self.linear.items() if _ONE_EXPERT.search(name))

    @cached_property
    def normalises_heads(self) -> bool:
        return any(".q_norm." in name for name in self.shapes)

    def adapted(self, lora: Lora) -> list[list[int]]:
        """The linear layers that it adapts, experts aside."""
        names = targets.adapted(lora, self.linear)
        return [self.linear[name] for name in names if not _ONE_EXPERT.search(name)]

    def adapted_experts(self, lora: Lora) -> list[list[int]]:
        """A matrix for each. `all-linear` reaches only those that were linear layers when saved."""
        apart = [name for name in self.linear if _ONE_EXPERT.search(name)]
        if lora.target_parameters:
            singles, stacks = apart, list(self.stacks)
        else:
            singles = targets.adapted(lora, apart) if apart else []
            by_name = lora.target_modules != ALL_LINEAR
            stacks = targets.adapted(lora, self.stacks) if by_name else []
        stacked = (self.stacks[name] for name in stacks)
        return [self.linear[n] for n in singles] + [s[1:] for s in stacked for _ in range(s[0])]

    def trainable(self, lora: Lora) -> int:
        saved = sum(
            math.prod(shape)
            for name, shape in self.shapes.items()
            if any(f".{module}." in f".{name}" for module in lora.modules_to_save)
        )
        if not saved and lora.modules_to_save:  # A tied output layer is not in the files.
            saved = self.vocabulary * self.hidden
        experts = _FUSED_RANK * sum(map(sum, self.adapted_experts(lora)))
        return saved + round(lora.rank * (sum(map(sum, self.adapted(lora))) + experts))


def inherited(adapter_config: bytes, dropout: float) -> Lora:
    """As much of a saved adapter's shape as its memory depends on."""
    config = json.loads(adapter_config)
    named = config.get("target_modules")
    return Lora.model_construct(
        rank=max([config["r"], *(config.get("rank_pattern") or {}).values()]),
        target_modules=tuple(named) if isinstance(named, list) else ALL_LINEAR,
        target_parameters=tuple(config.get("target_parameters") or ()),
        dropout=dropout,
        use_dora=bool(config.get("use_dora")),
        modules_to_save=tuple(config.get("modules_to_save") or ()),
    )


def read_dimensions(folder: Path) -> Dimensions | None:
    """None where the files are absent, or describe something other than a transformer."""
    try:
        config = bounded.read_json(folder / "config.json")
        config = config | (config.get("text_config") or {})
        tensors = list(_tensors(folder))
        hidden = _size(config, "hidden_size", "n_embd", "d_model")
        heads = _size(config, "num_attention_heads", "n_head", "n_heads")
        head = _size(config, "head_dim", default=hidden // heads)
        layers = _size(config, "num_hidden_layers", "n_layer", "n_layers")
        inner = ("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim")
        chosen = _size(config, "num_experts_per_tok", "top_k_experts", default=1)
        shapes = {name: shape for name, shape, _ in tensors}

        def width(layer: str, configured: int) -> int:
            """Some layers may be wider than the config says, as Gemma 4's global ones are."""
            own = (n for n in shapes if n.endswith(f"{layer}.weight") and not _TOWER.search(n))
            return max(configured, sum(shapes[name][0] for name in own) // layers)

        return Dimensions(
            hidden=hidden,
            layers=layers,
            keys=width("k_proj", head * _size(config, "num_key_value_heads", default=heads)),
            inner=width("mlp.up_proj", chosen * _size(config, *inner, default=4 * hidden)),
            vocabulary=_size(config, "vocab_size"),
            shapes=shapes,
            heads=heads,
            queries=width("q_proj", heads * head),
            keeps_scores=_keeps_scores(config),
            stored_width=max(tensors, key=lambda tensor: math.prod(tensor[1]))[2],
        )
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, SafetensorError):
        return None


def _keeps_scores(config: dict[str, Any]) -> bool:
    """Only the model's code tells if it has SDPA, and importing that would import torch."""
    drops = any(config.get(name) for name in ("attention_dropout", "attn_pdrop"))
    if drops or config.get("kv_lora_rank"):  # The fused kernel of a CPU takes neither.
        return True
    library, name = find_spec("transformers"), str(config.get("model_type")).removesuffix("_text")
    if not (library and library.origin and name.isidentifier()):
        return False
    code = Path(library.origin).parent / "models" / name / f"modeling_{name}.py"
    return code.is_file() and "_supports_sdpa = True" not in code.read_text("utf-8")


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
