"""A tokenizer as llama.cpp's settings, where llama.cpp would split text in the same way."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

from soupctl_reconcilers.formats.gguf.architecture import UnsupportedError

Json = Mapping[str, Any]

_CLITICS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = _CLITICS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES
_CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+ENDING"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*ENDING"
    r"|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _SPACES
)
LLAMA_3, QWEN = (_WORDS.replace("DIGITS", each) for each in (r"\p{N}{1,3}", r"\p{N}"))
TEKKEN = _CASED.replace("ENDING", "").replace("DIGITS", r"\p{N}")
GPT_4O = _CASED.replace("ENDING", f"{_CLITICS}?").replace("DIGITS", r"\p{N}{1,3}")
_SPLITTERS: dict[tuple[tuple[str, ...], bool], str] = {
    (("words",), False): "gpt-2",
    (("digits", "words"), False): "smollm",
    ((LLAMA_3,), True): "llama-bpe",
    ((LLAMA_3,), False): "smaug-bpe",
    ((QWEN,), False): "qwen2",
    ((TEKKEN,), True): "tekken",
    ((GPT_4O,), False): "gpt-4o",
}
"""llama.cpp's name for how text is cut up, and for whether a known piece skips the merges."""
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class _Kind(IntEnum):
    NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Json
    """Its `tokenizer.json`."""
    config: Json
    """Its `tokenizer_config.json`."""
    template: str | None
    stops: Sequence[str]

    def scheme(self) -> dict[str, Any]:
        """Return the settings that say how it cuts up text."""
        model = self.tokenizer.get("model") or {}
        normalizers = list(_steps(self.tokenizer.get("normalizer")))
        splitters = list(_steps(self.tokenizer.get("pre_tokenizer")))
        if model.get("type") != "BPE":
            raise UnsupportedError("has no BPE tokenizer in a tokenizer.json")
        allowed = {"Prepend", "Replace"} if model.get("byte_fallback") else {"NFC"}
        if {step["type"] for step in normalizers} <= allowed:
            if model.get("byte_fallback") and all(map(_keeps_text_whole, splitters)):
                prefix = self._prefixes_a_space([*normalizers, *splitters])
                return {"model": "llama", "pre": "default", "add_space_prefix": prefix}
            cuts = tuple(filter(None, map(_cut, splitters)))
            if name := _SPLITTERS.get((cuts, bool(model.get("ignore_merges")))):
                return {"model": "gpt2", "pre": name}
        raise UnsupportedError("has a tokenizer that cuts up text in a way that llama.cpp does not")

    def settings(self, size: int) -> dict[str, Any]:
        """Return them by their keys, for a model with so many rows of embeddings."""
        scheme, texts = self.scheme(), {number: text for text, number in self._ids.items()}
        tokens = [texts.get(number, f"[PAD{number}]") for number in range(size)]
        kinds = [self._kind(text) for text in tokens]
        merges = [
            m.split(" ") if isinstance(m, str) else m for m in self.tokenizer["model"]["merges"]
        ]
        if scheme["model"] == "llama":  # It joins the pair whose result has the best score.
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
            scheme["scores"] = [-float(ranks.get(text, len(merges))) for text in tokens]
        else:  # It wants at least one merge, even one that never applies.
            scheme["merges"] = list(map(" ".join, merges)) or ["[PAD] [PAD]"]
        ends = list(dict.fromkeys(filter(None, [self.special("eos"), *self.stops])))
        roles = {"bos": self.special("bos"), "unknown": self.special("unk")}
        roles |= zip(("eos", "eot", "eom"), ends, strict=False)
        scheme |= {f"{role}_token_id": self._ids[t] for role, t in roles.items() if t in self._ids}
        scheme |= {"tokens": tokens, "token_type": list(map(int, kinds))}
        scheme |= {"add_bos_token": self.adds_bos, "add_eos_token": False}
        settings = {f"tokenizer.ggml.{key}": value for key, value in scheme.items()}
        if self.template:
            settings["tokenizer.chat_template"] = self.template
        if any(token.get("rstrip") for token in self._added.values()):
            settings["general.name"] = "phi3"  # By this name it strips spaces after such tokens.
        return settings

    def special(self, role: str) -> str | None:
        named = self.config.get(f"{role}_token")
        return named["content"] if isinstance(named, dict) else named

    @property
    def adds_bos(self) -> bool:
        """llama.cpp would add it to a conversation too, whether or not the template has it."""
        steps, bos = _steps(self.tokenizer.get("post_processor")), self.special("bos")
        is_added = self.config.get("add_bos_token") or any(
            "SpecialToken" in step["single"][0] for step in steps if step.get("single")
        )
        is_in_chats = not self.template or "bos_token" in self.template or f"{bos}" in self.template
        return bool(bos and is_added and is_in_chats)

    @cached_property
    def _added(self) -> dict[str, Json]:
        return {token["content"]: token for token in self.tokenizer.get("added_tokens", ())}

    @cached_property
    def _ids(self) -> dict[str, int]:
        added = {text: token["id"] for text, token in self._added.items()}
        return dict(self.tokenizer["model"]["vocab"]) | added

    def _kind(self, text: str) -> _Kind:
        if text not in self._ids:
            return _Kind.UNUSED
        if self.tokenizer["model"].get("byte_fallback") and _BYTE.fullmatch(text):
            return _Kind.BYTE
        if text not in self._added or _SPACE in text:
            return _Kind.NORMAL
        return _Kind.CONTROL if self._added[text].get("special") else _Kind.USER_DEFINED

    def _prefixes_a_space(self, steps: list[Json]) -> bool:
        """llama.cpp does so after every special token, or never. A conversation begins with one."""
        if str(self.config.get("tokenizer_class")).startswith("Llama"):  # It makes its own steps.
            return (
                bool(self.config.get("legacy")) and self.config.get("add_prefix_space") is not False
            )
        return any(s["type"] == "Prepend" or s.get("prepend_scheme") == "always" for s in steps)


def _steps(step: Json | None) -> Iterator[Json]:
    if step and step["type"] == "Sequence":
        for each in (
            step.get("normalizers") or step.get("pretokenizers") or step.get("processors", ())
        ):
            yield from _steps(each)
    elif step:
        yield step


def _keeps_text_whole(splitter: Json) -> bool:
    """Gemma's splits at spaces, of which its normalizer has left none."""
    is_idle = splitter.get("pattern") == {"String": " "}
    return is_idle or (splitter["type"] == "Metaspace" and not splitter.get("split"))


def _cut(splitter: Json) -> str | None:
    match splitter:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if splitter.get("use_regex", True) else None
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}}:
            return pattern
    return "unknown"
