"""A saved adapter as arithmetic: each layer's update, scale times B·A, kept as its two factors."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS

Matrix = NDArray[np.floating[Any]]
PREFIX = "base_model.model."
FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}
_CHANGES_THE_BASE = ("pissa", "olora", "loftq", "corda", "lora_ga")


@dataclass(frozen=True)
class Update:
    """`left @ right`. The scale is part of `left`."""

    left: Matrix
    right: Matrix

    @property
    def rank(self) -> int:
        return int(self.right.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.right.shape[1]

    @cached_property
    def svd(self) -> tuple[Matrix, Matrix, Matrix]:
        """Through a QR of each factor, so that nothing of the layer's full size is formed."""
        left, left_core = np.linalg.qr(self.left.astype(np.float64))
        right, right_core = np.linalg.qr(self.right.T.astype(np.float64))
        u, values, vt = np.linalg.svd(left_core @ right_core.T, full_matrices=False)
        return left @ u, values, vt @ right.T

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.svd[1]))

    @property
    def effective_rank(self) -> float:
        """The exponential of the entropy of the singular values."""
        values = self.svd[1][self.svd[1] > 0]
        shares = values / values.sum()
        return float(np.exp(-(shares * np.log(shares)).sum())) if len(values) else 0.0

    def times(self, weight: float) -> "Update":
        return Update(self.left * weight, self.right)

    def plus(self, other: "Update") -> "Update":
        return Update(np.hstack([self.left, other.left]), np.vstack([self.right, other.right]))

    def truncated(self, rank: int) -> "Update":
        u, values, vt = self.svd
        return Update(u[:, :rank] * values[:rank], vt[:rank])


@dataclass(frozen=True)
class SavedAdapter:
    config: dict[str, Any]
    updates: dict[str, Update]
    """By the name of the layer in the base model."""
    others: dict[str, Matrix]
    """Tensors that are no factor of an update, such as DoRA's magnitudes and whole modules."""

    @property
    def rank(self) -> int:
        return max(update.rank for update in self.updates.values())

    @property
    def variant(self) -> str | None:
        """What makes it more than the sum of its updates, if anything does."""
        if self.config.get("use_dora"):
            return "DoRA"
        if str(self.config.get("init_lora_weights")).startswith(_CHANGES_THE_BASE):
            return "an initialisation that changes the base"
        for setting in ("target_parameters", "layer_replication", "alora_invocation_tokens"):
            if self.config.get(setting):
                return f"`{setting}`"
        return "weights besides its updates" if self.others else None


def read_adapter(folder: Path) -> SavedAdapter:
    try:
        config = bounded.read_json(folder / CONFIG)
        if config["peft_type"] != "LORA":
            raise SoupError(f"this is a {config['peft_type']} adapter", "name a LoRA adapter")
        tensors = {
            name: floats(name, view) for name, view in deserialize((folder / WEIGHTS).read_bytes())
        }
        updates = {}
        for key in sorted(name for name in tensors if name.endswith(".lora_A.weight")):
            layer = key.removeprefix(PREFIX).removesuffix(".lora_A.weight")
            right, left = tensors.pop(key), tensors.pop(f"{PREFIX}{layer}.lora_B.weight")
            if not (left.ndim == right.ndim == 2 and left.shape[1] == right.shape[0]):
                raise ValueError(f"the factors of {layer} do not fit each other")
            updates[layer] = Update(left * _scale(config, layer, len(right)), right)
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError, re.error) as error:
        message = f"this is not a LoRA adapter that peft could load ({error})"
        remedy = "it must be as peft's `save_pretrained` writes it, of a run that did not diverge"
        raise SoupError(message, remedy) from None
    if not updates:
        raise SoupError("this adapter has no LoRA layers", "name one that peft saved")
    return SavedAdapter(config, updates, tensors)


def _scale(config: dict[str, Any], layer: str, rank: int) -> float:
    def setting(default: str, patterns: str) -> Any:
        matches = (
            v for k, v in (config.get(patterns) or {}).items() if re.match(rf"(.*\.)?({k})$", layer)
        )
        return next(matches, config[default])

    if setting("r", "rank_pattern") != rank and not config.get("target_parameters"):
        raise ValueError(f"{layer} has rank {rank}, which is not the rank in its config")
    if not np.isfinite(alpha := setting("lora_alpha", "alpha_pattern")):
        raise ValueError(f"the alpha of {layer} is not finite")
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def floats(name: str, view: dict[str, Any]) -> Matrix:
    if view["dtype"] == "BF16":  # numpy has no such type. It is the upper half of a float32.
        values = (np.frombuffer(view["data"], "<u2").astype("<u4") << 16).view("<f4")
    else:
        values = np.frombuffer(view["data"], FLOATS[view["dtype"]])
    if not np.isfinite(values).all():
        raise ValueError(f"{name} is not finite")
    return np.asarray(values, np.float32).reshape(tuple(view["shape"]))
