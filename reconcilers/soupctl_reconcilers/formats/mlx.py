"""An adapter for mlx-lm. It has one rank and one scale, so lower ranks are padded with zeros."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.formats.peft import SavedAdapter, Update
from soupctl_reconcilers.outputs import CONFIG

WEIGHTS = "adapters.safetensors"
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


def read(folder: Path, adapter: SavedAdapter, config: Mapping[str, Any]) -> dict[str, Update]:
    tensors = load_file(folder / WEIGHTS)
    return {
        layer: Update(
            tensors[f"{layer}.lora_b"].T[:, : u.rank], tensors[f"{layer}.lora_a"].T[: u.rank]
        )
        for layer, u in adapter.updates.items()
    }
