"""How a gated model begins its answers to a few invented prompts, for a server to be held to.

Every gate records this, whatever its metrics. The prompts are no one's data.
"""

from collections.abc import Mapping, Sequence

from soupctl_reconcilers.records.record import Record

KEY = "firstTokens"
"""Where the header of an adapter's evidence has them."""
LIKELIEST = 5

_PROMPTS = (
    "Hello, can you help me?",
    "My order has not arrived.",
    "What is 17 times 3?",
    "I was charged twice.",
    "Translate into French: good morning",
    "The app crashes when I log in.",
    "Name three rivers.",
    "zebra 42 violet",
)

Tokens = Sequence[tuple[int, str]]
"""The likeliest, each by its id and its text, since servers report one or the other."""


def prompts(*, as_chat: bool) -> list[Record]:
    if as_chat:
        return [Record(messages=[{"role": "user", "content": text}]) for text in _PROMPTS]
    return [Record(text=text) for text in _PROMPTS]


def begins_alike(gated: Tokens, served: Mapping[str, float]) -> bool:
    """Return whether the server's likeliest token is among the gate's, in whatever place."""
    best = max(served, key=served.__getitem__, default=None)
    return best is not None and any(best.strip() in (str(id), text.strip()) for id, text in gated)
