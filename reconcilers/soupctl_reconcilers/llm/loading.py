"""Reads a base model from its folder: safetensors only, and never from the network."""

import copy
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from soupctl_crds.diagnostics import SoupError, some
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.attention import attend_by_blocks
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import gist, is_out_of_memory

_held: dict[tuple[str, machine.Precision], PreTrainedModel] = {}


def load_tokenizer(base: Base) -> PreTrainedTokenizerBase:
    with _reading("tokenizer"):
        return AutoTokenizer.from_pretrained(base.folder, **_local(base))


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


def skeleton(base: Base) -> PreTrainedModel:
    """The model's modules, without weights."""
    config = load_config(base)
    with _reading("config"), torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, trust_remote_code=base.trust_remote_code)


def borrow(base: Base, precision: machine.Precision) -> PreTrainedModel:
    """A model of the caller's own, to wrap and patch, over weights that the process loads once.

    The caller may replace a weight, but must never write into one.
    """
    key = (base.digest, precision)
    if key not in _held:
        _held.clear()
        gc.collect()
        _held[key] = _load(base, precision)
        machine.keep_freed_memory()
    model = _held[key]
    views = {id(p): torch.nn.Parameter(p.data, requires_grad=False) for p in model.parameters()}
    return copy.deepcopy(model, views)


def _load(base: Base, precision: machine.Precision) -> PreTrainedModel:
    with _reading("weights"):
        model, report = AutoModelForCausalLM.from_pretrained(
            base.folder,
            dtype=machine.DTYPES[precision],
            use_safetensors=True,
            output_loading_info=True,
            **_local(base),
        )
    if missing := sorted(report["missing_keys"]):
        raise SoupError(
            f"the model's files have no weights for {some(missing, 3)}",
            "point `Model.spec.source` at a whole causal language model",
        )
    attend_by_blocks(model.to(machine.device()))
    return model.eval()


def _local(base: Base) -> dict[str, bool]:
    return {"local_files_only": True, "trust_remote_code": base.trust_remote_code}


@contextmanager
def _reading(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers and its Rust libraries raise every type there is
        if is_out_of_memory(error):
            raise
        raise SoupError(
            f"cannot load the model's {part}: {gist(error)}",
            "point `Model.spec.source` at a causal language model in safetensors format",
        ) from error
