"""What adapters do to each layer, alone and beside one another. No full-size matrix is formed."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.formats.peft import SavedAdapter, Update

_DEAD = 1e-3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class LayerChange:
    layer: str
    norm: tuple[float, float]
    effective_rank: tuple[float, float]
    change: float
    """The norm of the difference of the two updates."""
    relative_change: float
    """As a share of the larger of the two norms: 0 if equal, 1 if new, 2 if opposite."""


def compare(first: SavedAdapter, second: SavedAdapter) -> list[LayerChange]:
    """The most changed first."""
    layers = first.updates.keys() | second.updates.keys()
    changes = [_change(name, first.updates.get(name), second.updates.get(name)) for name in layers]
    return sorted(changes, key=lambda each: (-each.relative_change, -each.change, each.layer))


def other_changes(first: SavedAdapter, second: SavedAdapter) -> list[str]:
    """Tensors that are no updates and differ, such as DoRA's magnitudes."""
    names = sorted(first.others.keys() | second.others.keys())
    return [
        n for n in names if not np.array_equal(first.others.get(n, ()), second.others.get(n, ()))
    ]


def distance(first: SavedAdapter, second: SavedAdapter) -> dict[str, float]:
    changes = compare(first, second)
    moved, size = (
        sum(each.change**2 for each in changes),
        sum(max(each.norm) ** 2 for each in changes),
    )
    whole = (moved / size) ** 0.5 if size else 0.0
    return {"relative_distance": whole, "largest_in_a_layer": changes[0].relative_change}


def dead_layers(adapter: SavedAdapter) -> list[str]:
    """Those whose update is a thousandth of the median layer's, or less."""
    norms = {layer: update.norm for layer, update in adapter.updates.items()}
    typical = median(norms.values())
    return [layer for layer, norm in norms.items() if norm <= _DEAD * typical]


def _change(layer: str, before: Update | None, after: Update | None) -> LayerChange:
    if before and after and before.shape != after.shape:
        raise SoupError(
            f"the two adapters differ in the shape of {layer}", "compare adapters of one base"
        )
    norm = (before.norm if before else 0.0, after.norm if after else 0.0)
    rank = (before.effective_rank if before else 0.0, after.effective_rank if after else 0.0)
    change = after.plus(before.times(-1)).norm if before and after else max(norm)
    if change <= _ROUNDING * max(norm):
        return LayerChange(layer, norm, rank, 0.0, 0.0)
    return LayerChange(layer, norm, rank, change, change / max(norm))
