"""The two small notations in which a Dataset speaks of its rows: conditions and templates."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator

from soupctl_crds.diagnostics import suggest
from soupctl_crds.fields import FieldError

NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,3})?")
DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OPERATORS = ("min", "max", "not")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}\n]+)\}|[{}]")


def _values(written: object, *at: str) -> str | list[str]:
    if written == []:
        raise FieldError("this list is empty", "list the values", *at)
    items = written if isinstance(written, list) else [written]
    if any(isinstance(item, dict | list) for item in items):
        raise FieldError("this is not a value or a list of values", "write it as `[a, b]`", *at)
    texts = ["" if item is None else str(item) for item in items]
    return texts if isinstance(written, list) else texts[0]


def _condition(written: object) -> object:
    if not isinstance(written, dict):
        return _values(written)
    if not written:
        raise FieldError("this condition is empty", "give a value, or `min`, `max` or `not`")
    for key in written:
        if key not in _OPERATORS:
            raise FieldError(f"unknown condition `{key}`", suggest(key, _OPERATORS), key)
    condition = {key: _values(value, key) for key, value in written.items()}
    bounds = {key: str(condition[key]) for key in ("min", "max") if key in condition}
    kind = DATE if all(map(DATE.fullmatch, bounds.values())) else NUMBER
    for key, bound in bounds.items():
        if not kind.fullmatch(bound):
            remedy = "write numbers, or dates as in `2024-01-31`"
            raise FieldError(f"`{key}` cannot be `{bound[:60]}`", remedy, key)
    order: Any = str if kind is DATE else Decimal
    if len(bounds) == 2 and order(bounds["min"]) > order(bounds["max"]):
        raise FieldError("`min` is above `max`, so no row could pass", "swap them", "min")
    return condition


def pieces(template: str) -> list[str]:
    """Literal text and the names of columns, by turns. It starts and ends with text."""
    found, position = [""], 0
    for match in _PLACEHOLDER.finditer(template):
        found[-1] += template[position : match.start()]
        position = match.end()
        if match[1]:
            found += [match[1], ""]
        elif len(match[0]) == 2:
            found[-1] += match[0][0]
        else:
            remedy = "write a column as `{NAME}`, and a brace as `{{` or `}}`"
            raise FieldError(f"a `{match[0]}` in this template has no partner", remedy)
    found[-1] += template[position:]
    return found


def _template(text: str) -> str:
    if len(pieces(text)) == 1:
        raise FieldError("this template names no column", "write a column as `{NAME}`")
    return text


def _amount(written: int | str) -> int | str:
    text = str(written).strip()
    if re.fullmatch(r"[1-9][0-9]{0,11}", text):
        return int(text)
    if re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,9})?%", text) and float(text[:-1]):
        return text
    remedy = "write a number of rows, or a share below 100%, as in `500` or `20%`"
    raise FieldError(f"`{text[:60]}` is not a number of rows", remedy)


Condition = Annotated[Any, AfterValidator(_condition)]
"""A value, a list of values, or a mapping with `min`, `max` and `not`. All values are text."""
Template = Annotated[str, AfterValidator(_template)]
Amount = Annotated[int | str, AfterValidator(_amount)]
