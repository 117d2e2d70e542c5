"""From a row of a log or an export to the answers in it. No message quotes a row."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from soupctl_reconcilers.records import telemetry
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.flaws import is_truncated
from soupctl_reconcilers.records.messages import read_messages
from soupctl_reconcilers.records.record import Message
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.values import parsed
from soupctl_reconcilers.records.vendors import apis
from soupctl_reconcilers.records.vendors.apis import Reply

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
_ANSWERING_CALLS = ("completion", "responses", "messages", "generate_content")
REDACTED = "redacted-by-litellm"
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
    is_mistimed: bool = False
    """It has a time that cannot be read."""
    span: str | None = None
    in_event: bool = False
    """OpenTelemetry may tell of one answer twice: on its span, and in an event of that span."""
    reply: Reply | None = None
    """The answer as it was logged. None if that is an object which no API is known to give."""
    row: Json = field(default_factory=dict)
    """What was logged beside it: the row, or a span's attributes."""


def outputs_in(row: Json, path: str | None) -> list[Output]:
    """Empty for a row that is about something else, such as a span of a database call."""
    outputs = [output for output in entries_in(row, path) if output]
    if any(output.is_mistimed for output in outputs):
        remedy = "log a `timestamp` in ISO 8601 or Unix time"
        raise ReadError("this row's time cannot be read", remedy)
    return outputs


def entries_in(row: Json, path: str | None) -> list[Output | None]:
    """Return the same, with None for each entry that has no answer."""
    try:
        return list(_at(row, path) if path else _recognised(row))
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ReadError("this row has no output in a known layout", _NAME_IT) from None


def at_path(value: Any, path: str) -> Any:
    """`a.0.b`. A key may have dots of its own, and an object may be held as JSON text."""
    value = parsed(value)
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


def message_text(turn: Message) -> str:
    """Return a turn's words and then its calls."""
    calls = (call["function"] for call in turn.get("tool_calls", ()))
    written = (json.dumps(call, ensure_ascii=False) for call in calls)
    return "\n".join(filter(None, [turn["content"], *written]))


def _recognised(row: Json) -> Iterator[Output | None]:
    if "resourceSpans" in row or "resourceLogs" in row:
        for item in telemetry.items_of(row):
            yield from _of_a_call(telemetry.call_in(item))
    elif isinstance(row.get("data"), list) and row.keys().isdisjoint(_OUTPUT_KEYS):
        for item in row["data"]:
            yield from _recognised(item)
    elif "attributes" in row and row.keys() & {"context", "spanId", "span_id", "body"}:
        yield from _of_a_call(telemetry.call_in(row))
    elif apis.is_completion(row) or row.get("object") == "response":
        yield from _answers(row, row)
    elif row.keys() & {"traceId", "trace_id"} and str(row.get("type", "")).isupper():  # Langfuse.
        is_answered = row["type"].strip() == "GENERATION" and row["output"] is not None
        has_failed = row.get("level") == "ERROR"
        yield from _answers(row["output"], row) if is_answered and not has_failed else [None]
    elif "call_type" in row:  # LiteLLM.
        asks = any(word in str(row["call_type"]) for word in _ANSWERING_CALLS)
        yield from _at(row, "response") if asks and row.get("status") != "failure" else [None]
    else:
        [key, *_] = (key for key in _OUTPUT_KEYS if key in row)
        yield from _at(row, key)


def _of_a_call(call: telemetry.Call) -> Iterator[Output | None]:
    about = call.about
    for answer in call.answers:
        uncaptured = Output("", _seconds(about["time"]), about["model"], captured=False, row=about)
        for output in [uncaptured] if answer is None else _answers(answer, about):
            yield replace(output, span=call.span, in_event=call.in_event)
    if not call.answers:
        yield None


def _at(row: Json, path: str) -> Iterator[Output]:
    if (value := at_path(row, path)) is None:
        raise ReadError(f"this row has no `{path}`", _NAME_IT)
    return _answers(value, row)


def _answers(value: Any, row: Json) -> Iterator[Output]:
    stamps = [row[key] for key in _TIME_KEYS if row.get(key) not in (None, "")]
    time = next(filter(None, map(_seconds, stamps)), None)
    about = Output("", time, model_of(row), is_mistimed=bool(stamps and not time), row=row)
    if found := apis.replies(value):
        yield from (_of_a_reply(reply, about) for reply in found)
    elif isinstance(parsed(value), dict | list) or _is_torn(value):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield replace(about, text=text, captured=REDACTED not in text)
    else:
        yield _of_a_reply(Reply([{"role": "assistant", "content": value}]), about)


def _is_torn(value: object) -> bool:
    """One that its logger marked as truncated is left for `drop` to deal with."""
    is_torn = isinstance(value, str) and apis.is_half_a_response(value)
    return is_torn and not is_truncated(str(value).encode(errors="replace"))


def _of_a_reply(reply: Reply, about: Output) -> Output:
    try:
        turns = read_messages(reply.turns, "the answer", Remarks())
    except ReadError:  # A call whose arguments are no JSON is an answer all the same.
        return replace(about, text=json.dumps(reply.turns, ensure_ascii=False), reply=reply)
    text, last = "\n".join(map(message_text, turns)), reply.turns[-1]
    parts = last["content"] if isinstance(last.get("content"), list) else [last]
    return replace(
        about,
        text=text,
        refused=any(isinstance(part, dict) and part.get("refusal") for part in parts),
        unfinished=not text and any("reasoning_content" in turn for turn in turns),
        captured=text != REDACTED,
        reply=reply,
    )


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
