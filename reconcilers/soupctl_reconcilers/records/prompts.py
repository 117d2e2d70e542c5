"""When two rows ask the same thing: their user turns agree once case and spacing are folded."""

from collections.abc import Iterator
from hashlib import sha256

from soupctl_reconcilers.records.record import Record


def fold(text: str) -> str:
    return " ".join(text.casefold().split())


def prompt_keys(record: Record) -> Iterator[bytes]:
    """For each user turn, a hash of the user's side of the conversation up to that turn."""
    asked = sha256()
    for turn in _user_turns(record):
        asked.update(fold(turn).encode() + b"\n")
        yield asked.digest()[:16]


def is_held_out(record: Record, share: float) -> bool:
    """It depends on the first user turn alone, so a row stays on its side as others come and go."""
    if not share:
        return False
    position = sha256(fold(_user_turns(record)[0]).encode()).digest()[:8]
    return int.from_bytes(position) < share * 2**64


def _user_turns(record: Record) -> list[str]:
    if "text" in record:
        return [record["text"]]
    return [turn["content"] for turn in record["messages"] if turn["role"] == "user"]
