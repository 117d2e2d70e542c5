"""The requests and responses of model APIs, wherever they lie: in a batch, a log or a column.

This takes them out of their envelopes. The turns inside are left for `read_messages`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.values import first_key, is_blank, parsed
from soupctl_reconcilers.records.vendors import bedrock, gemini, langchain, responses

Json = dict[str, Any]
_ANSWERING = ("assistant", "model", "ai")
_ROLES = (*_ANSWERING, "system", "developer", "user", "human", "tool", "function")
_ENDINGS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_OF_A_TURN = (
    *("role", "content", "parts", "refusal", "name", "tool_call_id", "tool_calls", "function_call"),
    *("reasoning_content", "reasoning"),
)
_PARTS = {"text", "thinking", "tool_use", "tool_result", "image", "image_url"}
_ENVELOPE = re.compile(r"""["'](choices|candidates|generations|role|object)["']\s*:""")
_RESPONSE_IN_A_CELL = re.compile(r'"(choices|candidates|generations|usage|done)"\s*:')


@dataclass(frozen=True)
class Reply:
    """One answer of a model."""

    turns: list[Json]
    ending: object = None
    """Why the model stopped, in the vendor's own word."""
    earlier: list[Json] = field(default_factory=list)
    """The turns before it, where it is the end of a whole conversation."""
    echoed: Cells = field(default_factory=dict)
    """The `system` and `tools` of its request, where the response repeats them."""


def request(value: object) -> Cells | None:
    """Return its `messages`, with any `system` and `tools`. None if it is no known request."""
    data = parsed(value)
    if isinstance(data, str):
        return {"messages": [{"role": "user", "content": data}]}
    if isinstance(data, list) and len(data) == 1 and isinstance(data[0], list):
        return request(data[0])  # LangChain's batch of one.
    if turns := _conversation(data):
        return _with_tools_apart(turns)
    if not isinstance(data, dict):
        return None
    if "contents" in data:
        config = data.get("config") or {}
        asked = [text] if isinstance(text := data["contents"], str) else text
        if all(isinstance(each, str) for each in asked):
            asked = [{"parts": [{"text": each} for each in asked]}]
        data = gemini.contents({**config, **data, "contents": asked}) or {}
    elif "input" in data and "messages" not in data:
        data = responses.request(data) if isinstance(data["input"], str | list) else {}
    elif "messages" in data:
        data = bedrock.converse(data) or data
    inner = data.get(first_key(data, "messages", "prompt", "kwargs"))
    if not inner or not (found := request(inner)):
        return None
    tools = data.get(first_key(data, "tools", "functions"))
    return found | {
        key: held for key, held in (("system", data.get("system")), ("tools", tools)) if held
    }


def replies(value: object) -> list[Reply] | None:
    """Return the answers in a response, a choice, a turn or a conversation. None for all else."""
    data = parsed(value)
    if isinstance(data, dict) and (found := list(_of_a_response(data))):
        return found
    if are_parts(data):  # Anthropic's blocks, without their turn.
        return [_reply({"content": data})]
    turns = _conversation(data)
    answers = [at for at, turn in enumerate(turns) if str(turn["role"]).lower() in _ANSWERING]
    if not answers:
        return None
    return [replace(_reply(turns[answers[-1]]), earlier=turns[: answers[-1]])]


def whole_response(value: object) -> Reply | None:
    """For a column of answers, which may well be JSON: only an API's own envelope counts."""
    if isinstance(value, str) and not _RESPONSE_IN_A_CELL.search(value):
        return None
    data = parsed(value)
    if isinstance(data, list):
        return found[0] if any(map(responses.is_item, data)) and (found := replies(data)) else None
    is_envelope = isinstance(data, dict) and not data.keys().isdisjoint(
        ("choices", "candidates", "generations", "usage", "object", "done")
    )
    found = replies(data) if is_envelope else None
    if found and len(found) > 1:
        raise ReadError("this response has several answers", "name one, as in `NAME.choices.0`")
    return found[0] if found else None


def are_parts(data: object) -> bool:
    """Return whether it is the content of one turn, as a list of typed parts."""
    kinds = [str(each.get("type")) for each in _objects(data)]
    return bool(kinds) and len(kinds) == len(cast(list[object], data)) and set(kinds) <= _PARTS


def is_half_a_response(text: str) -> bool:
    """Return whether it is an API's object that a logger cut short, or printed as Python does."""
    return text.startswith(("{", "[")) and bool(_ENVELOPE.search(text[:300]))


def is_completion(data: object) -> bool:
    """A quiz has `choices` too, and they may have a `text`."""
    return isinstance(data, dict) and any(map(_is_choice, _objects(data.get("choices"))))


def _of_a_response(data: Json) -> Iterator[Reply]:
    if is_completion(data):
        yield from map(_of_a_choice, data["choices"])
    elif _is_choice(data):
        yield _of_a_choice(data)
    elif candidates := _objects(data.get("candidates")):
        for each in candidates:
            if isinstance(content := each.get("content"), dict) and "parts" in content:
                yield _reply(content | {"role": "model"}, each)
            elif not each.keys().isdisjoint(_ENDINGS):  # It was blocked, or only thought.
                yield _reply({"role": "model"}, each)
    elif isinstance(generations := data.get("generations"), list):
        for each in (each for prompt in generations for each in _objects(prompt)):
            turn = langchain.plain(each.get("message") or {"content": each.get("text")})
            yield _reply(turn, each.get("generation_info") or {})
    elif isinstance(output := data.get("output"), dict) and _is_choice(output):  # Bedrock.
        yield _reply(output["message"], data)
    elif data.get("object") == "response" or _conversation(output if type(output) is list else 0):
        turns = responses.turns(output or [], "output") or [{"role": "assistant", "content": ""}]
        echoed = {"system": data.get("instructions"), "tools": data.get("tools")}
        yield Reply(turns, responses.ending(data), echoed={k: v for k, v in echoed.items() if v})


def _is_choice(data: Json) -> bool:
    has_a_turn = isinstance(turn := data.get("message"), dict) and not turn.keys().isdisjoint(
        _OF_A_TURN
    )
    return has_a_turn or {"text", "finish_reason"} <= data.keys()


def _of_a_choice(choice: Json) -> Reply:
    return _reply(choice.get("message") or {"content": choice.get("text")}, choice)


def _reply(turn: Json, around: Json | None = None) -> Reply:
    """Without what a server adds to the turn, such as its usage."""
    about = (around or {}) | {key: turn[key] for key in _ENDINGS if turn.get(key)}
    said = {key: turn[key] for key in _OF_A_TURN if not is_blank(turn.get(key))}
    if said.keys().isdisjoint(("content", "parts", "refusal")):
        said["content"] = ""
    return Reply([said | {"role": "assistant"}], about.get(first_key(about, *_ENDINGS)))


def _conversation(data: object) -> list[Json]:
    """Return the turns that a list holds, or the one that an object is. Data has none."""
    items = [data] if isinstance(data, dict) else _objects(data)
    if any(map(responses.is_item, items)):
        items = responses.turns(items, "input")
    turns = list(map(langchain.plain, items))
    are_turns = all(str(turn.get("role")).lower() in _ROLES for turn in turns)
    return turns if are_turns else []


def _with_tools_apart(turns: list[Json]) -> Cells:
    """Langfuse logs the tools that LangChain offers as turns after the conversation."""

    def is_a_tool(turn: Json) -> bool:
        held = turn.get("content")
        is_defined = isinstance(held, dict) and not held.keys().isdisjoint(
            ("function", "input_schema")
        )
        return turn["role"] == "tool" and "tool_call_id" not in turn and is_defined

    tools = [turn["content"] for turn in turns if is_a_tool(turn)]
    said = [turn for turn in turns if not is_a_tool(turn)]
    return {"messages": said, **({"tools": tools} if tools else {})}


def _objects(items: object) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
