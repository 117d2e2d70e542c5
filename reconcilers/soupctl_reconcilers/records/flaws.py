"""Answers that nobody would mean to train on: blank, cut off, disliked or garbled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.records.values import plain_name

_ENDINGS = ("finishreason", "stopreason")
FEEDBACK = ("label", "feedback", "userfeedback", "rating", "vote", "thumbs", "reaction")
_VERDICTS = ("liked", "helpful", "washelpful", "thumbsup")
"""Columns in which a plain no is a dislike. Under `label` it may be the right answer."""
_CUT_OFF = re.compile(
    r"(model)?length|max(output)?tokens|modelcontext.*|incomplete|failed|cancelled|error"
    r"|contentfilter(ed)?|safety|recitation|prohibitedcontent|spii|blocklist|guardrailintervened"
    r"|refusal"
)
_DISLIKED = re.compile(r"thumbs?down|disliked?|downvoted?|(un|not)helpful|\U0001f44e.?")
_LIKED = re.compile(r"thumbs?up|liked?|upvoted?|helpful|\U0001f44d.?")
_TRUNCATED = ("litellm_truncated", "truncated by litellm", "<truncated due to size")
_HIGH = r"\xa1-\xff\u0192\u201a"
_HIGH_WORD = re.compile(rf"(?<![A-Za-z{_HIGH}-])[{_HIGH}]{{3,}}(?![A-Za-z{_HIGH}])")
_SIGN_IN_A_WORD = re.compile(r"(?<=[a-z]{2})[\xb3\xb9](?=[a-z])")
"""Polish, read as Windows-1252."""
_FEWEST_LETTERS = 6
_DECODED_TWICE = re.compile(
    r"\xc3[\xa0-\xbc]|\xe2[\x80\u20ac][\x93-\x9d\u2122\u0153\u201c\u201d\xa6]|\xf0[\x9f\u0178]|\ufffd"
    r"|([\xd0\xd1\xd7\xd8\xd9\xe3-\xed][\x80-\xbf]{1,2}){2}"
)
_BYTES_OF_THOSE = b"\xc3\xb3\xb9\xbf"
"""In UTF-8, every match of those three has one of these."""


@dataclass(frozen=True)
class Flaw:
    """Rows that block training, and what to add to their Dataset to be rid of them."""

    rows: str
    setting: Literal["drop", "redact"]
    value: str
    otherwise: str | None = None

    def __str__(self) -> str:
        remedies = filter(None, [f"set `{self.setting}: [{self.value}]`", self.otherwise])
        return f"{self.rows}: {', or '.join(remedies)}"


def answers(record: Record) -> Iterator[Message]:
    """Yield the turns that are trained on. A rejected or undesirable one is meant to be bad."""
    if record.get("label", True):
        for turn in record["chosen"] if "chosen" in record else record.get("messages", ()):
            if turn["role"] == "assistant" and "masked" not in turn:
                yield turn


def is_blank(record: Record) -> bool:
    return any(map(says_nothing, answers(record)))


def says_nothing(turn: Message) -> bool:
    return not turn["content"].strip() and "tool_calls" not in turn


def signal_in(column: str) -> str | None:
    """Return what a column of this name may say of the row's answer."""
    name = plain_name(column.rpartition(".")[2])
    return "cutOff" if name in _ENDINGS else "disliked" if name in (*FEEDBACK, *_VERDICTS) else None


def says_so(column: str, value: object) -> bool:
    """Return whether such a column's value marks the answer as cut off, or as disliked."""
    name, said = plain_name(column.rpartition(".")[2]), plain_name(str(value))
    if name in _ENDINGS:
        return bool(_CUT_OFF.fullmatch(said.removeprefix("finishreason.")))
    if name in _VERDICTS:
        return said in ("false", "no", "0", "0.0")
    is_negative = name != "label" and (
        said in ("down", "bad", "negative") or str(value) in ("-1", "-1.0")
    )
    return is_negative or bool(_DISLIKED.fullmatch(said))


def thumbs(said: str) -> bool | None:
    """Return whether the words are a like or a dislike, and None if they are neither."""
    word = plain_name(said)
    return True if _LIKED.fullmatch(word) else False if _DISLIKED.fullmatch(word) else None


def is_truncated(line: bytes) -> bool:
    """Return whether a logger left its mark in place of some text. It may be many rows at once."""
    return b"truncated" in line and any(mark.encode() in line for mark in _TRUNCATED)


def may_be_garbled(lines: bytes) -> bool:
    return any(byte in lines for byte in _BYTES_OF_THOSE)


def is_garbled(record: Record, line: bytes) -> bool:
    """Return whether it was decoded as the wrong encoding.

    Whole words of accented letters tell of that anywhere. A stray sign counts only in an answer,
    since prompts may well come to the model like that.
    """
    if not may_be_garbled(line):
        return False
    words = filter(_is_no_word, set(_HIGH_WORD.findall(whole := line.decode())))
    if sum(map(len, words)) >= _FEWEST_LETTERS or _SIGN_IN_A_WORD.search(whole):
        return True
    texts = [record["text"]] if "text" in record else [t["content"] for t in answers(record)]
    return any(map(_DECODED_TWICE.search, texts))


def _is_no_word(run: str) -> bool:
    return len(set(run.lower())) > 2 and sum(map(str.isalpha, run)) > 1
