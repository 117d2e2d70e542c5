"""Reads a base model from its folder: safetensors only, and never from the network."""

import copy
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakSet

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_crds.execution import Offload
from soupctl_crds.training import Quantization
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import first_line, is_out_of_memory, quiet
from soupctl_reconcilers.llm.kernels.catalog import install_kernels
from soupctl_reconcilers.llm.model.offload import device_map, stream

_held: dict[tuple[str, machine.Precision], PreTrainedModel] = {}
_alive = WeakSet[PreTrainedModel]()


def load_tokenizer(base: Base) -> PreTrainedTokenizerBase:
    with _reading("tokenizer"):
        return AutoTokenizer.from_pretrained(base.folder, **_local(base))


def load_processor(base: Base) -> Any:
    """transformers passes over a setting that it does not know, so each is looked for."""
    with _reading("processor"):
        processor = transformers.AutoProcessor.from_pretrained(
            base.folder, **base.processor_args, **_local(base)
        )
    parts = [getattr(processor, name, None) for name in ("image_processor", "feature_extractor")]
    for name in base.processor_args:
        if not any(hasattr(part, name) for part in (processor, *parts)):
            known = [key for part in parts if part for key in part.to_dict()]
            raise SoupError(
                f"`processorArgs.{name}` is no setting of the processor", suggest(name, known)
            )
    return processor


def load_config(base: Base) -> Any:
    with _reading("config"):
        return AutoConfig.from_pretrained(base.folder, **_local(base))


def declared_stops(base: Base) -> set[int]:
    """The tokens at which the model's own settings end a generation."""
    settings = load_config(base).get_text_config()
    if (base.folder / "generation_config.json").is_file():
        with _reading("generation config"):
            settings = GenerationConfig.from_pretrained(base.folder, local_files_only=True)
    stops = getattr(settings, "eos_token_id", None)
    return {stops} if isinstance(stops, int) else set(stops or ())


def context_length(base: Base) -> int:
    """The most tokens that the model has positions for."""
    config = load_config(base).get_text_config()
    positions = getattr(config, "max_position_embeddings", None) or sys.maxsize
    rope = getattr(config, "rope_parameters", None) or {}
    stretched = rope.get("original_max_position_embeddings", positions) * (rope.get("factor") or 1)
    return max(positions, int(stretched))


def empty_model(base: Base) -> PreTrainedModel:
    """The model's modules, without weights."""
    config = load_config(base)
    with _reading("config"), torch.device("meta"):
        if named := _named_class(config):
            return named._from_config(config)
        return AutoModelForCausalLM.from_config(config, trust_remote_code=base.trust_remote_code)


def is_saved_quantized(base: Base) -> bool:
    return getattr(load_config(base), "quantization_config", None) is not None


def load_model(
    base: Base,
    precision: machine.Precision,
    quantization: Quantization | None = None,
    offload: Offload = "none",
) -> PreTrainedModel:
    """A model of the caller's own, to wrap and patch, over weights that the process loads once.

    The caller may replace a weight, but must never write into one.
    """
    key = (base.digest, precision)
    if quantization or offload != "none" or key not in _held:
        _held.clear()
        if _alive:  # A model's kernels refer back to it, so only a collection frees its weights.
            gc.collect()
        _alive.add(loaded := _load(base, precision, quantization, offload))
        machine.keep_freed_memory()
        if is_quantized(loaded) or offload != "none":  # Its weights change places as it runs.
            return loaded
        _held[key] = loaded
    model = _held[key]
    views = {id(p): torch.nn.Parameter(p.data, requires_grad=False) for p in model.parameters()}
    return copy.deepcopy(model, views)


def is_quantized(model: PreTrainedModel) -> bool:
    return bool(getattr(model, "is_quantized", False))


def require_bitsandbytes(setting: str) -> None:
    require_extra("qlora", f"`{setting}`", ("spec", "train", setting))


def _named_class(config: Any) -> Any:
    """The class in `architectures`, if that is a language model wrapped with other towers.

    The automatic class would refuse it, or load its text part under other names than servers use.
    """
    named = getattr(transformers, (config.architectures or [""])[0], None)
    is_wrapped = config.get_text_config() is not config and not config.is_encoder_decoder
    fits = isinstance(named, type) and isinstance(config, getattr(named, "config_class", ()))
    return named if is_wrapped and named and fits and named.can_generate() else None


def _load(
    base: Base, precision: machine.Precision, quantization: Quantization | None, offload: Offload
) -> PreTrainedModel:
    dtype = machine.DTYPES[precision]
    if offload == "none":
        placement = quantizing(quantization, dtype) if quantization else {}
        if is_saved_quantized(base):  # It cannot be moved once it is loaded.
            placement["device_map"] = {"": machine.device()}
        model = _read(base, dtype, **placement)
    else:
        with TemporaryDirectory(prefix="soupctl-", ignore_cleanup_errors=True) as scratch:
            places = device_map(empty_model(base))
            model = _read(base, dtype, device_map=places, offload_folder=scratch)
            stream(model, offload, scratch)
    keep_unpacked(model)
    install_kernels(model if is_quantized(model) else model.to(machine.device()))
    return model.eval()


def _read(base: Base, dtype: torch.dtype, **placement: Any) -> PreTrainedModel:
    loader = _named_class(load_config(base)) or AutoModelForCausalLM
    with _reading("weights"):
        model, report = loader.from_pretrained(
            base.folder,
            dtype=dtype,
            use_safetensors=True,
            output_loading_info=True,
            **placement,
            **_local(base),
        )
    if missing := sorted(report["missing_keys"]):
        raise SoupError(
            f"the model's files have no weights for {some(missing, 3)}",
            "point `Model.spec.source` at a whole causal language model",
        )
    return model


def quantizing(quantization: Quantization, dtype: torch.dtype) -> dict[str, Any]:
    config = BitsAndBytesConfig(
        load_in_8bit=quantization == "8bit",
        load_in_4bit=quantization == "4bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    return {"quantization_config": config, "device_map": {"": machine.device()}}


def keep_unpacked(model: PreTrainedModel) -> None:
    """Stop bitsandbytes from repacking 4-bit weights on a CPU that has AVX512-BF16.

    It does so on the first pass in eval mode whose input needs no gradient. The kernel that reads
    packed weights is for inference only, and rounds to bf16 whatever precision was asked for.
    """
    for layer in model.modules():
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            layer.support_avx512bf16_for_cpu = False


def _local(base: Base) -> dict[str, bool]:
    return {"local_files_only": True, "trust_remote_code": base.trust_remote_code}


@contextmanager
def _reading(part: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except Exception as error:  # transformers and its Rust libraries raise every type there is
        if is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error):
            raise SoupError(
                f"cannot load the model's {part} without running code that comes with it",
                "read that code, then allow it with `Model.spec.trustRemoteCode: true`",
            ) from error
        raise SoupError(
            f"cannot load the model's {part}: {first_line(error)}",
            "point `Model.spec.source` at a causal language model in safetensors format",
        ) from error
