"""What each format cannot express, judged from as much of the adapter as is known yet."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.release import Format
from soupctl_reconcilers.bases.model_files import model_folder
from soupctl_reconcilers.contract import Context, Purpose, Upstream
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs

DORA, WHOLE_MODULES = "DoRA", "weights besides its updates"
EXPERTS = "adapted experts"
TRAINED_WHOLE = "modules trained whole"
"""How a training's outputs spell `WHOLE_MODULES`."""
FAMILIES = {
    **dict.fromkeys(("llama", "mistral"), "llama"),
    **{same: same for same in ("granite", "olmo", "olmo2", "smollm3", "qwen2", "qwen3", "phi3")},
    "gemma": "gemma",
    "gemma2": "gemma2",
    "gemma3_text": "gemma3",
}
"""Each `model_type` whose layers llama.cpp and mlx-lm keep one for one, with llama.cpp's name."""
RSLORA = "use_rslora"
_SCALING = (RSLORA, "rank_pattern", "alpha_pattern")
_VOCABULARY = {"lm_head", "embed_out", "embed_tokens", "embed_in", "wte"}


@dataclass(frozen=True)
class Shape:
    variant: str | None = None
    """As `SavedAdapter.variant`."""
    modules: tuple[str, ...] = ()
    """Those that it is known to change, by full name or by the last part of that."""
    rank: int | None = None
    scaling: tuple[str, ...] = ()

    @classmethod
    def of_input(cls, adapter: Upstream) -> Self:
        assert isinstance(adapter.spec, AdapterSpec)
        outputs = adapter.outputs if isinstance(adapter.outputs, AdapterOutputs) else None
        return cls.of(adapter.spec, outputs)

    @classmethod
    def of(cls, spec: AdapterSpec, outputs: AdapterOutputs | None) -> Self:
        if (train := spec.own_training) is None or train.parent:
            if outputs is None:
                return cls()
            variant = WHOLE_MODULES if outputs.variant == TRAINED_WHOLE else outputs.variant
            layers, scaling = outputs.vocabulary_layers or (), outputs.scaling or ()
            return cls(variant, tuple(layers), outputs.rank, tuple(scaling))
        lora = train.lora
        variants = {
            "`target_parameters`": lora.target_parameters,
            DORA: lora.use_dora,
            WHOLE_MODULES: lora.modules_to_save,
        }
        found = outputs.variant if outputs else None
        variant = next((name for name, is_set in variants.items() if is_set), found)
        rank = outputs.rank if outputs and outputs.rank else lora.rank
        return cls(
            variant,
            (*lora.target_modules, *lora.modules_to_save),
            rank,
            (RSLORA,) * lora.use_rslora,
        )


def objections(format: Format, shape: Shape, config: Mapping[str, Any] | None) -> Iterator[str]:
    """`config` is the base's."""
    if format == "peft":
        return
    is_whole = format.startswith("merged")
    if shape.variant and not (is_whole and shape.variant in (DORA, WHOLE_MODULES)):
        yield f"`{format}` cannot express an adapter with {shape.variant}"
    is_tied = config is not None and config.get("tie_word_embeddings", True)
    for name in vocabulary_layers(shape.modules):
        is_a_sum = name in ("lm_head", "embed_out") or shape.variant == WHOLE_MODULES
        if not is_whole or is_tied or not is_a_sum:
            tied = ", which this base ties to another layer" if is_tied else ""
            yield f"`{format}` cannot express a change to `{name}`{tied}"
    family = config.get("model_type") if config else None
    if family and format in ("gguf", "mlx") and family not in FAMILIES:
        yield f"`{format}` is written for {', '.join(sorted(FAMILIES))}, and not for {family}"
    if config and is_whole and config.get("quantization_config"):
        yield f"`{format}` needs a base that is not quantized"


def adapts_experts(spec: AdapterSpec, model: ModelOutputs | None, context: Context) -> bool:
    """Return whether a training from scratch is known to change the base's fused experts."""
    from soupctl_reconcilers.llm.memory.dimensions import read_dimensions

    train = spec.own_training
    if not (model and train) or train.parent or context.purpose is Purpose.OFFLINE:
        return False
    dims = read_dimensions(model_folder(model.source, model.commit, context.root))
    return dims is not None and bool(dims.adapted_experts(train.lora))


def vocabulary_layers(names: Iterable[str]) -> list[str]:
    """The embeddings and the output layer, as far as these modules or tensors are of them."""
    return sorted(_VOCABULARY.intersection(part for name in names for part in name.split(".")))


def scaling(config: Mapping[str, Any]) -> list[str]:
    """Of peft's config, as `AdapterOutputs.scaling`."""
    return [key for key in _SCALING if config.get(key)]
