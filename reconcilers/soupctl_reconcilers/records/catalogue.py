"""A fixed catalogue of tools that an adapter has learnt, so that prompts can carry less of it."""

from typing import Any

from soupctl_crds.identity import digest_json
from soupctl_crds.training import ToolsInPrompts

Tools = list[dict[str, Any]]


def digest_of(tools: Tools) -> str:
    """Their order makes no other catalogue."""
    return digest_json(in_order(tools))


def abridged(tools: Tools, shown: ToolsInPrompts) -> Tools:
    if shown != "names":
        return tools if shown == "full" else []
    bare = {"description": "", "parameters": {"type": "object"}}
    names = (tool["function"]["name"] for tool in in_order(tools))
    return [{"type": "function", "function": {"name": name, **bare}} for name in names]


def in_order(tools: Tools) -> Tools:
    return sorted(tools, key=lambda tool: tool["function"]["name"])
