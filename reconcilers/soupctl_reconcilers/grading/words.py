"""The words of an answer, in any script and in either Unicode form."""

import re
import unicodedata
from functools import cache
from typing import Any

from soupctl_reconcilers.grading import numbers

# Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]\p{{M}}*|(?!\p{{M}})[^\W{_UNSPACED}]+"
# Korean joins particles to its words.
_INDIVISIBLE = rf"[^\W{_UNSPACED}\uac00-\ud7af]+|[{_UNSPACED}]\p{{M}}+"
_TERM = rf"(?:-[$\u00a3\u20ac]?)?\.?(?:\d+[^\w\s])*\d[^\W{_UNSPACED}]*|{_WORD}"
_MARK = rf"""(?x)
    (?P<minus> (?<![^\W_{_UNSPACED}])(?<!\)) [-\u2212\u2013] (?=[$\u00a3\u20ac]?\.?\d) )
    | (?P<thousands> (?<=\d) , (?=\d{{3}}(?!\d)) )
    | (?P<within> (?<=\d) [^\w\s] (?=\d) | (?<![\w.]) \. (?=\d) | (?<=\d[eE]) - (?=\d) )
    | [^\w\s] | \p{{Pc}}"""


def composed(text: str) -> str:
    """Return the text in NFC, so that an accent reads the same however it was encoded."""
    return unicodedata.normalize("NFC", text)


def words(text: str) -> list[str]:
    """Return the words in lower case. In a script without spaces, each character is one."""
    return list(_compiled(_WORD).findall(composed(text.casefold())))


def terms(text: str) -> list[str]:
    """Return the words, with each number whole: its sign and decimal point are part of it."""
    return list(_compiled(_TERM).findall(composed(text.casefold())))


def without_punctuation(text: str, replacement: str = "") -> str:
    """Remove punctuation, but for signs and the marks between digits, which carry meaning."""

    def replaced(found: re.Match[str]) -> str:
        if found["minus"]:
            return "-"
        if found["thousands"]:
            return ""
        is_punctuation = unicodedata.category(found[0]).startswith("P")
        return replacement if is_punctuation and not found["within"] else found[0]

    return str(_compiled(_MARK).sub(replaced, text))


def contains(text: str, wanted: str) -> bool:
    """Return whether `wanted` is there, and neither begins nor ends inside a word or a number."""
    text, wanted = composed(text), composed(wanted)
    spans = [found.span() for found in _compiled(_INDIVISIBLE).finditer(text)]
    inside = {at for start, end in (*spans, *numbers.spans(text)) for at in range(start + 1, end)}
    starts = (found.start() for found in re.finditer(f"(?={re.escape(wanted)})", text))
    return any(start not in inside and start + len(wanted) not in inside for start in starts)


@cache
def _compiled(pattern: str) -> Any:
    """Compile with `regex`, whose words include combining marks. Those of `re` stop at one."""
    import regex

    return regex.compile(pattern)
