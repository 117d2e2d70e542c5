"""Finds the stop tokens that a base never trained. It imports no torch, and reads a few rows."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soupctl_crds.training import Lora
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.llm.base import Base

_OUTPUT = re.compile(r"(?:^|\.)(lm_head|embed_out)\.weight$")
_INPUT = re.compile(r"(?:^|\.)(embed_tokens|wte|word_embeddings|embeddings)\.weight$")
_SAMPLE = 256
_NEGLIGIBLE = 0.01


def untrained_stop_notices(base: Base, lora: Lora) -> list[str]:
    """A LoRA leaves the output layer as it is, so it cannot teach a token that is new to it."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        layer, matrix = _output_layer(base.folder)
        if not any(saved.endswith((layer, "lm_head")) for saved in lora.modules_to_save):
            return [
                f"the base never trained its stop token `{text}`, so answers may not end: add "
                f"`{layer}` to `lora.modulesToSave`, or choose another token"
                for token, text in _stops_in_use(base)
                if _is_untrained(matrix, token)
            ]
    return []


def _stops_in_use(base: Base) -> Iterator[tuple[int, str]]:
    def read(name: str) -> Any:
        return bounded.read_json(base.folder / name) if (base.folder / name).exists() else {}

    settings, file = read("tokenizer_config.json"), base.folder / "chat_template.jinja"
    own = file.read_text("utf-8") if file.exists() else str(settings.get("chat_template"))
    template, eos = base.chat_template or own, settings.get("eos_token")
    eos = eos["content"] if isinstance(eos, dict) else eos
    listed = (read("generation_config.json") or read("config.json")).get("eos_token_id")
    declared: Collection[int] = listed if isinstance(listed, list) else [listed]
    for added in read("tokenizer.json")["added_tokens"]:
        token, text = added["id"], added["content"]
        is_written = text in template or (text == eos and "eos_token" in template)
        if is_written and (token in declared or text in (eos, *base.stop_tokens)):
            yield token, text


def _output_layer(folder: Path) -> tuple[str, NDArray[Any]]:
    """Its name, and its weights as they lie in the file. A tied one is the input layer."""
    found = {}
    for path in folder.glob("model*.safetensors"):
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(size, 10**8)))
        for name, tensor in header.items():
            if named := _OUTPUT.search(name) or _INPUT.search(name):
                rank = named.re is _OUTPUT, tensor["shape"][0]
                found[rank] = named[1], path, 8 + size + tensor["data_offsets"][0], tensor
    layer, path, offset, tensor = found[max(found)]
    dtype = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[tensor["dtype"]]
    return layer, np.memmap(path, dtype, "r", offset, tuple(tensor["shape"]))


def _is_untrained(matrix: NDArray[Any], token: int) -> bool:
    """Its row is next to nothing, or next to the same as that of an unused token."""

    def rows(index: Any) -> NDArray[np.float32]:
        chosen = np.asarray(matrix[index])
        if chosen.dtype == "<u2":  # bf16 is the upper half of a float32.
            chosen = (chosen.astype("<u4") << 16).view("<f4")
        return chosen.astype(np.float32)

    size = len(matrix)
    norms = np.linalg.norm(rows(np.s_[:: max(1, size // _SAMPLE)]), axis=1)
    usual = np.quantile(norms[norms > 0], 0.9)
    nearby = {*range(token - _SAMPLE, token + _SAMPLE), *range(size - _SAMPLE, size)} - {token}
    own, others = rows(token), rows([i for i in sorted(nearby) if 0 <= i < size])
    nearest = min(np.linalg.norm(own), np.linalg.norm(others - own, axis=1).min())
    return bool(nearest < _NEGLIGIBLE * usual)
