"""When two rows ask the same thing: their user turns agree once case and spacing are folded."""

from collections.abc import Callable, Iterator
from hashlib import sha256

from soupctl_reconcilers.records.record import Record


def fold(text: str) -> str:
    folded = text.casefold().strip().replace("  ", " ")
    # Splitting is slow, and text that is printable has no white space but the plain space.
    return folded if folded.isprintable() and "  " not in folded else " ".join(folded.split())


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
                return sha256(fold(turn["content"]).encode()).digest() < bound
        return sha256(fold(record["text"]).encode()).digest() < bound

    return is_held_out if share else lambda _: False
