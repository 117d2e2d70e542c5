"""Every layout of production outputs gives the same window."""

import gzip
import json
from types import SimpleNamespace

import pytest

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.kinds.monitor.window import Window

NOON = 1_750_000_000


def iso(second):
    return f"2025-06-15T15:06:{40 + second}Z"


def wrapped(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": wrapped(value)} for key, value in attributes.items()]


def parts(text):
    thought = {"type": "reasoning", "content": "hm"}
    return [{"role": "assistant", "parts": [thought, {"type": "text", "content": text}]}]


def span(second, attributes):
    chat = {
        "spanId": f"{second:016x}",
        "endTimeUnixNano": str((NOON + second) * 10**9),
        "attributes": pairs({"gen_ai.request.model": "router", **attributes}),
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "SELECT"}, chat]}]}]}


def log(second, **record):
    record |= {"spanId": f"{second:016x}", "timeUnixNano": str((NOON + second) * 10**9)}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def completion(text, second):
    choice = {"message": {"role": "assistant", "content": text, "refusal": None}}
    return {"object": "chat.completion", "created": NOON + second, "choices": [choice]}


LAYOUTS = {
    "plain": lambda text, s: {"output": text, "timestamp": iso(s)},
    "milliseconds": lambda text, s: {"completion": text, "time": (NOON + s) * 1000},
    "with a latency": lambda text, s: {"output": text, "time": 20.5 - s, "created": NOON + s},
    "with keys of an export": lambda text, s: {
        "choices": ["a", "b"],
        "data": [],
        "output": text,
        "timestamp": iso(s),
    },
    "conversation": lambda text, s: {
        "messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": text}],
        "created_at": iso(s),
    },
    "openai": completion,
    "openai response": lambda text, s: {
        "created_at": NOON + s,
        "output": [
            {"type": "reasoning"},
            {"role": "assistant", "content": [{"type": "output_text", "text": text}]},
        ],
    },
    "openai list": lambda text, s: {"object": "list", "data": [completion(text, s)]},
    "otlp span": lambda text, s: span(s, {"gen_ai.output.messages": json.dumps(parts(text))}),
    "otlp flattened": lambda text, s: span(s, {"gen_ai.completion.0.content": text}),
    "otlp event": lambda text, s: log(s, attributes=pairs({"gen_ai.output.messages": parts(text)})),
    "otlp choice": lambda text, s: log(
        s, eventName="gen_ai.choice", body=wrapped({"message": {"content": text}})
    ),
    "console span": lambda text, s: {
        "context": {},
        "end_time": iso(s),
        "attributes": {"gen_ai.output.messages": json.dumps(parts(text))},
    },
    "langfuse api": lambda text, s: {
        "data": [
            {"traceId": "t", "type": "SPAN", "output": "a step"},
            {"traceId": "t", "type": "GENERATION", "output": None},
            {"traceId": "t", "type": "GENERATION", "startTime": iso(s), "output": text},
        ]
    },
    "langfuse export": lambda text, s: {
        "trace_id": "t",
        "type": "GENERATION",
        "start_time": iso(s).replace("T", " ").replace("Z", ".000000"),
        "output": json.dumps({"role": "assistant", "content": text}),
    },
}


def window_of(folder, content, **spec):
    (folder / "log").write_bytes(content.encode() if isinstance(content, str) else content)
    window = Window(MonitorSpec(release="r", source="l*", window=10, minRows=10, **spec))
    window.fill(SimpleNamespace(root=folder))
    return window


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("save", [lines, lambda rows: json.dumps(rows, indent=2)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_window_is_the_latest_outputs_in_any_layout_and_order(tmp_path, layout, save):
    rows = [LAYOUTS[layout](f'{{"n": {second}}}', second) for second in (*range(5, 15), *range(5))]
    window = window_of(tmp_path, save(rows))
    assert [(output.text, output.time) for output in window.outputs] == [
        (f'{{"n": {second}}}', NOON + second) for second in range(14, 4, -1)
    ]
    assert window.skipped is None


def chat_span(second, **attributes):
    return span(second, {"gen_ai.operation.name": "chat", **attributes})


def choice(second, **message):
    body = {"finish_reason": "stop", "message": {"role": "assistant", **message}}
    return log(second, eventName="gen_ai.choice", body=wrapped(body))


@pytest.mark.parametrize(
    "told",
    [
        lambda s: [LAYOUTS["otlp event"](str(s), s), LAYOUTS["otlp span"](str(s), s)],
        lambda s: [LAYOUTS["otlp event"](str(s), s), chat_span(s)],
        lambda s: [choice(s, content=str(s)), chat_span(s)],
    ],
)
def test_an_answer_with_both_a_span_and_an_event_counts_once(tmp_path, told):
    failed = chat_span(99, **{"error.type": "timeout"})
    window = window_of(tmp_path, lines([*(row for s in range(30) for row in told(s)), failed]))
    assert [output.text for output in window.outputs] == [str(s) for s in range(29, 19, -1)]
    assert window.uncaptured == 0


def test_with_content_capture_off_no_answer_is_taken_for_an_empty_one(tmp_path):
    named_only = [{"id": "c", "type": "function", "function": {"name": "f"}}]
    rows = [choice(1), chat_span(1), choice(2, tool_calls=named_only), chat_span(3)]
    window = window_of(tmp_path, lines(rows))
    assert (window.outputs, window.uncaptured) == ([], 3)


def test_without_times_the_last_lines_are_the_latest(tmp_path):
    content = gzip.compress(lines({"reply": [{"said": n}]} for n in range(30)).encode())
    window = window_of(tmp_path, content, field="reply.0.said")
    assert [output.text for output in window.outputs] == [str(n) for n in range(29, 19, -1)]


def test_calls_and_refusals_are_outputs_too(tmp_path):
    call = {"function": {"name": "f", "arguments": '{"a":1}'}}
    rows = [
        {"choices": [{"message": said}]} for said in ({"tool_calls": [call]}, {"refusal": "No"})
    ]
    assert [(each.text, each.refused) for each in window_of(tmp_path, lines(rows)).outputs] == [
        ("No", True),
        ('{"name": "f", "arguments": {"a": 1}}', False),
    ]


@pytest.mark.parametrize("text", ['[{"role": "cook"}]', '{"choices": [{"text": "Paris"}]}'])
def test_a_json_answer_is_not_taken_for_a_conversation_or_a_completion(tmp_path, text):
    assert [each.text for each in window_of(tmp_path, lines([{"output": text}])).outputs] == [text]


@pytest.mark.parametrize(
    "row",
    [
        {"output": "a", "time": 0.35},
        {"output": "a", "timestamp": 20250615150640},
        {"choices": [{"delta": {"content": "a"}}]},
        {"choices": None, "error": "overloaded"},
    ],
)
def test_what_only_looks_like_a_time_or_a_completion_is_not_read_as_one(tmp_path, row):
    with pytest.raises(SoupError, match="2 rows could not be read"):
        window_of(tmp_path, lines([row] * 2))


def test_other_models_outputs_are_left_out(tmp_path):
    rows = [{"output": model, "model": model} for model in ("router", "other")]
    assert [each.text for each in window_of(tmp_path, lines(rows), model="router").outputs] == [
        "router"
    ]


def test_half_a_last_line_is_counted_and_many_bad_rows_are_refused(tmp_path):
    good = lines([{"output": "billing"}] * 20)
    window = window_of(tmp_path, good + '{"output": "bil')
    assert len(window.outputs) == 10
    assert window.skipped.startswith("1 row could not be read; log:21: this is not JSON")
    with pytest.raises(SoupError, match="2 rows could not be read; log:21: this row has no output"):
        window_of(tmp_path, good + lines([{"private": "words"}] * 2))
