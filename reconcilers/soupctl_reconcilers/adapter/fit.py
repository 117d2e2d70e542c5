"""Whether an adapter's shapes fit a base model, from the headers of its weights alone."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.adapter.updates import PREFIX, SavedAdapter

_TIED_TO_THE_OUTPUT = ("embed_tokens.weight", "wte.weight")


def require_fit(adapter: SavedAdapter, base: Path) -> None:
    shapes = _shapes(base)
    order = -1 if adapter.config.get("fan_in_fan_out") else 1
    wanted = {f"{layer}.weight": update.shape[::order] for layer, update in adapter.updates.items()}
    whole = {name: tensor for name, tensor in adapter.others.items() if ".lora_" not in name}
    wanted |= {
        name.removeprefix(PREFIX).replace(".base_layer", ""): t.shape for name, t in whole.items()
    }
    for name, shape in wanted.items():
        # Some checkpoints leave out the outermost module's name, and a tied output layer.
        tied = (
            key for key in shapes if name == "lm_head.weight" and key.endswith(_TIED_TO_THE_OUTPUT)
        )
        found = next(
            (shapes[key] for key in (name, name.partition(".")[2], *tied) if key in shapes), None
        )
        if found != shape:
            has = f"it is {_shown(found)}" if found else "there is no such layer"
            raise SoupError(
                f"the adapter does not fit the base: it has {name} as {_shown(shape)}, but {has}",
                "set `model` to the base that it was trained on",
                field=("spec", "model"),
            )


def _shapes(base: Path) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for shard in sorted(base.glob("*.safetensors")):
        try:
            with safe_open(shard, "numpy") as file:
                shapes |= {key: tuple(file.get_slice(key).get_shape()) for key in list(file.keys())}
        except SafetensorError as error:
            raise SoupError(
                f"the base's {shard.name} is damaged: {error}", "copy it again"
            ) from None
    return shapes


def _shown(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
