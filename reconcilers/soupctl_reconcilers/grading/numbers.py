"""The number that an answer ends on, as people and models write numbers."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMBER = rf"""(?x)
    (?P<number>
      (?: (?<![\w)}}]) (?P<minus>[-\u2212\u2013]) [$\u00a3\u20ac]? )?    # not the dash in 3-4
      (?P<digits>
        (?: \d{{1,3}} (?:[ \u00a0\u2009\u202f]\d{{3}}(?![\d/]))+ | \d+ | (?<![\w.])\.\d+ )
        (?: [.,'\u2019]\d+ )* )
      (?: [eE] (?P<exponent>[-+]?\d{{1,3}}) (?!\d) )?
      (?: (?:\ (?P<above>\d+))? / (?P<below>\d+(?:\.\d+)?) )?
      (?: \^ (?P<power>-?\d{{1,2}}) (?![\d.]\d) )? )
    (?P<more> (?: [:/^]\d+ | -\d+-\d+ )* )                               # a time, a ratio or a date
    (?: \s* (?P<scale>(?i:{"|".join(_SCALES)})) \b )?"""
_WITH_A_POINT = r"([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d*)(\.\d+)?"
_WITH_A_COMMA = r"([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?"
_INEXACT = r"\\(?:[dtc]?frac|sqrt|pi|overline|log|ln|sin|cos|tan)|[\u221a\u03c0]|\^[{(]"
_PLAINER = (
    (r"\{([,.])\}", r"\1"),
    (r"(?<=\d)\\[,;: ](?=\d)", " "),
    (r"\\(?:[!,;]|left|right)|\^\{?\\circ\}?|\\(?=[$%])", ""),
    (r"\\[dtc]?frac\s*(\d)(\d)", r"\\frac{\1}{\2}"),
    (r"(?<=\d)\s*(?=\\[dtc]?frac)", " "),
    (r"\\[dtc]?frac\s*\{\s*(-?[\d.,]+)\s*\}\s*\{\s*([\d.]+)\s*\}", r"\1/\2"),
    (r"\^\{\s*(-?\d+)\s*\}", r"^\1"),
    (r"(?<=\d)\s*(?:\\times|\\cdot|[x*\u00d7\u00b7])\s*10\^(-?\d+)", r"e\1"),
    (r"(?<=[^\W\d]|\})\^-?\d+", ""),  # The power of a unit, as in cm^2.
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
    text = _plain(_boxed(text))
    if not (found := list(re.finditer(_NUMBER, text))):
        return {}
    last = found[-1]
    before, after = text[: last.start()].rpartition(" ")[2], text[last.end() :]
    if last["more"] or re.search(_INEXACT, before) or re.match(rf"\s*(?:{_INEXACT}|\^)", after):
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
    value = value.scaleb(_SCALES.get((number["scale"] or "").lower(), 0))
    return -value if number["minus"] else value


def _boxed(text: str) -> str:
    """Return what the last `\\boxed` holds, or else the whole text."""
    _, is_boxed, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer("[{}]", rest) if is_boxed else ():
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    return text


def _plain(text: str) -> str:
    """Rewrite LaTeX and Unicode's own fractions and powers as they would be typed."""

    def typed(characters: str) -> str:
        return unicodedata.normalize("NFKC", characters).translate({0x2044: "/", 0x2212: "-"})

    text = re.sub(_VULGAR, lambda m: f"{m[1]} {typed(m[2])}" if m[1] else typed(m[0]), text)
    text = re.sub(_RAISED, lambda m: "^" + typed(m[0]), text)
    for pattern, replacement in _PLAINER:
        text = re.sub(pattern, replacement, text)
    return text
