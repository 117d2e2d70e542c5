"""The number that an answer ends on, as people and models write numbers."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

_SCALES = {
    r"\s*thousand\b|k\b|\s*\u5343": 3,
    r"\s*[\u4e07\u842c\ub9cc]": 4,
    r"\s*lakhs?\b": 5,
    r"\s*(?:million(?:s|en)?|mill(?:\u00f3n|ones)|milion[ei]|milh(?:\u00e3o|\u00f5es))\b": 6,
    r"\s*crores?\b": 7,
    r"\s*[\u4ebf\u5104\uc5b5]": 8,
    r"\s*(?:billion|milliard(?:s|en?)?)\b": 9,
    r"\s*trillion\b": 12,
}
_NUMBER = rf"""(?x)
    (?P<number>
      (?: (?<![0-9A-Za-z)}}]) (?P<minus>[-\u2212\u2013])                 # not the dash in 3-4
          [$\u00a3\u00a5\u20a0-\u20bf]? )?
      (?P<digits>
        (?: \d{{1,3}} (?:[ \u00a0\u2009\u202f]\d{{3}}(?![\d/]))+ | \d+ | (?<![\w.])\.\d+ )
        (?: [.,'\u2019]\d+ )* )
      (?: [eE] (?P<exponent>[-+]?\d{{1,3}}) (?!\d) )?
      (?: (?:\ (?P<above>\d+))? / (?P<below>\d+(?:\.\d+)?) )?
      (?: \^ (?P<power>-?\d{{1,3}}) (?!\.?\d) )? )
    (?P<more> (?: [:/^]\d+ | -\d+[-/]\d+ )* )                            # a time, a ratio or a date
    (?P<scale>(?i:{"|".join(_SCALES)}))?"""
_WITH_A_POINT = r"([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d*)(\.\d+)?"
_WITH_A_COMMA = r"([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?"
_INEXACT = r"\\(?:[dtc]?frac|sqrt|pi|overline|log|ln|sin|cos|tan)|[\u221a\u03c0]|\^[{(]"
_MONTH = r"(?i:\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)"
_PART_OF_MORE = (
    rf"(?:{_INEXACT})\S*\s?$ | \bsqrt\W{{0,2}}$ | \d[\u5343\u4e07\u842c\u4ebf\u5104]$"
    rf"| (?: {_MONTH}\ \d\d?[a-z]{{0,2}} | \d[a-z]{{0,2}}\ {_MONTH} ),?\ $"
)
_NEAR = 40
_MARKS = str.maketrans("\uff0e\uff0d\uff0f\u066b\u066c", ".-/.'")
_PLAINER = (
    (r"\{([,.])\}", r"\1"),
    (r"(?<=\d)(?:\\[,;: ]|~(?=\d{3}\b)| and (?=\d+/\d))(?=\d)", " "),
    (r"(?<=\d) / (?=\d)", "/"),
    (r"\\(?:[!,;]|left|right)|\^\{?\\circ\}?|\\(?=[$%])", ""),
    (r"\\[dtc]?frac\s*(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"(?<=\d)\s*(?=\\[dtc]?frac)", " "),
    (r"\\[dtc]?frac\s*\{\s*(-?[\d.,]+)\s*\}\s*\{\s*([\d.]+)\s*\}", r"\1/\2"),
    (r"\^\{\s*(-?\d+)\s*\}", r"^\1"),
    (r"(?<=\d)\s*(?:\\times|\\cdot|[x*\u00d7\u00b7])\s*10\^(-?\d+)", r"e\1"),
    (r"(?<=[^\W\d]|\})\^-?\d+", ""),  # The power of a unit, as in cm^2.
    (r"\\(?:text|mathrm|mbox)\w*\{([^{}]*)\}|\\(?:approx|sim)\b", r" \1 "),
)
_VULGAR = r"(\d?) ?([\u00bc-\u00be\u2150-\u215e])"
_RAISED = r"\u207b?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+"


def final_number(text: str, *, decimal_comma: bool = False) -> Decimal | None:
    """Return the last number, or None if there is none or it cannot be read as one value.

    `decimal_comma` settles what could be read either way, which is `1,500` and `1.500`.
    """
    values = readings(text)
    return values.get("," if decimal_comma else ".", next(iter(values.values()), None))


def readings(text: str) -> dict[str, Decimal]:
    """Return the last number's value under each decimal mark with which it makes sense."""
    boxed = _boxed(text)
    text = _plain(text if boxed is None else boxed.rpartition("=")[2])
    if not (found := list(re.finditer(_NUMBER, text))):
        return {}
    last = found[-1]
    before, after = text[: last.start()], text[last.end() :]
    is_a_formula = boxed is not None and (
        found[1:] or re.search(rf"{_INEXACT}|\w\s*[-+*/]", before)
    )
    if is_a_formula or last["more"] or re.search(_PART_OF_MORE, before[-_NEAR:], re.VERBOSE):
        return {}
    if re.match(rf"\s*(?:{_INEXACT}|\^)", after):
        return {}
    try:
        return {mark: _value(last, digits) for mark, digits in _digits(last)}
    except ArithmeticError:
        return {}


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each number is. Digits such as `1,2,3` are no one number."""
    return (found.span("number") for found in re.finditer(_NUMBER, text) if any(_digits(found)))


def _digits(number: re.Match[str]) -> Iterator[tuple[str, Decimal]]:
    digits = re.sub(r"[^\d.,]", "", number["digits"])
    if re.fullmatch(_WITH_A_POINT, digits):
        yield ".", Decimal(digits.replace(",", ""))
    if re.fullmatch(_WITH_A_COMMA, digits):
        yield ",", Decimal(digits.replace(".", "").replace(",", "."))


def _value(number: re.Match[str], digits: Decimal) -> Decimal:
    value, below = digits.scaleb(int(number["exponent"] or 0)), Decimal(number["below"] or 1)
    if number["above"]:
        value = value * below + Decimal(number["above"])
    power = int(number["power"] or 1)
    value = value / below**power if number["below"] else value**power
    scale = (number["scale"] or "").lower()
    value = value.scaleb(next((n for word, n in _SCALES.items() if re.fullmatch(word, scale)), 0))
    return -value if number["minus"] else value


def _boxed(text: str) -> str | None:
    """Return what the last `\\boxed` holds."""
    _, is_boxed, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer("[{}]", rest) if is_boxed else ():
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    return None


def _plain(text: str) -> str:
    """Rewrite LaTeX and Unicode's own fractions and powers as they would be typed."""

    def typed(characters: str) -> str:
        return unicodedata.normalize("NFKC", characters).translate({0x2044: "/", 0x2212: "-"})

    text = text.translate(_MARKS)
    text = re.sub(_VULGAR, lambda m: f"{m[1]} {typed(m[2])}" if m[1] else typed(m[0]), text)
    text = re.sub(_RAISED, lambda m: "^" + typed(m[0]), text)
    for pattern, replacement in _PLAINER:
        text = re.sub(pattern, replacement, text)
    return text
