"""OpenAI's Responses API, in which reasoning, calls and results are items beside the turns.

https://platform.openai.com/docs/api-reference/responses
"""

from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.values import as_object, as_objects


def request(body: Cells) -> Cells:
    plain = dict(body)
    asked = plain.pop("input", None)
    is_text = isinstance(asked, str)
    plain["messages"] = [{"role": "user", "content": asked}] if is_text else turns(asked, "input")
    plain["system"] = plain.pop("instructions", None)
    return plain


def is_item(value: object) -> bool:
    """Return whether it is one of those that are no turn."""
    kinds = ("function_call", "function_call_output", "reasoning")
    return isinstance(value, dict) and "role" not in value and value.get("type") in kinds


def turns(items: object, field: str) -> list[Cells]:
    found: list[Cells] = []
    parts: list[object] = []  # Of the assistant's turn that is under way.
    for item in as_objects(items, field):
        if item.get("role", "assistant") != "assistant":
            found.append({key: item[key] for key in item if key != "status"})
            parts = []
        elif item.get("type") == "function_call_output":
            output = {"content": item.get("output"), "tool_call_id": item.get("call_id")}
            found.append({"role": "tool", **output})
            parts = []
        elif more := _parts(item, field):
            if not parts:
                found.append({"role": "assistant", "content": parts})
            parts += more
    return found


def ending(response: Cells) -> object:
    details = as_object(response.get("incomplete_details") or {}, "incomplete_details")
    output = response.get("output")
    items = output if isinstance(output, list) else ()
    is_partial = any(
        isinstance(item, dict) and item.get("status") == "incomplete" for item in items
    )
    return details.get("reason") or ("incomplete" if is_partial else response.get("status"))


def _parts(item: Cells, field: str) -> list[object]:
    content = item.get("content") or []
    match item.get("type", "message"):
        case "message":
            parts = content if isinstance(content, list) else [content]
            return [_without_citations(part) for part in parts]
        case "function_call":
            call = {key: item.get(key) for key in ("type", "name", "arguments")}
            return [call | {"id": item.get("call_id")}]
        case "reasoning":
            thoughts = as_objects(content or item.get("summary") or [], field)
            return [{"type": "reasoning", "text": thought.get("text")} for thought in thoughts]
    remedy = "only text, reasoning and calls of your own functions can be trained on"
    raise ReadError(f"`{field}` has an item of one of OpenAI's built-in tools", remedy)


def _without_citations(part: object) -> object:
    if not isinstance(part, dict):
        return part
    return {key: held for key, held in part.items() if key not in ("annotations", "logprobs")}
