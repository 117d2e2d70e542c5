"""Two rows ask the same if their user turns differ only in case, spacing and Unicode form."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from unicodedata import normalize

from soupctl_reconcilers.records.record import Record

_LOWER = bytes(range(256)).lower()
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())


def fold(text: str) -> str:
    return " ".join(normalize("NFC", text).casefold().split())


def prompt_keys(record: Record) -> Iterator[bytes]:
    """For each user turn, a hash of the user's side of the conversation up to that turn."""
    turns = [turn["content"] for turn in record.get("messages", ()) if turn["role"] == "user"]
    asked = sha256()
    for turn in turns or [record["text"]]:
        asked.update(fold(turn).encode() + b"\n")
        yield asked.digest()[:16]


def holdout_test(share: float) -> Callable[[Record], bool]:
    """It looks at the first user turn alone, so a row stays on its side as others come and go."""
    bound = int(share * 2**64).to_bytes(8)

    def is_held_out(record: Record) -> bool:
        for turn in record.get("messages", ()):
            if turn["role"] == "user":
                return sha256(_squeezed(turn["content"])).digest() < bound
        return sha256(_squeezed(record["text"])).digest() < bound

    return is_held_out if share else lambda _: False


def _squeezed(text: str) -> bytes:
    """Without case or any white space: it joins all that `fold` joins, in a third of the time."""
    return (text if text.isascii() else fold(text)).encode().translate(_LOWER, _ASCII_SPACES)
