"""Checks written values against a schema, and says what is wrong in the user's terms."""

import re
from collections.abc import Iterator
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from soupctl_crds.diagnostics import Diagnostic, FieldPath, SoupError, suggest
from soupctl_crds.fields import FieldError, Schema, declared

SchemaT = TypeVar("SchemaT", bound=Schema)

_NO_FIELDS = ("<names>", "<labels>", "<share>", "<rule>", "[key]")
"""Steps that pydantic adds to a path: which form a value has, and that a key is at fault."""
_EXPECTED = {
    "bool": "`true` or `false`",
    "dict": "a mapping of keys to values",
    "finite": "a finite number",
    "float": "a number, as in `0.5` or `1e-4`",
    "int": "a whole number",
    "model": "a mapping of keys to values",
    "string": "text",
    "tuple": "a list",
}


def validated(schema: type[SchemaT], written: object, at: FieldPath) -> SchemaT:
    try:
        return schema.model_validate(written)
    except ValidationError as error:
        raise SoupError.of(_explain_all(schema, error.errors(), at)) from None


def _explain_all(
    schema: type[Schema], errors: list[ErrorDetails], at: FieldPath
) -> Iterator[Diagnostic]:
    explained = [(error, _explain(schema, error, at)) for error in errors]
    suggestions = {(found.field[:-1], found.remedy) for _, found in explained}
    outer = {found.field[:depth] for _, found in explained for depth in range(len(found.field))}
    for error, found in explained:
        misspelt = (
            (found.field[:-1], f"did you mean `{found.field[-1:][0]}`?") if found.field else None
        )
        if error["type"] == "missing" and misspelt in suggestions:
            continue
        if error["type"] == "too_short" and found.field in outer:
            continue  # The list is short only of valid items, and those are reported.
        yield found


def _explain(schema: type[Schema], error: ErrorDetails, at: FieldPath) -> Diagnostic:
    path = (*at, *(part for part in error["loc"] if part not in _NO_FIELDS))
    key = next((part for part in reversed(path) if isinstance(part, str)), "manifest")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        return Diagnostic(str(cause), cause.remedy, field=(*path, *cause.inside))
    given = error["input"]
    match error["type"]:
        case "extra_forbidden":
            choices = declared(_schema_at(schema, error["loc"][:-1]))
            return Diagnostic(f"unknown field `{key}`", suggest(key, choices), field=path)
        case "missing":
            return Diagnostic(f"`{key}` is missing", "add it", field=path)
        case "literal_error":
            remedy = suggest(str(given), re.findall(r"'([^']*)'", error["ctx"]["expected"]))
        case "too_short" | "string_too_short":
            return Diagnostic(f"`{key}` is empty", "fill it in", field=path)
        case kind if expected := _EXPECTED.get(kind.partition("_")[0]):
            remedy = f"write {expected}"
        case _:
            remedy = error["msg"].replace("Input should", "it must").removeprefix("Value error, ")
    return Diagnostic(f"`{key}` cannot be {_shown(given)}", remedy, field=path)


def _schema_at(schema: type[Schema], path: FieldPath) -> type[Schema]:
    for part in path:
        if isinstance(part, str) and part in declared(schema):
            schema = declared(schema)[part].nested or schema
    return schema


def _shown(value: object) -> str:
    if isinstance(value, str | int | float):
        return f"`{str(value)[:60]}`"
    return "a mapping" if isinstance(value, dict) else "a list" if value else "empty"
