"""Tool schemas and tool calls, in the form that chat templates expect."""

import re
from collections.abc import Mapping
from typing import Any

from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.record import ToolCall
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.values import as_object, as_objects, as_text, first_key, is_blank

_JSON_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "dict": "object",
    **dict.fromkeys(("list", "tuple", "set"), "array"),
}


def read_tools(value: object, field: str, remarks: Remarks) -> list[dict[str, Any]]:
    """Each schema as written, inside OpenAI's wrapper."""
    tools = []
    for index, tool in enumerate(as_objects(value, field)):
        place = f"{field}[{index}]"
        if "function" not in tool:
            tool = {"type": "function", "function": _function(tool, place, remarks)}
        _name(as_object(tool["function"], f"{place}.function"), place)
        tools.append(tool)
    return tools


def json_schema(parameters: object, field: str, *, required: bool) -> dict[str, object]:
    """From Python's types by parameter, as in Cohere and xLAM. `required` is their default."""
    properties, needed = {}, []
    for name, written in as_object(parameters, field).items():
        about = dict(as_object(written, f"{field}.{name}"))
        hint = str(about.pop("type", "")).lower()
        optional = "optional" in hint or re.search(r",\s*default", hint) or "default" in about
        if about.pop("required", required and not optional):
            needed.append(name)
        properties[name] = _typed(hint.removeprefix("optional[")) | about
    return {"type": "object", "properties": properties} | ({"required": needed} if needed else {})


def read_calls(value: object, field: str, remarks: Remarks) -> list[ToolCall]:
    calls = enumerate(as_objects(value, field))
    return [read_call(call, f"{field}[{index}]", remarks) for index, call in calls]


def read_call(written: Mapping[str, object], field: str, remarks: Remarks) -> ToolCall:
    function = as_object(written.get("function") or written, f"{field}.function")
    key = first_key(function, "arguments", "parameters", "args", "input")
    given = function.get(key)
    arguments = {} if is_blank(given) else as_object(given, f"{field}.arguments")
    call = ToolCall(
        type="function", function={"name": _name(function, field), "arguments": arguments}
    )
    if not is_blank(given_id := written.get(first_key(written, "id", "toolUseId"))):
        call["id"] = as_text(given_id, f"{field}.id")
    remarks.unused_keys({**written, **function}, ("type", "function", "name", key))
    return call


def _function(tool: Mapping[str, object], field: str, remarks: Remarks) -> dict[str, object]:
    function = {}
    for key, held in tool.items():
        if key in ("input_schema", "parameter_definitions"):  # Anthropic's, and Cohere's.
            is_schema = key == "input_schema"
            function["parameters"] = held if is_schema else json_schema(held, field, required=False)
        elif key != "type" and not (key == "cache_control" and "input_schema" in tool):
            function[key] = held
    return function


def _typed(hint: str) -> dict[str, object]:
    """A type that JSON Schema has no word for is left open."""
    outer, *inner = re.split(r"\W+", hint.strip(), maxsplit=2)
    if (name := _JSON_TYPES.get(outer)) is None:
        return {}
    is_uniform = name == "array" and outer != "tuple" and inner and inner[0] in _JSON_TYPES
    return {"type": name} | ({"items": {"type": _JSON_TYPES[inner[0]]}} if is_uniform else {})


def _name(function: Mapping[str, object], field: str) -> str:
    if is_blank(function.get("name")):
        raise ReadError(f"`{field}` names no function", "give it a `name`")
    return as_text(function["name"], f"{field}.name")
