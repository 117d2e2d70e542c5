"""An adapter for llama.cpp. It has one alpha for all layers, so each scale is put into B."""

from collections.abc import Iterable, Mapping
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
        writer.add_tensor(f"{name}.lora_b", update.left[_order(name, update.left, config)])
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
        back = np.argsort(_order(name, left, config))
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


def tensor_names(names: Iterable[str], config: Mapping[str, Any]) -> dict[str, str]:
    """Map each of transformers' names to llama.cpp's."""
    [family] = (a for a, name in MODEL_ARCH_NAMES.items() if name == FAMILIES[config["model_type"]])
    known, found = get_tensor_name_map(family, config["num_hidden_layers"]), {}
    for name in names:
        if (theirs := known.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
            raise SoupError(f"llama.cpp has no tensor for `{name}`", "release it as `peft`")
        found[name] = theirs
    return found


def interleaved_heads(name: str, config: Mapping[str, Any]) -> int | None:
    """Return the number of its heads, for a tensor whose rows llama.cpp wants in another order."""
    queries = config["num_attention_heads"]
    heads = {"attn_q": queries, "attn_k": config.get("num_key_value_heads") or queries}
    return (
        heads.get(name.split(".")[-2]) if FAMILIES[config["model_type"]] in _INTERLEAVED else None
    )


def row_order(rows: int, heads: int) -> Any:
    return np.arange(rows).reshape(heads, 2, -1).swapaxes(1, 2).ravel()


def _names(adapter: SavedAdapter, config: Mapping[str, Any]) -> dict[str, str]:
    return {ours: f"{name}.weight" for ours, name in tensor_names(adapter.updates, config).items()}


def _order(name: str, left: Matrix, config: Mapping[str, Any]) -> Any:
    heads = interleaved_heads(name, config)
    return row_order(len(left), heads) if heads else np.arange(len(left))
