"""Reading tool calls out of generated text, in the syntaxes that chat templates teach."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from soupctl_reconcilers.grading.json_answers import canonical

Json = dict[str, Any]
Calls = Counter[tuple[str, str]]
"""Names with their arguments, in no order."""

_BEGUN = re.compile(r'\[TOOL_CALLS\]|<\|python_tag\|>|<function=|"name"\s*:[^{}]*"arguments"')
_NAMED_OUTSIDE = re.compile(r"\[TOOL_CALLS\]([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]\s*$")
_BETWEEN_TAGS = re.compile(r"<[^<>\s]+>\s*(\[?[\w.-]+\(.*?\)\]?)\s*<[^<>\s]+>", re.DOTALL)
_TAGGED = (
    (
        re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL),
        re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL),
    ),
    (
        re.compile(r"<tool_call>([\w.-]+)\s*((?:<arg_key>.*?)?)</tool_call>", re.DOTALL),
        re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL),
    ),
)


def read_calls(answer: str, tools: Sequence[Json]) -> Calls | None:
    """None if it sets out to call a tool, and the call cannot be read."""
    calls = Calls(_tagged(answer, tools)) or Calls(_in_json(answer))
    begun = max(answer.count("<tool_call>"), bool(_BEGUN.search(answer)))
    return None if begun > calls.total() else calls


def read_python_calls(answer: str, tools: Sequence[Json]) -> Calls | None:
    """Calls as Python writes them, between tags: in a list, or one to a line."""
    calls = Calls()
    for code in _BETWEEN_TAGS.findall(answer):
        try:
            nodes = [
                node.value for node in ast.parse(code.strip()).body if isinstance(node, ast.Expr)
            ]
            for call in (each for node in nodes for each in getattr(node, "elts", [node])):
                if not isinstance(call, ast.Call) or call.args:
                    return None
                arguments = {str(each.arg): _literal(each.value) for each in call.keywords}
                calls[comparable(ast.unparse(call.func).replace(" ", ""), arguments)] += 1
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return None
    return calls


def read_json_calls(name: re.Pattern[str], answer: str, tools: Sequence[Json]) -> Calls | None:
    """Calls in which a JSON object of arguments follows each match of `name`."""
    try:
        return Calls(
            comparable(found[1], json.JSONDecoder().raw_decode(answer, found.end())[0])
            for found in name.finditer(answer)
        )
    except (ValueError, RecursionError):
        return None


def read_paired_calls(
    name: re.Pattern[str], argument: re.Pattern[str], answer: str, tools: Sequence[Json]
) -> Calls:
    """Calls in which keys and values follow each match of `name`."""
    _, *parts = name.split(answer)
    return Calls(
        _paired(called, argument.findall(body), tools)
        for called, body in zip(parts[::2], parts[1::2], strict=True)
    )


def comparable(name: str, arguments: Json) -> tuple[str, str]:
    """The order of keys does not count, nor 2 against 2.0; 2 against "2" does."""
    return name, canonical(arguments)


def without_defaults(calls: Calls, tools: Sequence[Json]) -> Calls:
    """Drop each argument that only repeats its default, since leaving it out is the same call."""
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}
    return Calls(
        comparable(name, _beyond_defaults(json.loads(arguments), schemas.get(name)))
        for name, arguments in calls.elements()
    )


def _beyond_defaults(value: Any, schema: Any) -> Any:
    if isinstance(value, list) and isinstance(schema, dict):
        return [_beyond_defaults(item, schema.get("items")) for item in value]
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not (isinstance(value, dict) and isinstance(properties, dict)):
        return value
    required = schema["required"] if isinstance(schema.get("required"), list) else ()
    defaults = {
        key: canonical(each["default"])
        for key, each in properties.items()
        if isinstance(each, dict) and "default" in each and key not in required
    }
    return {
        key: _beyond_defaults(each, properties.get(key))
        for key, each in value.items()
        if canonical(each) != defaults.get(key)
    }


def _in_json(answer: str) -> Iterator[tuple[str, str]]:
    position = 0
    while (start := answer.find("{", position)) >= 0:
        outside, position = _NAMED_OUTSIDE.search(answer, position, start), start + 1
        with suppress(ValueError, RecursionError):
            value, position = json.JSONDecoder().raw_decode(answer, start)
            call = {"name": outside[1], "arguments": value} if outside else value
            call = call["function"] if isinstance(call.get("function"), dict) else call
            arguments = call.get("arguments", call.get("parameters"))
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            if isinstance(call.get("name"), str) and isinstance(arguments, dict):
                yield comparable(call["name"], arguments)


def _tagged(answer: str, tools: Sequence[Json]) -> Iterator[tuple[str, str]]:
    for call, argument in _TAGGED:
        for name, body in call.findall(answer):
            if not argument.sub("", body).strip():
                yield _paired(name, argument.findall(body), tools)


def _paired(name: str, pairs: list[tuple[str, str]], tools: Sequence[Json]) -> tuple[str, str]:
    return comparable(name, {key: _typed(text, _is_text(tools, name, key)) for key, text in pairs})


def _literal(node: ast.expr) -> Any:
    """Templates write values as JSON, whose `true` and `null` are names to Python."""

    class Constants(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.Constant:
            return ast.Constant(json.loads(name.id))

    return ast.literal_eval(Constants().visit(node))


def _is_text(tools: Sequence[Json], name: str, key: str) -> bool:
    """Between tags, only the tool's schema tells the text `2` from the number."""
    for function in (tool["function"] for tool in tools):
        with suppress(LookupError, TypeError):
            if function["name"] == name:
                return "string" in function["parameters"]["properties"][key]["type"]
    return False


def _typed(text: str, is_text: bool) -> Any:
    for parse in () if is_text else (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(text)))
    return text
