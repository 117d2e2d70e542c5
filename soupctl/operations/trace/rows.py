"""Finds a piece of text among a snapshot's rows, whatever its case and spacing."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from soupctl_reconcilers.records.canonical import decode


def rows_with(text: str, snapshot: Path) -> Iterator[int]:
    """Yield the numbers of the rows that hold the text."""
    wanted = _plain(text)
    word = max(re.findall(r"\w+", wanted), key=len, default="")  # JSON escapes nothing in a word.
    with snapshot.open("rb") as file:
        for number, line in enumerate(file, 1):
            values = _values(decode(line)) if word in _plain(line.decode()) else ()
            if any(wanted in _plain(value) for value in values):
                yield number


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
