"""Which layers a LoRA's settings name. It goes by names alone, and imports no torch."""

from collections.abc import Collection, Iterator
from functools import partial

from soupctl_crds.training import ALL_LINEAR, Lora
from soupctl_reconcilers.grading.patterns import is_found

_QKV = ("qkv_proj", "query_key_value", "c_attn", "Wqkv", "W_pack")
_GATE_UP = ("gate_up_proj", "input_linear")
_FUSED_INTO = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), _QKV),
    **dict.fromkeys(("gate_proj", "up_proj", "w1", "w3"), _GATE_UP),
    "w2": ("down_proj",),
}


def is_called(layer: str, name: str) -> bool:
    return f".{layer}".endswith(f".{name}")


def name_among(target: str, layers: Collection[str]) -> str | None:
    """The target itself if a layer has that name, and else the layer that it is fused into."""
    path, dot, last = target.rpartition(".")
    names = (target, *(path + dot + fused for fused in _FUSED_INTO.get(last, ())))
    return next((name for name in names if any(is_called(each, name) for each in layers)), None)


def adapted(lora: Lora, layers: Collection[str]) -> list[str]:
    if lora.target_modules == ALL_LINEAR:
        return list(layers)
    if lora.pattern:
        matches = partial(is_found, lora.pattern, whole=True)
        return [layer for layer in layers if any(map(matches, _aliases(layer)))]
    names = {name_among(target, layers) for target in lora.target_modules}
    return [layer for layer in layers if any(is_called(layer, name) for name in names if name)]


def fusion_notices(lora: Lora, layers: Collection[str]) -> Iterator[str]:
    fused: dict[str, list[str]] = {}
    for target in sorted(lora.target_modules):
        if (name := name_among(target, layers)) and name != target:
            fused.setdefault(name, []).append(f"`{target}`")
    for name, targets in fused.items():
        yield f"this model fuses {' and '.join(targets)} into `{name}`, which is adapted whole"


def _aliases(layer: str) -> Iterator[str]:
    """Its own name, and those that its parts would have if they were not fused or stacked."""
    path, _, last = layer.rpartition(".")
    for name in (last, *(part for part, fused in _FUSED_INTO.items() if last in fused)):
        yield f"{path}.{name}"
        if path.endswith("experts"):
            yield f"{path}.0.{name}"
