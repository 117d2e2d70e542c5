"""An adapter for mlx-lm. It has one rank and one scale, so lower ranks are padded with zeros."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, deserialize
from safetensors.numpy import load_file, save_file

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.formats.limits import FAMILIES
from soupctl_reconcilers.formats.peft import PREFIX, SavedAdapter, Update, floats
from soupctl_reconcilers.outputs import CONFIG
from soupctl_reconcilers.outputs import WEIGHTS as PEFT_WEIGHTS

WEIGHTS = "adapters.safetensors"
_FACTORS = {"lora_a": "lora_A", "lora_b": "lora_B"}
_IN_A_BLOCK = re.compile(r"model\.layers\.\d+\.(.+)")


def write(adapter: SavedAdapter, config: Mapping[str, Any], folder: Path) -> None:
    tensors, keys, rank = {}, set(), adapter.rank
    for layer, update in adapter.updates.items():
        if not (within := _IN_A_BLOCK.fullmatch(layer)):
            raise SoupError(f"`mlx` cannot express a change to `{layer}`", "release it as `peft`")
        keys.add(within[1])
        padding = (0, rank - update.rank)
        tensors[f"{layer}.lora_a"] = np.ascontiguousarray(np.pad(update.right.T, ((0, 0), padding)))
        tensors[f"{layer}.lora_b"] = np.ascontiguousarray(np.pad(update.left.T, (padding, (0, 0))))
    save_file(tensors, folder / WEIGHTS)
    settings = {
        "fine_tune_type": "lora",
        "num_layers": config["num_hidden_layers"],
        "lora_parameters": {"rank": rank, "scale": 1.0, "dropout": 0.0, "keys": sorted(keys)},
    }
    (folder / CONFIG).write_bytes(json.dumps(settings, indent=2).encode())


def to_peft(folder: Path, config: Mapping[str, Any], target: Path) -> None:
    """Write what `mlx_lm.lora` trained as peft has it. `config` is the base's."""
    if config.get("model_type") not in FAMILIES:
        message = f"mlx-lm's layers are read for {', '.join(sorted(FAMILIES))}"
        raise SoupError(f"{message}, and not for {config.get('model_type')}", "write peft's format")
    try:
        settings = bounded.read_json(folder / CONFIG)["lora_parameters"]
        rank, scale = int(settings["rank"]), float(settings["scale"])
        saved = {n: floats(n, view) for n, view in deserialize((folder / WEIGHTS).read_bytes())}
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        message = f"this is not an adapter that mlx-lm could load ({error})"
        raise SoupError(message, "have `mlx_lm.lora` write it") from None
    tensors, layers = {}, set()
    for name, tensor in saved.items():
        layer, _, factor = name.rpartition(".")
        if factor not in _FACTORS or not _IN_A_BLOCK.fullmatch(layer):
            message = f"`{name}` is no factor of a LoRA in one of the base's blocks"
            raise SoupError(message, "train with `--fine-tune-type lora`")
        layers.add(layer)
        tensors[f"{PREFIX}{layer}.{_FACTORS[factor]}.weight"] = np.ascontiguousarray(tensor.T)
    save_file(tensors, target / PEFT_WEIGHTS, metadata={"format": "pt"})
    peft = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": scale * rank}
    (target / CONFIG).write_text(json.dumps(peft | {"target_modules": sorted(layers)}))


def read(folder: Path, adapter: SavedAdapter, config: Mapping[str, Any]) -> dict[str, Update]:
    tensors = load_file(folder / WEIGHTS)
    return {
        layer: Update(
            tensors[f"{layer}.lora_b"].T[:, : u.rank], tensors[f"{layer}.lora_a"].T[: u.rank]
        )
        for layer, u in adapter.updates.items()
    }
