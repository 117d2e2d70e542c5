"""OpenTelemetry's spans and log records, by its GenAI conventions and by OpenLLMetry's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from soupctl_reconcilers.records.values import parsed
from soupctl_reconcilers.records.vendors.apis import are_parts

Json = dict[str, Any]
_ANSWERING = ("chat", "text_completion", "generate_content")
_TIMES = ("endTimeUnixNano", "timeUnixNano", "observedTimeUnixNano", "end_time", "timestamp")


@dataclass(frozen=True)
class Call:
    """One call of a model."""

    about: Json
    """Its attributes, with its `time` and `model`, and its request as `input` and `tools`."""
    answers: list[Any]
    """Each is a turn or some text, or None where the text was not captured."""
    span: str | None
    in_event: bool


def items_of(export: Json) -> Iterator[Json]:
    """Yield the spans and log records of an OTLP export."""
    for signal, items in (("Spans", "spans"), ("Logs", "logRecords")):
        for resource in export.get(f"resource{signal}", ()):
            for scope in resource.get(f"scope{signal}", ()):
                yield from scope.get(items, ())


def call_in(item: Json) -> Call:
    """Read a span or a log record, from OTLP or the console exporter. Most have no answers."""
    own = _attributes(item)
    held = own | {k: v for event in item.get("events") or () for k, v in _attributes(event).items()}
    asked = held.get("gen_ai.input.messages") or held.get("gen_ai.prompt")
    about = {
        **held,
        "attributes": own,
        "time": next((item[key] for key in _TIMES if item.get(key) not in (None, 0, "0")), None),
        "model": own.get("gen_ai.response.model") or own.get("gen_ai.request.model"),
        "input": asked or _numbered(held, "gen_ai.prompt"),
        "system": parsed(held.get("gen_ai.system_instructions")),
        "tools": parsed(held.get("gen_ai.tool.definitions"))
        or _numbered(held, "llm.request.functions"),
    }
    span = item.get("spanId") or (item.get("context") or item).get("span_id")
    in_event = item.keys().isdisjoint(("endTimeUnixNano", "end_time"))
    return Call(about, _answers(item, held), span and span.removeprefix("0x"), in_event)


def _answers(item: Json, held: Json) -> list[Any]:
    """By the conventions of today, or those before 1.37."""
    operation = held.get("gen_ai.operation.name")
    if operation in ("invoke_agent", "invoke_workflow"):
        return []  # It repeats the output of a span inside it.
    event = item.get("eventName") or item.get("event_name") or held.get("event.name")
    if event == "gen_ai.choice" and "gen_ai.output.messages" not in held:
        choice = _plain(item.get("body")) or {}
        turns = [(choice.get("message") or {}) | {"finish_reason": choice.get("finish_reason")}]
    elif "gen_ai.completion" in held:
        said = held["gen_ai.completion"]
        if not isinstance(parsed(said), str):
            return [said]
        turns = [{"content": said}]
    else:
        turns = parsed(held.get("gen_ai.output.messages")) or _numbered(held, "gen_ai.completion")
        turns = _with_thinking_inside(turns)
    if not turns and operation in _ANSWERING and "error.type" not in held:
        return [None]
    reasons = parsed(held.get("gen_ai.response.finish_reasons")) or [None]
    ending = {"finish_reason": reasons[0] if isinstance(reasons, list) else reasons}
    return [ending | turn | {"role": "assistant"} if _has_content(turn) else None for turn in turns]


def _with_thinking_inside(turns: list[Json]) -> list[Json]:
    """OpenLLMetry logs Anthropic's thinking as if it were an answer of its own."""
    thoughts = [str(turn.get("content") or "") for turn in turns if turn.get("role") == "thinking"]
    answers = [turn for turn in turns if turn.get("role") != "thinking"]
    if not thoughts:
        return turns
    first, *others = answers or [{"content": ""}]
    return [first | {"reasoning_content": "".join(thoughts)}, *others]


def _numbered(held: Json, prefix: str) -> list[Json]:
    """Gather `PREFIX.0.content`, `PREFIX.0.tool_calls.0.name` and so on into a list."""
    entries: dict[int, Json] = {}
    for key, value in held.items():
        if key.startswith(f"{prefix}."):
            number, _, name = key.removeprefix(f"{prefix}.").partition(".")
            if number.isdecimal():
                entries.setdefault(int(number), {})[name] = value
    return [_entry(entries[number], prefix) for number in sorted(entries)]


def _entry(flat: Json, prefix: str) -> Json:
    entry = {key: value for key, value in flat.items() if "." not in key}
    if calls := _numbered(flat, "tool_calls"):
        entry["tool_calls"] = calls
    entry |= {key: parsed(entry[key]) for key in ("parameters", "input_schema") if key in entry}
    if are_parts(parts := parsed(entry.get("content"))):
        entry["content"] = parts
    return {"role": "user"} | entry if prefix == "gen_ai.prompt" else entry


def _has_content(turn: Json) -> bool:
    """With capture off, a choice keeps its role, and its calls keep their names."""
    calls = [call.get("function", call) for call in turn.get("tool_calls") or ()]
    said = any(turn.get(key) is not None for key in ("content", "parts", "refusal"))
    return said or any("arguments" in call for call in calls)


def _attributes(item: Json) -> Json:
    held = item.get("attributes") or {}
    return _pairs(held) if isinstance(held, list) else dict(held)


def _pairs(pairs: list[Json]) -> Json:
    return {pair["key"]: _plain(pair.get("value")) for pair in pairs}


def _plain(value: Any) -> Any:
    """OTLP wraps every value in an object that names its type."""
    match value:
        case {"kvlistValue": held}:
            return _pairs(held.get("values", []))
        case {"arrayValue": held}:
            return [_plain(item) for item in held.get("values", ())]
        case {"stringValue": held} | {"boolValue": held} | {"doubleValue": held}:
            return held
        case {"intValue": held}:
            return int(held)
    return value
