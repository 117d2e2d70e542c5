"""Telling personal data and secrets by their look."""

import re
import string
from collections.abc import Callable

from soupctl_crds.dataset import Sensitive

_EMAIL = re.compile(r"@(?<=[\w+-]@)(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!png|jpe?g|svg)[A-Za-z]{2,24}\b")
_PHONE = re.compile(
    r"""(?<![\w.,+=*/-])
    (?: \+[1-9](?:[ .-]?\(?\d\)?){8,14}                   # +44 20 7946 0958
      | (?:1[ .-])?(?:\([2-9]\d\d\)\ ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}    # (415) 555-0132
      | [2-9]\d\d\ \d{3}\ \d{4}
      | 0[1-9]\d{1,3}[ -]\d{3,4}[ -]?\d{3,4}              # 020 7946 0958
    )(?![\w=]|[.,-]\d)""",
    re.VERBOSE,
)
_CARD = re.compile(
    r"(?<![\w.-])[2-6]\d{3}(?:([ -]?)\d{4}\1\d{4}\1\d{4}|([ -]?)\d{6}\2\d{4,5})(?![\w-]|\.\d)"
)
_API_KEY = re.compile(
    r"""\b(?: sk-(?=[\w-]{0,60}\d)[\w-]{20,}              # OpenAI, Anthropic
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}              # Stripe
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b                       # AWS
      | gh[pousr]_[A-Za-z0-9]{36} | github_pat_\w{22,} | glpat-[\w-]{20}
      | hf_[A-Za-z0-9]{30,} | xox[abprs]-[\w-]{10,} | AIza[\w-]{35}
      | eyJ[\w-]{10,500}\.eyJ[\w-]{10,4000}\.[\w-]{10}    # a JSON web token
      | BEGIN\ (?:[A-Z]+\ )?PRIVATE\ KEY-----
    )""",
    re.VERBOSE,
)

# The expressions above are slow on ordinary prose, which these rule out at a glance.
_DIGITS_AS_0 = bytes.maketrans(b"123456789", b"0" * 9)
_WORDS_AS_A = bytes.maketrans(f"{string.ascii_letters}{string.digits}_-".encode(), b"a" * 64)


def _has_email(text: str) -> bool:
    return "@" in text and _EMAIL.search(text) is not None


def _has_phone(text: str) -> bool:
    return _has_digits_in_a_row(text) and _PHONE.search(text) is not None


def _has_card_number(text: str) -> bool:
    return _has_digits_in_a_row(text) and any(_passes_luhn(m[0]) for m in _CARD.finditer(text))


def _has_api_key(text: str) -> bool:
    has_long_word = b"a" * 16 in text.encode().translate(_WORDS_AS_A)
    return has_long_word and _API_KEY.search(text) is not None


def _has_digits_in_a_row(text: str) -> bool:
    return b"0" * 9 in text.encode().translate(_DIGITS_AS_0, b" ().-")


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


DETECTORS: dict[Sensitive, Callable[[str], bool]] = {
    "email": _has_email,
    "phone": _has_phone,
    "cardNumber": _has_card_number,
    "apiKey": _has_api_key,
}
