"""Values that a manifest hands on as they were written, with no schema to give them a type."""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, JsonValue

from soupctl_crds.fields import FieldError

_TYPED = re.compile(r"(?i:true|false|yes|no|on|off)|-?(0|[1-9]\d{0,40})(\.\d+)?([eE][-+]?\d{1,3})?")


class Unquoted(str):
    """Text that YAML would take for a number or a boolean, and that had no quotes around it."""

    __slots__ = ()


def as_read(text: str, *, is_quoted: bool) -> str:
    return Unquoted(text) if not is_quoted and _TYPED.fullmatch(text) else text


def typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("yes", "no", "on", "off"):
        message = f"`{value}` is a boolean in some versions of YAML, and text in others"
        raise FieldError(message, "write `true` or `false`, or put it in quotes")
    return json.loads(value.lower())


def packed(value: Any) -> Any:
    """Return a document as JSON that `unpacked` gives back whole, with its unquoted values."""
    if isinstance(value, dict):
        return {key: packed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(packed, value))
    return [0, value] if isinstance(value, Unquoted) else value  # A document holds no numbers.


def unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: unpacked(each) for key, each in value.items()}
    if isinstance(value, list):
        return Unquoted(value[1]) if value[:1] == [0] else list(map(unpacked, value))
    return value


FreeForm = Annotated[JsonValue, BeforeValidator(typed)]
