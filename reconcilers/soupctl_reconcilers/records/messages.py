"""Turns, in the spellings of the common tools and APIs."""

from collections.abc import Mapping
from typing import Literal, cast

from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.parts import Content, are_parts, plain_text
from soupctl_reconcilers.records.record import Medium, Message
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.tools import read_calls
from soupctl_reconcilers.records.values import (
    as_kept,
    as_list,
    as_object,
    as_objects,
    as_text,
    first_key,
    is_blank,
)
from soupctl_reconcilers.records.vendors import langchain, responses

Role = Literal["system", "user", "assistant", "tool"]

_CALLING = ("function_call", "tool_call")
_SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "chatbot", "bot", "ai", "model", *_CALLING),
    "tool": ("tool", "function", "observation", "function_response", "tool_response", "ipython"),
}
ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_PLAIN_ROLES = {name: role for name, role in ROLES.items() if name not in _CALLING}
TEXT_KEYS = ("content", "value", "text", "parts", "message", "refusal")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
_WEIGHTS = ("weight", "loss_weight", "loss_scale")
_MASKED_IF = {
    **dict.fromkeys((*_WEIGHTS, "loss", "loss_mask", "step_loss_mask"), False),
    **dict.fromkeys(("train", "training", "trainable"), False),
    "masked": True,
}
MASK_KEYS = tuple(key for key, masks in _MASKED_IF.items() if not masks)
"""Those that are false for a turn that is not trained on."""
_FLAGS = dict.fromkeys(("true", "1", "1.0"), True) | dict.fromkeys(("false", "0", "0.0"), False)


def read_messages(value: object, field: str, remarks: Remarks) -> list[Message]:
    messages: list[Message] = []
    turns = value if type(value) is list else as_list(value, field)
    for index, turn in enumerate(turns):
        # Nearly every turn is just a role and its text, and is worth sparing the general case.
        if type(turn) is dict and len(turn) == 2:
            role = turn.get("role") or turn.get("from")
            content = turn.get("content") or turn.get("value")
            known = _PLAIN_ROLES.get(role) if type(role) is str else None
            if known and type(content) is str and "\r" not in content:
                messages.append({"role": known, "content": content})
                continue
        if responses.is_item(turn):
            return read_messages(responses.turns(turns, field), field, remarks)
        messages += _messages(turn, f"{field}[{index}]", remarks)
    return messages


def with_reasoning(turn: Message, reasoning: str) -> Message:
    """The order of a turn's keys is part of the digest."""
    head = Message(role=turn["role"], content=turn["content"], reasoning_content=reasoning)
    return head | turn


def _messages(value: object, field: str, remarks: Remarks) -> list[Message]:
    """One turn as written, which may hold the results of several tools."""
    written = langchain.plain(as_object(value, field))
    turn = {str(key).strip().lower(): held for key, held in written.items()}
    role_key = first_key(turn, "role", "from")
    spelling = as_text(turn.pop(role_key, None), f"{field}.{role_key}").strip().lower()
    if (role := ROLES.get(spelling := spelling.replace("-", "_"))) is None:
        raise ReadError(
            f"`{field}.{role_key}` is not a known role",
            "use `system`, `user`, `assistant` or `tool`",
        )
    content = _content(turn, role, spelling in _CALLING, field, remarks)
    if role != "assistant" and (content.calls or content.reasoning):
        does = "calls a tool" if content.calls else "reasons"
        raise ReadError(f"`{field}` {does}", "only an `assistant` turn may do that")

    message = Message(role=role, content=content.marked if content.media else content.text)
    if content.media and role != "user":
        raise ReadError(f"`{field}` has an image or audio", "only a `user` turn may have those")
    if content.media:
        message["media"] = [medium for _, medium in content.media]
    elif remarks.attachments and remarks.attachments.are_stored and "media" in turn:
        message["media"] = cast(list[Medium], turn.pop("media"))
    if content.reasoning.strip():
        message["reasoning_content"] = content.reasoning
    if content.calls:
        message["tool_calls"] = content.calls
    for key in ("tool_call_id", "name"):
        if not is_blank(given := turn.pop(key, None)):
            message[key] = as_text(given, f"{field}.{key}")
    if _is_masked(turn, role, field, remarks):
        message["masked"] = True
    remarks.unused_keys(turn, ("type",) if turn.get("type") == "message" else ())
    if content.results and role == "assistant":
        raise ReadError(f"`{field}` holds a tool's result", "give it a turn of its own")
    return content.results + ([message] if message["content"] or not content.results else [])


def _content(
    turn: dict[str, object], role: Role, is_call: bool, field: str, remarks: Remarks
) -> Content:
    """Takes out of the turn the keys that it reads."""
    content = Content(remarks)
    key = first_key(turn, *TEXT_KEYS)
    calls_key = first_key(turn, "tool_calls", "function_call")
    said, calls = turn.pop(key, None), turn.pop(calls_key, None)
    if is_call and is_blank(calls):
        said, calls, calls_key = None, said, key
    if role == "tool" and said is None and "tool_results" in turn:  # Cohere's first API.
        results = as_objects(turn.pop("tool_results"), f"{field}.tool_results")
        said = [{"type": "tool_result", "response": each.get("outputs")} for each in results]
    if role == "tool" and isinstance(said, dict | list) and not are_parts(said):
        content.text = as_kept(said, f"{field}.{key}")
    elif said is not None or is_blank(calls):
        content.add(said, f"{field}.{key}")
    if not is_blank(calls):
        content.calls += read_calls(calls, f"{field}.{calls_key}", remarks)
    for key in REASONING_KEYS if role == "assistant" else ():
        if not is_blank(turn.get(key)):
            reasoning = plain_text(turn[key], f"{field}.{key}", remarks)
            if content.reasoning in ("", reasoning):
                content.reasoning = reasoning
                del turn[key]
    return content


def _is_masked(turn: dict[str, object], role: Role, field: str, remarks: Remarks) -> bool:
    """Takes out of the turn the keys that it understands."""
    masks = set()
    for key in [key for key in turn if key in _MASKED_IF and not is_blank(turn[key])]:
        if (flag := _flag(turn, key)) is not None:
            masks.add(flag == _MASKED_IF[key])
            del turn[key]
        elif key in _WEIGHTS and role == "assistant" and not remarks.excuses(key):
            raise ReadError(
                f"`{field}.{key}` is neither 0 nor 1, but every answer is trained on alike",
                f"write one of those, or list `{key}` under `ignore`",
            )
    if role != "assistant" and False in masks:
        remarks.doubt("with a turn that is marked for training, though only answers are trained on")
    return role == "assistant" and True in masks


def _flag(turn: Mapping[str, object], key: str) -> bool | None:
    return _FLAGS.get(as_kept(turn[key], key).strip().lower())
