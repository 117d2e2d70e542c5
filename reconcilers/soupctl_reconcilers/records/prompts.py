"""When two rows ask the same, and when one is a near copy of the other."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from unicodedata import category, normalize

from soupctl_reconcilers.records.record import Message, Record

_LOWER = bytes(range(256)).lower()
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())
_IDENTIFIER = re.compile(
    r"""(?: \d{4}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d{4} )
        (?: [t\ ,]+\d\d?:\d\d (?::\d\d(?:[.,]\d+)?)? (?:z|[+-]\d\d:?\d\d)? )?
    | \b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?\ \d\d?,?\ \d{4}
    | \b\d\d?\ (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?,?\ \d{4}
    | \d\d?:\d\d (?::\d\d (?:[.,]\d+)?)? (?:\ ?[ap]m\b)?
    | [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}
    | (?<![0-9a-z]) (?: 0x[0-9a-f]{4,} | (?=[a-f]*\d)[0-9a-f]{6,} ) (?![0-9a-z])
    | \d{4,}""",
    re.VERBOSE,
)


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate` that deletes punctuation, symbols and spaces."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if category(chr(code))[0] in "PSZ" else code
        return self[code]


_BARE = _WithoutPunctuation()


def fold(text: str) -> str:
    """Return the text without its case, spacing and Unicode form."""
    return " ".join(normalize("NFC", text).casefold().split())


def bare(text: str) -> str:
    """Return the text without its punctuation and identifiers too, unless that leaves nothing."""
    return _IDENTIFIER.sub("", folded := fold(text)).translate(_BARE) or folded


def turns_of(record: Record) -> list[Message]:
    """Return the conversation, in which a preference pair counts as its chosen side."""
    return [*record.get("messages", ()), *record.get("chosen", ())]


def prompt_keys(record: Record) -> Iterator[bytes]:
    """For each user turn, a hash of the user's side of the conversation up to that turn."""
    asked = sha256()
    for text, media in _asked(record):
        asked.update((fold(text) + media).encode() + b"\n")
        yield asked.digest()[:16]


def exchange_keys(record: Record) -> Iterator[bytes]:
    """For each user turn, a hash of the whole conversation up to the end of its answer."""
    said, is_asked = sha256(), False
    for turn in turns_of(record):
        if turn["role"] == "user" and is_asked:
            yield said.digest()[:16]
        if turn["role"] != "system":
            said.update(gist(turn).encode() + b"\n")
        is_asked |= turn["role"] == "user"
    yield said.digest()[:16]


def near_copy_key(record: Record) -> bytes:
    """A hash of the answer and of the prompt, less its spacing, punctuation and identifiers."""
    texts, media = zip(*_asked(record), strict=True)
    asked, turns = bare("\n".join(texts)) + "".join(media), turns_of(record)
    answer = gist(turns[-1]) if turns and turns[-1]["role"] == "assistant" else ""
    return sha256(f"{asked}\n{answer}".encode()).digest()[:16]


def gist(turn: Message) -> str:
    """Return what a turn says and calls, spelt so that turns which are alike are equal."""
    calls = [call["function"] for call in turn.get("tool_calls", ())]
    said = fold(turn["content"]) + _digests(turn)
    return said + (json.dumps(calls, sort_keys=True) if calls else "")


def opening(record: Record) -> str:
    """Return the first user turn, or the digest of its first medium.

    A row keeps its side by that, as others come and go.
    """
    for turn in record.get("messages", ()):
        if turn["role"] == "user":
            return turn["media"][0]["digest"] if "media" in turn else turn["content"]
    return record["text"]


def rank(text: str) -> int:
    """Ignores case and all white space: it joins all that `fold` joins, in a third of the time."""
    squeezed = (text if text.isascii() else fold(text)).encode().translate(_LOWER, _ASCII_SPACES)
    return int.from_bytes(sha256(squeezed).digest()[:8])


def _asked(record: Record) -> list[tuple[str, str]]:
    """Return the text of each user turn, with the digests of its media."""
    turns = record.get("messages") or record.get("chosen", ())
    asked = [(turn["content"], _digests(turn)) for turn in turns if turn["role"] == "user"]
    return asked or [(record["text"], "")]


def _digests(turn: Message) -> str:
    return "".join(medium["digest"] for medium in turn["media"]) if "media" in turn else ""
