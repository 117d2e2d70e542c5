"""Gemini's `contents`, for supervised and preference tuning. Its names may be in either case.

https://cloud.google.com/vertex-ai/generative-ai/docs/models/gemini-supervised-tuning-prepare
"""

from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.values import as_data, as_object, as_objects, first_key, is_blank


def contents(row: Cells) -> Cells | None:
    if isinstance(row["contents"], str) and not row["contents"].startswith(("[", "{")):
        return None
    plain = dict(row)
    turns = as_objects(plain.pop("contents"), "contents")
    plain["messages"] = list(map(_turn, turns))
    key = first_key(plain, "systemInstruction", "system_instruction")
    if not is_blank(system := plain.pop(key, None)):
        is_text = isinstance(system, str) and not system.startswith("{")
        plain["system"] = system if is_text else _turn(as_object(system, key)).get("parts")
    if not is_blank(plain.get("tools")):
        plain["tools"] = [
            f for tool in as_objects(plain["tools"], "tools") for f in _functions(tool)
        ]
    if "completions" in plain:
        plain |= _pair(as_objects(plain.pop("completions"), "completions"))
    return plain


def _turn(content: Cells) -> Cells:
    """Its role may be left out, and a lone part need not be in a list."""
    lone = {"parts": [part]} if isinstance(part := content.get("parts"), dict) else {}
    return content | {"role": content.get("role") or "user"} | lone


def _functions(tool: Cells) -> list[Cells]:
    key = first_key(tool, "functionDeclarations", "function_declarations")
    functions = []
    for declared in as_objects(tool.get(key), f"tools.{key}"):
        function = dict(declared)
        schema = first_key(function, "parameters", "parametersJsonSchema", "parameters_json_schema")
        if schema in function:
            function["parameters"] = _lower_types(as_data(function.pop(schema), schema))
        functions.append(function)
    return functions


def _lower_types(schema: object) -> object:
    """Gemini writes `OBJECT` where JSON Schema has `object`."""
    if isinstance(schema, list):
        return list(map(_lower_types, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: held.lower() if key == "type" and isinstance(held, str) else _lower_types(held)
        for key, held in schema.items()
    }


def _pair(completions: list[Cells]) -> Cells:
    scores = [completion.get("score") for completion in completions]
    if scores not in ([0, 1], [1, 0]):
        raise ReadError("`completions` is not a pair", "give two, with a `score` of 1 and of 0")
    return {
        "chosen" if each["score"] else "rejected": {"role": "model"}
        | as_object(each.get("completion"), "completions.completion")
        for each in completions
    }
