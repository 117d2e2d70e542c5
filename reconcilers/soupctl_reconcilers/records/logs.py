"""From a row of a log or an export to the answers in it. No message quotes a row."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from soupctl_reconcilers.records.errors import ReadError

_OUTPUT_KEYS = ("output", "completion", "response", "answer", "messages")
_TIME_KEYS = ("timestamp", "time", "startTime", "start_time", "created", "created_at", "createdAt")
_MODEL_KEYS = ("model", "providedModelName", "provided_model_name")
_ID_KEYS = ("request_id", "requestId", "litellm_call_id", "gen_ai.response.id", "id")
_SIGNS = (
    *({key} for key in ("resourceSpans", "resourceLogs")),
    *({"attributes", key} for key in ("context", "spanId", "span_id")),
    *({"type", key} for key in ("traceId", "trace_id")),
    {"call_type", "response"},
    {"object", "choices"},
    {"data", "meta"},
    {"data", "object"},
)
_ROLES = ("system", "user", "assistant")
_OLD_TEXT_KEYS = {"gen_ai.completion", "gen_ai.completion.0.content"}
_ANSWERING = ("chat", "text_completion", "generate_content")
_UNIX_TIMES = (1e9, 1e10)
"""From 2001 to 2286. Any other number is a duration, or a date with no separators."""
_NAME_IT = "name the key that holds it in `field`"

Json = dict[str, Any]


@dataclass(frozen=True)
class Output:
    text: str
    time: float | None = None
    model: str | None = None
    refused: bool = False
    """The API itself marked it as a refusal."""
    unfinished: bool = False
    """It ended while still thinking."""
    captured: bool = True
    """False if the log tells of an answer and leaves out its text."""
    span: str | None = None
    in_event: bool = False
    """OpenTelemetry may tell of one answer twice: on its span, and in an event of that span."""
    turn: Json = field(default_factory=dict)
    """The answer as it was logged."""
    row: Json = field(default_factory=dict)
    """What was logged beside it: the row, or a span's attributes."""
    earlier: list[Json] = field(default_factory=list)
    """The turns before it, where it was logged as the end of a conversation."""


def outputs_in(row: Json, path: str | None) -> list[Output]:
    """Empty for a row that is about something else, such as a span of a database call."""
    try:
        return list(_at(row, path) if path else _recognised(row))
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ReadError("this row has no output in a known layout", _NAME_IT) from None


def at_path(value: Any, path: str) -> Any:
    """`a.0.b`. A key may have dots of its own, and an object may be held as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    held = (
        dict(zip(map(str, range(len(value))), value, strict=True))
        if isinstance(value, list)
        else value
    )
    if not isinstance(held, dict):
        return None
    heads = (path[:at] for at, letter in enumerate(path) if letter == ".")
    within = (at_path(held[head], path[len(head) + 1 :]) for head in heads if head in held)
    return held[path] if path in held else next((v for v in within if v is not None), None)


def request_id(row: Json) -> str | None:
    return next((str(row[key]) for key in _ID_KEYS if row.get(key) not in (None, "")), None)


def model_of(row: Json) -> Any:
    return next((row[key] for key in _MODEL_KEYS if row.get(key)), None)


def is_log(row: Collection[str]) -> bool:
    """By its keys alone. Any other row of a dataset is read by its columns."""
    return any(keys.issubset(row) for keys in _SIGNS)


def message_text(message: Any) -> str:
    """A turn's words and then its calls, from OpenAI's spelling or OpenTelemetry's."""
    content = message.get("parts") or message.get("content") or message.get("refusal") or ""
    parts = [content] if isinstance(content, str) else content
    calls = (call.get("function", call) for call in message.get("tool_calls") or ())
    return "\n".join(filter(None, ["".join(map(_part_text, parts)), *map(_call_text, calls)]))


def _recognised(row: Json) -> Iterator[Output]:
    if "resourceSpans" in row or "resourceLogs" in row:
        for signal, items in (("Spans", "spans"), ("Logs", "logRecords")):
            for resource in row.get(f"resource{signal}", ()):
                for scope in resource.get(f"scope{signal}", ()):
                    for item in scope.get(items, ()):
                        yield from _telemetry(item)
    elif isinstance(row.get("data"), list) and row.keys().isdisjoint(_OUTPUT_KEYS):
        for item in row["data"]:
            yield from _recognised(item)
    elif "attributes" in row and row.keys() & {"context", "spanId", "span_id", "body"}:
        yield from _telemetry(row)
    elif _is_completion(row):
        yield from _answers(row, row)
    elif row.keys() & {"traceId", "trace_id"} and str(row.get("type", "")).isupper():
        if row["type"] == "GENERATION" and row["output"] is not None:  # Langfuse.
            yield from _answers(row["output"], row)
    elif "call_type" in row:  # LiteLLM.
        if row.get("status") != "failure" and "completion" in str(row["call_type"]):
            yield from _at(row, "response")
    else:
        [key, *_] = (key for key in _OUTPUT_KEYS if key in row)
        yield from _at(row, key)


def _at(row: Json, path: str) -> Iterator[Output]:
    if (value := at_path(row, path)) is None:
        raise ReadError(f"this row has no `{path}`", _NAME_IT)
    return _answers(value, row)


def _answers(value: Any, row: Json) -> Iterator[Output]:
    stamps = [row[key] for key in _TIME_KEYS if row.get(key) not in (None, "")]
    time = next(filter(None, map(_seconds, stamps)), None)
    if stamps and not time:
        raise ReadError(
            "this row's time cannot be read", "log a `timestamp` in ISO 8601 or Unix time"
        )
    model = model_of(row)
    turns = _objects(value)
    for message in _messages(value):
        text, earlier = (
            message_text(message),
            turns[: turns.index(message)] if message in turns else [],
        )
        refused, unfinished = bool(message.get("refusal")), not text and _thinks(message)
        yield Output(text, time, model, refused, unfinished, turn=message, row=row, earlier=earlier)


def _thinks(message: Json) -> bool:
    parts = _objects(message.get("parts") or message.get("content"))
    apart = message.get("reasoning_content") or message.get("reasoning")
    return bool(apart) or any(part.get("type") in ("reasoning", "thinking") for part in parts)


def _messages(value: Any) -> list[Json]:
    """A completion, a conversation, a turn, any of those as JSON text, or the output itself."""
    data = value
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            data = json.loads(value)
    if _is_completion(data):
        return [choice.get("message") or {"content": choice["text"]} for choice in data["choices"]]
    if any(turn.get("role") in _ROLES for turn in _objects(data)):
        return [[turn for turn in data if turn.get("role") == "assistant"][-1]]
    if isinstance(data, dict) and data.get("role") == "assistant":
        return [data]
    return [{"content": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}]


def _is_completion(data: Any) -> bool:
    """A quiz has `choices` too, and they may have a `text`."""
    choices = _objects(data.get("choices")) if isinstance(data, dict) else ()
    return any("message" in each or {"text", "finish_reason"} <= each.keys() for each in choices)


def _objects(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _telemetry(item: Json) -> Iterator[Output]:
    """A span or a log record, from OTLP or the console exporter."""
    span = item.get("spanId") or (item.get("context") or item).get("span_id")
    in_event = item.keys().isdisjoint(("endTimeUnixNano", "end_time"))
    for output in _gen_ai(item):
        yield replace(output, span=span and span.removeprefix("0x"), in_event=in_event)


def _gen_ai(item: Json) -> Iterator[Output]:
    """By the conventions of today, or those before 1.37."""
    attributes = _attributes(item)
    if attributes.get("gen_ai.operation.name") in ("invoke_agent", "invoke_workflow"):
        return  # It repeats the output of a span inside it.
    times = ("endTimeUnixNano", "timeUnixNano", "observedTimeUnixNano", "end_time", "timestamp")
    about = {
        **attributes,
        **{k: v for event in item.get("events") or () for k, v in _attributes(event).items()},
        "attributes": attributes,
        "time": next((item[key] for key in times if item.get(key) not in (None, 0, "0")), None),
        "model": attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model"),
    }
    event = item.get("eventName") or item.get("event_name") or attributes.get("event.name")
    if messages := attributes.get("gen_ai.output.messages"):
        turns = json.loads(messages) if isinstance(messages, str) else messages
    elif event == "gen_ai.choice":
        turns = [(_plain(item.get("body")) or {}).get("message") or {}]
    else:
        holders = (attributes, *map(_attributes, item.get("events") or ()))
        texts = [held[key] for held in holders for key in held.keys() & _OLD_TEXT_KEYS]
        was_asked = attributes.get("gen_ai.operation.name") in _ANSWERING
        if was_asked and not texts and "error.type" not in attributes:
            yield Output("", _seconds(about["time"]), about["model"], captured=False, row=about)
        for text in texts:
            yield from _answers(text, about)
        return
    for turn in turns:
        for output in _answers(turn | {"role": "assistant"}, about):
            yield replace(output, captured=_has_content(turn))


def _has_content(turn: Json) -> bool:
    """With capture off, a choice keeps its role, and its calls keep their names."""
    calls = [call.get("function", call) for call in turn.get("tool_calls") or ()]
    said = any(turn.get(key) is not None for key in ("content", "parts", "refusal"))
    return said or any("arguments" in call for call in calls)


def _attributes(item: Json) -> Json:
    held = item.get("attributes") or {}
    return _pairs(held) if isinstance(held, list) else held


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


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if part.get("type") == "tool_call":
        return _call_text(part)
    is_text = part.get("type", "text") in ("text", "output_text")
    return str(part.get("text") or part.get("content") or "") if is_text else ""


def _call_text(call: Json) -> str:
    arguments: Any = call.get("arguments") or {}
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    return json.dumps({"name": call["name"], "arguments": arguments}, ensure_ascii=False)


def _seconds(value: Any) -> float | None:
    """ISO 8601, in UTC unless it says otherwise, or Unix time in any unit down to nanoseconds."""
    with suppress(ValueError, TypeError, OverflowError):
        for per_second in (1, 1e3, 1e6, 1e9):
            if _UNIX_TIMES[0] <= float(value) / per_second < _UNIX_TIMES[1]:
                return float(value) / per_second
    try:
        moment = datetime.fromisoformat(value)
    except (ValueError, TypeError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
