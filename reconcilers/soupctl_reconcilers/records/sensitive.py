"""Telling personal data and secrets by their look, and replacing them with placeholders."""

import re
import string
from collections.abc import Collection, Iterator
from typing import Any, get_args

from soupctl_crds.dataset import Sensitive
from soupctl_reconcilers.records.values import as_json, parsed, plain_name

EVERY_KIND: tuple[Sensitive, ...] = get_args(Sensitive)
SECRETS: tuple[Sensitive, ...] = ("apiKey", "cardNumber")
# Only ASCII counts as part of a word, since Chinese has no spaces, and `\n` in JSON text is a gap.
_AFTER_AN_ESCAPE = r"(?<=\\[nrt])"
_NAME = r"\w\u00c0-\u024f"
_EMAIL = re.compile(
    rf"""(?: (?<![{_NAME}.%+\\-]) | {_AFTER_AN_ESCAPE} ) (?!git@) [{_NAME}.%+-]*[{_NAME}+-]
    @ (?:[A-Za-z0-9-]{{1,63}}\.){{1,8}} (?!png|jpe?g|svg) [A-Za-z]{{2,24}} (?![\w(])""",
    re.VERBOSE | re.ASCII,
)
_PHONE = re.compile(
    rf"(?:(?<![\w.,+=*/-])|{_AFTER_AN_ESCAPE})"
    r"""(?: \+[1-9](?:[ .-]?\(?\d\)?){8,14}               # +44 20 7946 0958
      | (?:1[ .-])?(?:\([2-9]\d\d\)\ ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}    # (415) 555-0132
      | (?!256\ 512)[2-9]\d\d\ \d{3}\ \d{4}
      | 0[1-9]\d{1,3}[ -]\d{3,4}[ -]?\d{3,4}              # 020 7946 0958
    )(?![\w=]|[.,-]\d)""",
    re.VERBOSE | re.ASCII,
)
_CARD = re.compile(
    rf"(?:(?<![\w.-])|{_AFTER_AN_ESCAPE})"
    r"""(?: (?:2[2-7]|[3-6]\d)\d\d ([ -]?) \d{4}\1\d{4}\1\d{4}
      | 3\d{3} ([ -]?) \d{6}\2\d{4,5}                     # American Express, Diners Club
    )(?![\w-]|\.\d)""",
    re.VERBOSE | re.ASCII,
)
_API_KEY = re.compile(
    rf"(?:(?<![\w\\])|{_AFTER_AN_ESCAPE})"
    r"""(?: sk-(?=[\w-]{0,60}\d)(?=[\w-]{0,200}?[A-Za-z0-9]{16})[\w-]{20,}  # OpenAI, Anthropic
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}              # Stripe
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b                       # AWS
      | gh[pousr]_[A-Za-z0-9]{36,} | github_pat_\w{22,} | glpat-[\w-]{20,}
      | hf_[A-Za-z0-9]{30,} | xox[abprs]-[\w-]{15,} | AIza[\w-]{35,}
      | eyJ[\w-]{17,500}\.eyJ[\w-]{10,4000}\.[\w-]{10,}   # a JSON web token
      | BEGIN\ (?:[A-Z]+\ )?PRIVATE\ KEY-----
        (?: (?:\s|\\[rn])*+ (?:(?:Proc-Type|DEK-Info):\ [\w,-]+|[A-Za-z0-9+/=]{20,}+) )++
        (?: [\w+/=\s\\]{0,30} -----END\ [A-Z ]*KEY )?
    )""",
    re.VERBOSE | re.ASCII,
)
_PERSONAL_COLUMN = re.compile(
    r"""(.*(customer|client|user|contact|requester|author|patient|agent|first|last|full|sur))?name
    | customer|client|requester|author|patient|sender|recipient|assignee|reporter|owner|who
    | (creat|updat|modifi|review|label+|annotat|submitt|complet)edby
    | .*(email|phone|mobile|address|postcode|zipcode|iban|birth).* | tel|fax|ssn|dob|ip""",
    re.VERBOSE,
)
_PLACEHOLDERS = {
    "apiKey": "[API_KEY]",
    "email": "[EMAIL]",
    "cardNumber": "[CARD_NUMBER]",
    "phone": "[PHONE]",
}
"""In the order in which they are replaced, since a key or an address may hold a number."""

# The expressions above are slow on ordinary prose, which these rule out at a glance.
_DIGITS_AS_0 = bytes.maketrans(b"123456789 ", b"000000000-")
_WORDS_AS_A = bytes.maketrans(f"{string.ascii_letters}{string.digits}_-+/".encode(), b"a" * 66)
_MEDIUM = re.compile(r"(?m)^sha256:[0-9a-f]{64}$")
_KEY_OPENINGS = (b"_", b"sk-", b"AKIA", b"ASIA", b"glpat", b"xox", b"AIza", b"eyJ", b"KEY")


def may_hold(kind: Sensitive, data: bytes) -> bool:
    """Return False only for text that is sure to hold none. It may be many rows at once."""
    if kind == "email":
        return b"@" in data
    if kind == "phone":
        return b"0" * 9 in data.translate(_DIGITS_AS_0, b" ().-")
    if kind == "cardNumber":
        digits = data.translate(_DIGITS_AS_0)
        return any(run in digits for run in (b"-0000-0000-0000", b"-000000-0000", b"0" * 14))
    has_long_word = b"a" * 20 in data.translate(_WORDS_AS_A)
    return has_long_word and any(each in data for each in _KEY_OPENINGS)


def holds(kind: Sensitive, text: str) -> bool:
    return any(_found(kind, text))


def is_personal(column: str, value: object) -> bool:
    """Return whether a cell says who somebody is, by its own look or by its column's name."""
    if isinstance(value, dict):
        return any(is_personal(str(key), each) for key, each in value.items())
    if isinstance(value, list):
        return any(is_personal(column, each) for each in value)
    is_named_so = _PERSONAL_COLUMN.fullmatch(plain_name(column))
    return bool(is_named_so) or any(holds(kind, str(value)) for kind in EVERY_KIND)


def redacted(value: Any, kinds: Collection[Sensitive]) -> Any:
    """Return text, or whatever holds text, with a placeholder for each find of these kinds."""
    if isinstance(value, dict):
        return {key: redacted(each, kinds) for key, each in value.items()}
    if isinstance(value, list):
        return [redacted(each, kinds) for each in value]
    if type(value) not in (str, int):
        return value
    text = str(value)
    for kind in sorted(kinds, key=list(_PLACEHOLDERS).index):
        for found in reversed(list(_found(kind, text))):
            text = text[: found.start()] + _PLACEHOLDERS[kind] + text[found.end() :]
    if text == str(value):
        return value
    held = parsed(value)
    is_broken = isinstance(held, dict | list) and parsed(text) is text  # It had a bare number.
    return as_json(redacted(held, kinds), "") if is_broken else text


def _found(kind: Sensitive, text: str) -> Iterator[re.Match[str]]:
    if not may_hold(kind, text.encode(errors="replace")):
        return iter(())
    text = _MEDIUM.sub(lambda digest: " " * len(digest[0]), text)
    if kind == "cardNumber":
        return (found for found in _CARD.finditer(text) if _passes_luhn(found[0]))
    return {"email": _EMAIL, "phone": _PHONE, "apiKey": _API_KEY}[kind].finditer(text)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
