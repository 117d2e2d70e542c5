"""An adapter for llama.cpp. It has one alpha for all layers, so each scale is put into B."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gguf import MODEL_ARCH_NAMES, GGUFReader, GGUFWriter, get_tensor_name_map

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.formats.limits import FAMILIES
from soupctl_reconcilers.formats.peft import Matrix, SavedAdapter, Update
from soupctl_reconcilers.releases.layout import GGUF

_INTERLEAVED = ("llama", "granite", "olmo", "smollm3")
"""These rotate neighbouring pairs of q and k, where transformers pairs the halves of a head."""


def write(adapter: SavedAdapter, config: Mapping[str, Any], folder: Path) -> None:
    writer = GGUFWriter(folder / GGUF, FAMILIES[config["model_type"]])
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 0)  # llama.cpp then scales by 1, whatever the rank.
    for layer, name in _names(adapter, config).items():
        update = adapter.updates[layer]
        writer.add_tensor(f"{name}.lora_a", update.right)
        writer.add_tensor(f"{name}.lora_b", update.left[_row_order(name, len(update.left), config)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read(folder: Path, adapter: SavedAdapter, config: Mapping[str, Any]) -> dict[str, Update]:
    tensors: dict[str, Matrix] = {
        t.name: np.array(t.data) for t in GGUFReader(folder / GGUF).tensors
    }
    updates = {}
    for layer, name in _names(adapter, config).items():
        left = tensors[f"{name}.lora_b"]
        back = np.argsort(_row_order(name, len(left), config))
        updates[layer] = Update(left[back], tensors[f"{name}.lora_a"])
    return updates


def misfit(base: Path, config: Mapping[str, Any]) -> str | None:
    """Words to say that a GGUF model is not the base that has this config."""
    try:
        fields = GGUFReader(base).fields
        family = fields["general.architecture"].contents()
        found = (
            family,
            *(fields[f"{family}.{key}"].contents() for key in ("block_count", "embedding_length")),
        )
    except (ValueError, LookupError):
        return f"{base} is not a model in GGUF"
    wanted = (
        FAMILIES.get(config["model_type"]),
        config["num_hidden_layers"],
        config["hidden_size"],
    )
    words = "a {} of {} layers and width {}".format
    return None if found == wanted else f"{base} is {words(*found)}, not {words(*wanted)}"


def _names(adapter: SavedAdapter, config: Mapping[str, Any]) -> dict[str, str]:
    [family] = (a for a, name in MODEL_ARCH_NAMES.items() if name == FAMILIES[config["model_type"]])
    known, names = get_tensor_name_map(family, config["num_hidden_layers"]), {}
    for layer in adapter.updates:
        if (name := known.get_name(layer)) is None:
            raise SoupError(f"llama.cpp has no tensor for `{layer}`", "release it as `peft`")
        names[layer] = f"{name}.weight"
    return names


def _row_order(name: str, rows: int, config: Mapping[str, Any]) -> Any:
    order, queries = np.arange(rows), config["num_attention_heads"]
    heads = {"attn_q": queries, "attn_k": config.get("num_key_value_heads") or queries}.get(
        name.split(".")[-2]
    )
    if heads and FAMILIES[config["model_type"]] in _INTERLEAVED:
        return order.reshape(heads, 2, -1).swapaxes(1, 2).ravel()
    return order
