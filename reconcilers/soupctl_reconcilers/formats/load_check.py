"""As much of the load check as needs no torch: an adapter changes something, and fits its base.

A gate does the rest, with stock peft.
"""

import re
from collections import defaultdict
from pathlib import Path

from safetensors import SafetensorError, deserialize, safe_open

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.bases.model_files import model_folder
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ModelOutputs

Shape = tuple[int, ...]

_PREFIX = "base_model.model."
_TIED_TO_THE_OUTPUT = ("embed_tokens.weight", "wte.weight")
_ZEROS = b"\x00\x80"


def require_releasable(
    address: Address, adapter: AdapterOutputs, model: ModelOutputs, context: Context
) -> None:
    """Hold a stored build to the load check, just before it is sealed."""
    try:
        require_loadable(context.store.checkout(adapter.files), model, context.root)
    except SoupError as error:
        if not error.diagnostics[0].field:
            raise
        remedy = f"build it again with `soupctl apply --replace {address}`"
        raise SoupError(f"{address} fails the load check: {error}", remedy) from None


def require_loadable(
    adapter: Path, model: ModelOutputs, root: Path, base: Path | None = None
) -> None:
    """The fit is checked only where the base is on this machine."""
    tensors = {n.removeprefix(_PREFIX): t for n, t in deserialize((adapter / WEIGHTS).read_bytes())}
    live = {name for name, tensor in tensors.items() if tensor["data"].strip(_ZEROS)}
    updates = any(
        name.replace("_B", "_A") in live for name in live if re.search(r"lora_\w*B", name)
    )
    if not updates and all(".lora_" in name for name in tensors):
        raise SoupError(
            "the adapter changes nothing: every one of its updates is zero",
            "name one that was trained",
            field=("spec", "import", "source"),
        )
    base = base or model_folder(model.source, model.commit, root)
    if all((base / name).is_file() for name in model.files):
        config = bounded.read_json(adapter / CONFIG)
        shapes = {name: tuple(tensor["shape"]) for name, tensor in tensors.items()}
        _require_fit(_weights_changed(shapes, config.get("fan_in_fan_out")), base)


def _weights_changed(shapes: dict[str, Shape], transposed: bool) -> dict[str, Shape]:
    changed = {}
    for name, shape in shapes.items():
        if name.endswith(".lora_A.weight"):
            outputs = shapes[name.replace(".lora_A.", ".lora_B.")][0]
            name = name.replace(".lora_A", "")
            shape = (shape[1], outputs) if transposed else (outputs, shape[1])
        if ".lora_" not in name:
            changed[name.replace(".base_layer", "")] = shape
    return changed


def _require_fit(changed: dict[str, Shape], base: Path) -> None:
    """transformers renames and stacks weights as it loads, so whole names cannot be compared."""
    stored = _shapes(base)
    by_place, mixtures = defaultdict(list), set()
    for name, shape in stored.items():
        by_place[_place(name)].append(shape)
        if name.endswith(_TIED_TO_THE_OUTPUT):
            by_place[_place("lm_head.weight")].append(shape)
        if "expert" in name or (len(shape) == 3 and "moe" in name):
            mixtures.add(_place(name)[0])
    is_nested = any("language_model." in name for name in stored)
    is_packed = "quantization_config" in bounded.read_json(base / "config.json")
    for name, shape in changed.items():
        block, layer = _place(name)
        found = by_place[block, layer]
        if is_nested and re.match(r"model\.(layers|embed_tokens)\.", name):
            has = "its layers are under `language_model`"
        elif (
            shape in found
            or (found and is_packed)
            or (block in mixtures and re.search(r"expert|router|\bgate\b|moe", name))
        ):
            continue
        else:
            has = f"it is {_shown(found[0])}" if found else "there is no such layer"
        raise SoupError(
            f"the adapter does not fit the base: it has {name} as {_shown(shape)}, but {has}",
            "set `model` to the base that it was trained on",
            field=("spec", "model"),
        )


def _place(name: str) -> tuple[str | None, str]:
    """The number of its block, and the end of its name."""
    parts = name.split(".")
    return next(filter(str.isdecimal, parts), None), ".".join(parts[-2:])


def _shapes(base: Path) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for shard in sorted(base.glob("*.safetensors")):
        try:
            with safe_open(shard, "numpy") as file:
                shapes |= {key: tuple(file.get_slice(key).get_shape()) for key in list(file.keys())}
        except SafetensorError as error:
            raise SoupError(
                f"the base's {shard.name} is damaged: {error}", "copy it again"
            ) from None
    return shapes


def _shown(shape: Shape) -> str:
    return " x ".join(map(str, shape))
