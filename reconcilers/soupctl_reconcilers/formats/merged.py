"""A whole model: a copy of each shard of the base, with its tensors changed in place."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.formats.peft import FLOATS, PREFIX, Matrix, SavedAdapter, floats

_MAGNITUDE = ".lora_magnitude_vector"


class Merger:
    def __init__(self, adapter: SavedAdapter, shards: Iterable[Path]) -> None:
        """Fails unless every weight of the adapter has its tensor in one of the shards."""
        names = [name for shard in shards for name in bounded.read_header(shard)[0]]
        others = {name.removeprefix(PREFIX): tensor for name, tensor in adapter.others.items()}
        self._adapter = adapter
        self._layers = {_stored_as(f"{layer}.weight", names): layer for layer in adapter.updates}
        self._magnitudes = {
            n.partition(_MAGNITUDE)[0]: t for n, t in others.items() if _MAGNITUDE in n
        }
        self._whole = {
            _stored_as(name.replace(".base_layer.", "."), names): tensor
            for name, tensor in others.items()
            if _MAGNITUDE not in name
        }

    def patch(self, shard: Path) -> None:
        tensors, start = bounded.read_header(shard)
        with shard.open("r+b") as file:
            for name in tensors.keys() & {*self._layers, *self._whole}:
                entry = tensors[name]
                begin, end = entry["data_offsets"]
                file.seek(start + begin)
                weight = floats(name, entry | {"data": file.read(end - begin)})
                merged = self.merged(name, weight)
                if merged.shape != weight.shape:
                    raise SoupError(
                        f"`{name}` has another shape in the base", "release it as `peft`"
                    )
                file.seek(start + begin)
                file.write(_encoded(merged, entry["dtype"]))

    def merged(self, name: str, weight: Matrix, rows: slice = slice(None)) -> Matrix:
        """`weight` may be only these rows of the tensor, unless the base stores it transposed."""
        weight = self._whole[name][rows] if name in self._whole else weight
        if (layer := self._layers.get(name)) is None:
            return weight
        update, is_transposed = (
            self._adapter.updates[layer],
            self._adapter.config.get("fan_in_fan_out"),
        )
        merged = update.left[rows] @ update.right
        merged += weight.T if is_transposed else weight
        if (magnitude := self._magnitudes.get(layer)) is not None:
            merged *= (magnitude[rows] / np.linalg.norm(merged, axis=1))[:, None]
        return merged.T if is_transposed else merged


def _stored_as(wanted: str, names: list[str]) -> str:
    """transformers adds a prefix to some checkpoints' names, and reorders that of others."""
    if wanted in names:
        return wanted
    parts = sorted(wanted.split("."))
    found = [n for n in names if wanted.endswith(f".{n}") or sorted(n.split(".")) == parts]
    if len(found) != 1:
        raise SoupError(f"the base has no one tensor for `{wanted}`", "release it as `peft`")
    return found[0]


def _encoded(values: Matrix, dtype: str) -> bytes:
    if dtype != "BF16":
        return values.astype(FLOATS[dtype]).tobytes()
    bits = np.ascontiguousarray(values, "<f4").view("<u4")
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # To nearest, and ties to even.
    return bytes(rounded.astype("<u2"))
