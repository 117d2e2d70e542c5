"""A model's config as llama.cpp's settings, where llama.cpp would compute the same."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Config = Mapping[str, Any]

ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral"), "llama"),
    **{same: same for same in ("smollm3", "qwen2", "qwen3", "gemma2", "phi3")},
    "gemma3_text": "gemma3",
}
"""Each `model_type` that can be written whole, with llama.cpp's name for it."""
_GEMMAS = {"gemma2": (2, 46), "gemma3": (6, 62)}
"""Every how many layers one sees all tokens, and the depth of the one that scales by its width."""


class UnsupportedError(Exception):
    """Its message ends a sentence that begins with the model."""


@dataclass(frozen=True)
class Architecture:
    name: str
    settings: dict[str, int | float | str]
    """By their keys, after the name."""
    tensors: dict[str, list[float]]
    """Those that are made from the config."""

    @property
    def norms_are_offsets(self) -> bool:
        """Return whether the model adds 1 to the weights of its norms, which llama.cpp does not."""
        return self.name in _GEMMAS


def architecture_of(config: Config) -> Architecture:
    if (name := ARCHITECTURES.get(family := config.get("model_type", ""))) is None:
        raise UnsupportedError(f"is a {family}, and not one of {', '.join(sorted(ARCHITECTURES))}")
    if config.get("quantization_config"):
        raise UnsupportedError("is saved quantized")
    try:
        return _described(name, config)
    except KeyError as error:
        raise UnsupportedError(f"has no {error} in its config") from None


def _described(name: str, config: Config) -> Architecture:
    heads, width = config["num_attention_heads"], config["hidden_size"]
    head = config.get("head_dim") or width // heads
    activation = config.get("hidden_activation") or config.get("hidden_act")
    if activation not in (None, "gelu_pytorch_tanh" if name in _GEMMAS else "silu"):
        raise UnsupportedError(f"has the activation {activation}")
    if name in ("qwen2", "phi3") and head * heads != width:
        raise UnsupportedError("has heads that do not add up to its width")
    rope = _rope(config, "full_attention")
    rotated = int(head * rope.get("partial_rotary_factor", 1))
    if rotated != head and name != "phi3":
        raise UnsupportedError("rotates only a part of each head")
    settings: dict[str, Any] = {
        "vocab_size": config["vocab_size"],
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": width,
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": heads,
        "attention.head_count_kv": config.get("num_key_value_heads") or heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "rope.dimension_count": rotated,
        "rope.freq_base": float(rope["rope_theta"]),
    }
    scaling, tensors = _scaling(name, rope, rotated, config["max_position_embeddings"])
    return Architecture(name, settings | scaling | _attention(name, config, head), tensors)


def _rope(config: Config, layer_type: str) -> dict[str, Any]:
    """Before version 5, transformers spread these settings over the config."""
    keys = ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
    spread = {"rope_theta": 10_000} | {key: config[key] for key in keys if config.get(key)}
    given: dict[str, Any] = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return spread | dict(given.get(layer_type) or given)


def _scaling(
    name: str, rope: Config, rotated: int, context: int
) -> tuple[dict[str, Any], dict[str, list[float]]]:
    before = rope.get("original_max_position_embeddings") or context
    stretched = {"rope.scaling.original_context_length": before}
    tuned = {"attention_factor", "beta_fast", "beta_slow", "mscale", "truncate"} & rope.keys()
    match kind := rope.get("rope_type") or rope.get("type") or "default":
        case "default":
            return {}, {}
        case "linear" | "yarn" if not tuned:
            factor = {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
            return factor | (stretched if kind == "yarn" else {}), {}
        case "llama3" if name == "llama":
            waves = (math.tau * rope["rope_theta"] ** (i / rotated) for i in range(0, rotated, 2))
            return {}, {"rope_freqs.weight": [_slowing(before / wave, rope) for wave in waves]}
        case "longrope" | "su" if name == "phi3" and not tuned:
            louder = math.sqrt(1 + math.log(max(1, context / before)) / math.log(before))
            factors = {f"rope_factors_{n}.weight": rope[f"{n}_factor"] for n in ("long", "short")}
            return stretched | {"rope.scaling.attn_factor": louder}, factors
    raise UnsupportedError(f"scales its positions by `{kind}` in a way that llama.cpp does not")


def _slowing(turns: float, rope: Config) -> float:
    """Llama 3 slows the waves that turn few times within its first context, and blends between."""
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = min(max((turns - low) / (high - low), 0), 1)
    return float(1 / (kept + (1 - kept) / rope["factor"]))


def _attention(name: str, config: Config, head: int) -> dict[str, Any]:
    """llama.cpp has each family's pattern of layers built in."""
    numbers = range(1, (depth := config["num_hidden_layers"]) + 1)
    if name == "phi3":
        return {"attention.sliding_window": config.get("sliding_window") or 0}
    if config.get("use_sliding_window"):
        raise UnsupportedError("has a sliding window")
    rotating = [int(number % 4 > 0) for number in numbers]
    if name == "smollm3" and config["no_rope_layers"] != rotating:
        raise UnsupportedError("leaves positions out of other layers than every fourth")
    if name not in _GEMMAS:
        return {}
    period, largest = _GEMMAS[name]
    usual = ["sliding_attention" if number % period else "full_attention" for number in numbers]
    divisor = config["hidden_size"] // config["num_attention_heads"] if depth == largest else head
    found = config.get("layer_types", usual), config.get("sliding_window_pattern", period)
    if found != (usual, period) or config["query_pre_attn_scalar"] != divisor:
        raise UnsupportedError("has other attention than Gemma's own models")
    caps = {key: config.get(key) for key in ("attn_logit_softcapping", "final_logit_softcapping")}
    local = config.get("rope_local_freq_base") or _rope(config, "sliding_attention")["rope_theta"]
    numbers_of_its_own = {"rope.freq_base_swa": local, **caps}
    return {"attention.sliding_window": config["sliding_window"]} | {
        key: float(value) for key, value in numbers_of_its_own.items() if value
    }
