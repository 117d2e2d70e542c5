"""Amazon Bedrock's Converse format: its `toolConfig`, and Nova's preference `candidates`.

https://docs.aws.amazon.com/nova/latest/userguide/nova-dpo.html
"""

from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.values import as_object, as_objects, is_blank

_SIDES = {"preferred": "chosen", "non-preferred": "rejected"}


def converse(row: Cells) -> Cells | None:
    turns = row["messages"]
    last = turns[-1] if isinstance(turns, list) and turns else None
    is_pair = isinstance(last, dict) and "candidates" in last
    if not is_pair and "toolConfig" not in row:
        return None
    plain = dict(row)
    if not is_blank(config := plain.pop("toolConfig", None)):
        plain |= as_object(config, "toolConfig")
        tools = as_objects(plain.get("tools"), "toolConfig.tools")
        plain["tools"] = [_function(tool) for tool in tools if "cachePoint" not in tool]
    if is_pair:
        *plain["messages"], answer = as_objects(turns, "messages")
        plain |= _pair(as_objects(answer["candidates"], "candidates"))
    return plain


def _function(tool: Cells) -> Cells:
    function = dict(as_object(tool.get("toolSpec"), "toolSpec"))
    schema = as_object(function.pop("inputSchema", None), "toolSpec.inputSchema")
    return function | {"parameters": as_object(schema.get("json"), "toolSpec.inputSchema.json")}


def _pair(candidates: list[Cells]) -> Cells:
    turns: list[Cells] = [{"role": "assistant", **candidate} for candidate in candidates]
    labels = [str(turn.pop("preferenceLabel", "")) for turn in turns]
    if sorted(labels) != sorted(_SIDES):
        raise ReadError("`candidates` is not a pair", "give one `preferred`, one `non-preferred`")
    return {_SIDES[label]: turn for label, turn in zip(labels, turns, strict=True)}
