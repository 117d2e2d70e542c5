"""Turns and tools, from OpenAI's and ShareGPT's spellings."""

from collections.abc import Mapping
from typing import Any, Literal

from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.record import Message, ToolCall
from soupctl_reconcilers.records.values import as_kept, as_list, as_object, as_text, is_blank

Role = Literal["system", "user", "assistant", "tool"]

_CALLING = ("function_call", "tool_call")
_SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "ai", "model", *_CALLING),
    "tool": ("tool", "function", "observation", "function_response", "tool_response", "ipython"),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_PLAIN_ROLES = {name: role for name, role in _ROLES.items() if name not in _CALLING}
_TEXT_PARTS = ("text", "input_text", "output_text")


def read_messages(value: object, field: str) -> list[Message]:
    messages: list[Message] = []
    for turn in value if type(value) is list else as_list(value, field):
        # Nearly every turn is just a role and its text, and is worth sparing the general case.
        if type(turn) is dict and len(turn) == 2:
            role = turn.get("role") or turn.get("from")
            content = turn.get("content") or turn.get("value")
            known = _PLAIN_ROLES.get(role) if type(role) is str else None
            if known and type(content) is str and "\r" not in content:
                messages.append({"role": known, "content": content})
                continue
        messages.append(_message(turn, f"{field}[{len(messages)}]"))
    return messages


def read_tools(value: object, field: str) -> list[dict[str, Any]]:
    """Each schema as written, inside the wrapper that chat templates expect."""
    tools = []
    for index, item in enumerate(as_list(value, field)):
        tool = as_object(item, f"{field}[{index}]")
        if "function" not in tool:
            function = {key: held for key, held in tool.items() if key != "type"}
            tool = {"type": "function", "function": function}
        _name(as_object(tool["function"], f"{field}[{index}].function"), f"{field}[{index}]")
        tools.append(tool)
    return tools


def _message(value: object, field: str) -> Message:
    turn = {key.strip().lower(): held for key, held in as_object(value, field).items()}
    role_key = _first_of(turn, "role", "from")
    content_key = _first_of(turn, "content", "value", "text", "parts")
    spelling = as_text(turn.get(role_key), f"{field}.{role_key}").strip().lower()
    if (role := _ROLES.get(spelling)) is None:
        raise ReadError(
            f"`{field}.{role_key}` is not a known role",
            "use `system`, `user`, `assistant` or `tool`",
        )
    _refuse_what_would_be_lost(turn, field)

    calls_key = _first_of(turn, "tool_calls", "function_call")
    content, calls = turn.get(content_key), turn.get(calls_key)
    if spelling in _CALLING and is_blank(calls):
        content, calls, calls_key = None, content, content_key
    if is_blank(calls):
        message = Message(role=role, content=_content(content, role, f"{field}.{content_key}"))
    elif role == "assistant":
        said = "" if content is None else _content(content, role, f"{field}.{content_key}")
        made = _calls(calls, f"{field}.{calls_key}")
        message = Message(role=role, content=said, tool_calls=made)
    else:
        raise ReadError(f"`{field}` calls a tool", "only an `assistant` turn may do that")

    if not is_blank(turn.get("tool_call_id")):
        message["tool_call_id"] = as_text(turn["tool_call_id"], f"{field}.tool_call_id")
    if not is_blank(turn.get("name")):
        message["name"] = as_text(turn["name"], f"{field}.name")
    return message


def _first_of(turn: Mapping[str, object], *keys: str) -> str:
    return next((key for key in keys if turn.get(key) is not None), keys[0])


def _refuse_what_would_be_lost(turn: Mapping[str, object], field: str) -> None:
    if (
        turn.get("weight") not in (None, 1)
        and turn.get("role", turn.get("from")) in (_SPELLINGS["assistant"])
    ):
        raise ReadError(
            f"`{field}.weight` is not 1, but every answer is trained on alike",
            "remove the weight, or the turn",
        )
    for key in ("reasoning_content", "reasoning", "thinking"):
        if not is_blank(turn.get(key)):
            raise ReadError(
                f"`{field}.{key}` would be left out of training",
                "move it into `content`, marked as the model marks its reasoning, or remove it",
            )


def _content(value: object, role: Role, field: str) -> str:
    if role == "tool" and isinstance(value, dict | list) and not _are_parts(value):
        return as_kept(value, field)
    if not isinstance(value, list):
        return as_text(value, field)
    return "".join(_part(part, f"{field}[{index}]") for index, part in enumerate(value))


def _are_parts(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(part, dict) and part.get("type") in _TEXT_PARTS for part in value)
    )


def _part(part: object, field: str) -> str:
    if not isinstance(part, dict):
        return as_text(part, field)
    if part.get("type", "text") not in _TEXT_PARTS:
        raise ReadError(f"`{field}` is not a text part", "only text can be trained on: remove it")
    return as_text(part.get("text"), f"{field}.text")


def _calls(value: object, field: str) -> list[ToolCall]:
    calls = []
    for index, item in enumerate(as_list(value, field)):
        place = f"{field}[{index}]"
        written = as_object(item, place)
        function = as_object(written.get("function") or written, f"{place}.function")
        given = function.get(_first_of(function, "arguments", "parameters", "args"))
        arguments = {} if is_blank(given) else as_object(given, f"{place}.arguments")
        call = ToolCall(
            type="function", function={"name": _name(function, place), "arguments": arguments}
        )
        if not is_blank(written.get("id")):
            call["id"] = as_text(written["id"], f"{place}.id")
        calls.append(call)
    return calls


def _name(function: Mapping[str, object], field: str) -> str:
    if is_blank(function.get("name")):
        raise ReadError(f"`{field}` names no function", "give it a `name`")
    return as_text(function["name"], f"{field}.name")
