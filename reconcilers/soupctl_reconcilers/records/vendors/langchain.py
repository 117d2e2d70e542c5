"""LangChain's messages: as it serialises them, as dictionaries, and as Langfuse logs them."""

from typing import Any

from soupctl_reconcilers.records.values import first_key, is_blank

Json = dict[str, Any]
_TYPES = ("human", "ai", "system", "tool", "function")
_BOOKKEEPING = ("type", "example", "usage_metadata", "artifact", "tool_call_chunks", "status")


def is_turn(value: Json) -> bool:
    if value.get("lc") == 1 and isinstance(value.get("kwargs"), dict):
        return "Message" in str(value.get("id"))
    return value.get("type") in _TYPES and not value.keys().isdisjoint(("content", "data"))


def plain(turn: Json) -> Json:
    """Return the turn with a `role`, and what it keeps to one side. Others stay as they are."""
    if "role" not in turn and is_turn(turn):
        role = turn["type"]
        if "lc" in turn:
            role = str(turn["id"][-1]).partition("Message")[0].lower()
        fields = turn.get("kwargs") or turn.get("data") or turn
        turn = {"role": role, **{key: fields[key] for key in fields if key not in _BOOKKEEPING}}
    if turn.keys().isdisjoint(("additional_kwargs", "response_metadata")):
        return turn
    turn = dict(turn)
    aside, about = (turn.pop(key, None) or {} for key in ("additional_kwargs", "response_metadata"))
    for key, held in (aside | {"finish_reason": _ending(about)}).items():
        if is_blank(turn.get(key)) and not is_blank(held):
            turn[key] = held
    return turn


def _ending(about: Json) -> object:
    return about.get(first_key(about, "finish_reason", "stop_reason", "stopReason", "done_reason"))
