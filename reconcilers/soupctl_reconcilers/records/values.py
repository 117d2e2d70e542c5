"""Cells as text, whatever type their file gave them."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.python_literals import parse_python


class FloatLiteral(float):
    """A JSON number that remembers its spelling, since `1.10` as an answer is not `1.1`."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


EXACT_JSON = json.JSONDecoder(parse_float=FloatLiteral, strict=False)


def plain_name(name: str) -> str:
    """Without what does not count in the name of a column or a key."""
    return re.sub(r"[\s_\ufeff\u200b-]", "", name).casefold()


def first_key(holder: Mapping[str, object], *keys: str) -> str:
    """The first of several spellings that has a value, or else the usual one."""
    return next((key for key in keys if holder.get(key) is not None), keys[0])


def is_absent(value: object) -> bool:
    """pandas writes NaN for a cell with nothing in it."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else is_absent(value) or value == []


def as_text(value: object, field: str) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n") if "\r" in value else value
    if is_absent(value):
        raise ReadError(f"`{field}` has no value", "fill it in, or remove the row")
    match value:
        case bool():
            return "true" if value else "false"
        case FloatLiteral():
            return value.spelling
        case int() | float() | Decimal() | UUID():
            return str(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return as_text(value.decode(errors="surrogateescape"), field)
        case ReadError():
            raise ReadError(f"`{field}` {value.message}", value.remedy)
    shape = "a list" if isinstance(value, list) else "an object"
    raise ReadError(f"`{field}` is {shape}, not text", "save it as a string, such as its JSON")


def as_kept(value: object, field: str) -> str:
    if isinstance(value, list | dict):
        return _dumped(value, field)
    return "" if is_absent(value) else as_text(value, field)


def as_json(value: object, field: str) -> str:
    """Return the compact JSON that a model is to write."""
    return _dumped(value, field, separators=(",", ":"), allow_nan=False)


def parsed(value: object) -> Any:
    """Return the object or list that some text holds as JSON, and anything else as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _dumped(value: object, field: str, **style: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str, **style)
    except (TypeError, ValueError, RecursionError):
        raise ReadError(f"`{field}` cannot be written as JSON", "save it as a string") from None


def as_data(value: object, field: str) -> object:
    """A list or an object, which a table holds in a cell as JSON or as Python prints it."""
    if not isinstance(value, str):
        return value
    try:
        data = EXACT_JSON.decode(value)
    except (ValueError, RecursionError):
        try:
            return parse_python(value)
        except ValueError:
            remedy = "save it whole, as JSON"
            raise ReadError(f"`{field}` is text that is not JSON", remedy) from None
    encoded_twice = isinstance(data, str) and data.lstrip().startswith(("{", "["))
    return as_data(data, field) if encoded_twice else data


def as_list(value: object, field: str) -> list[object]:
    """A lone object counts as a list of one."""
    data = as_data(value, field)
    if isinstance(data, list):
        return data
    if isinstance(data, dict):
        return [data]
    if is_absent(data):
        raise ReadError(f"`{field}` has no value", "fill it in, or remove the row")
    raise ReadError(f"`{field}` is not a list", "write it as `[...]`")


def as_object(value: object, field: str) -> dict[str, object]:
    data = as_data(value, field)
    if not isinstance(data, dict):
        raise ReadError(f"`{field}` is not an object", "write it as `{...}`")
    return data


def as_objects(value: object, field: str) -> list[dict[str, object]]:
    return [as_object(item, f"{field}[{i}]") for i, item in enumerate(as_list(value, field))]
