"""A log or a trace gives the same records as the conversation written out plainly.

The rows in `cases/` are invented and model-written. Only the formats' field names are real.
"""

import json
from pathlib import Path

import pytest

from tests.records.reading import exchange, jsonl, problems, read, save, turn

CASES = Path(__file__).parent / "cases"
ASKED, SAID = "Where is parcel 41?", "It is in Leeds."
SYSTEM, USER, ANSWER = turn("system", "Be brief."), turn("user", ASKED), turn("assistant", SAID)


def twin(name):
    [record] = read(CASES / f"log-twin-{name}.jsonl").records
    return record


def generation(asked, said, **more):
    return {"traceId": "t", "type": "GENERATION", "input": asked, "output": said, **more}


@pytest.mark.parametrize(
    ("case", "plain"),
    [
        ("langfuse-responses", "chat"),
        ("langfuse-gemini", "chat"),
        ("langfuse-choice", "chat"),
        ("langfuse-langchain", "call"),
    ],
)
def test_a_logged_exchange_is_read_as_its_plain_twin(case, plain):
    found = read(CASES / f"{case}.jsonl")
    assert (found.snapshot, found.notices) == (read(CASES / f"log-twin-{plain}.jsonl").snapshot, [])


def test_a_prompt_that_is_one_turn_is_that_turn():
    assert read(CASES / "langfuse-one-turn.jsonl").records == [exchange(ASKED, SAID)]


def test_a_span_keeps_the_call_and_its_result():
    found = read(CASES / "openllmetry-tools.jsonl")
    assert found.records == [{"messages": twin("call")["messages"]}, twin("result")]


def test_litellms_other_calls_are_read_too():
    found = read(CASES / "litellm-other-calls.jsonl")
    assert [record["messages"][-1]["role"] for record in found.records] == ["assistant"] * 3
    assert not any("{" in each["content"] for r in found.records for each in r["messages"])
    assert found.notices == []


REQUESTS = {
    "chat": {"model": "m", "messages": [SYSTEM, USER]},
    "responses": {"instructions": "Be brief.", "input": ASKED},
    "anthropic": {"system": [{"type": "text", "text": "Be brief."}], "messages": [USER]},
    "gemini": {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": ASKED},
    "langchain": [
        [{"type": "system", "content": "Be brief."}, {"type": "human", "content": ASKED}]
    ],
}
RESPONSES = {
    "text": SAID,
    "chat": {"choices": [{"message": ANSWER, "finish_reason": "stop"}]},
    "responses": {"object": "response", "output": [{"type": "message", **ANSWER}]},
    "anthropic": {"role": "assistant", "content": [{"type": "text", "text": SAID}], "usage": {}},
    "gemini": {"candidates": [{"content": {"role": "model", "parts": [{"text": SAID}]}}]},
    "langchain": {"generations": [[{"text": SAID, "message": {"type": "ai", "content": SAID}}]]},
}
ENVELOPES = {
    "langfuse": generation,
    "langfuse-as-text": lambda *both: generation(*(as_text(each) for each in both)),
    "litellm": lambda asked, said: {
        "call_type": "acompletion",
        "proxy_server_request": asked,
        "response": said,
    },
}


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_every_request_and_response_is_read_in_every_envelope(tmp_path, envelope):
    pairs = [(asked, said) for asked in REQUESTS.values() for said in RESPONSES.values()]
    rows = jsonl(*(ENVELOPES[envelope](*pair) for pair in pairs))
    assert read(save(tmp_path / "log.jsonl", rows)).records == [twin("chat")] * len(pairs)


def test_the_tools_on_offer_are_read_from_opentelemetry(tmp_path):
    [tool] = twin("call")["tools"]
    call = {"type": "tool_call", "id": "c1", "name": "track", "arguments": {"parcel": 41}}
    attributes = {
        "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": ASKED}]}],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [call]}],
        "gen_ai.tool.definitions": [{"type": "function", **tool["function"]}],
    }
    span = {"context": {}, "attributes": {key: as_text(v) for key, v in attributes.items()}}
    assert read(save(tmp_path / "spans.jsonl", jsonl(span))).records == [twin("call")]


@pytest.mark.parametrize(
    "row",
    [generation({"state": {"secret": 1}}, SAID), generation(ASKED, {"state": ["secret"]})],
    ids=["prompt", "answer"],
)
def test_an_object_that_is_not_understood_is_never_trained_as_text(tmp_path, row):
    [problem] = problems(save(tmp_path / "log.jsonl", jsonl(row)))
    assert "no known API" in problem.message
    assert "secret" not in repr(problem)


def test_entries_that_are_left_out_are_counted(tmp_path):
    whole = generation(ASKED, SAID, id="o1")
    rows = [whole, whole, whole | {"type": "SPAN"}, whole | {"level": "ERROR"}]
    found = read(save(tmp_path / "log.jsonl", jsonl(*rows)))
    assert found.records == [exchange(ASKED, SAID)]
    assert sorted(notice.split(",")[0] for notice in found.notices) == [
        "left out 1 of the log's entries",
        "left out 2 of the log's entries",
    ]


@pytest.mark.parametrize(
    ("case", "prompt", "completion"),
    [
        ("label-studio", "data.question", "annotations.0.result.0.value.text.0"),
        ("argilla", "fields.question", "responses.answer.0.value"),
    ],
)
def test_columns_take_dotted_paths(case, prompt, completion):
    found = read(CASES / f"{case}.json", columns={"prompt": prompt, "completion": completion})
    assert found.records == [exchange(ASKED, SAID)]


def test_an_answer_that_is_an_object_is_its_compact_json(tmp_path):
    row = {"question": ASKED, "answer": {"city": "Köln", "late": True, "days": [2]}}
    [record] = read(save(tmp_path / "rows.jsonl", jsonl(row))).records
    assert record == exchange(ASKED, '{"city":"Köln","late":true,"days":[2]}')


def test_a_dataset_has_no_need_of_a_logs_times_and_says_why_none_of_it_is_left(tmp_path):
    row = generation(ASKED, SAID, startTime="02/03/2026")
    assert read(save(tmp_path / "log.jsonl", jsonl(row))).records == [exchange(ASKED, SAID)]
    [problem] = problems(save(tmp_path / "log.jsonl", jsonl(row | {"type": "SPAN"})))
    assert "are no call of a chat model" in problem.message


def test_naming_a_logs_columns_reads_its_json_answers_and_still_no_envelope_or_failure(tmp_path):
    rows = [
        generation(ASKED, '{"city":"Leeds"}'),
        generation(as_text([USER]), as_text(ANSWER)),
        generation(ASKED, "Rate limit exceeded", level="ERROR"),
        generation("Run it", "SELECT 1", type="SPAN"),
    ]
    path = save(tmp_path / "log.jsonl", jsonl(*rows))
    found = read(path, columns={"prompt": "input", "completion": "output"})
    assert found.records == [exchange(ASKED, '{"city":"Leeds"}'), exchange(ASKED, SAID)]
    assert found.notices[0].startswith("left out 2 of the log's entries")


@pytest.mark.parametrize("output", [as_text(RESPONSES["chat"])[:50], repr(RESPONSES["chat"])])
def test_half_a_response_is_not_trained_as_text(tmp_path, output):
    [problem] = problems(save(tmp_path / "log.jsonl", jsonl(generation(ASKED, output))))
    assert "no known API" in problem.message


def test_openllmetrys_thinking_and_parts_are_read_as_one_answer(tmp_path):
    attributes = {
        "prompt.0.content": as_text([{"text": ASKED, "type": "text"}]),
        "completion.0.role": "thinking",
        "completion.0.content": "Hm.",
        "completion.1.role": "assistant",
        "completion.1.content": SAID,
    }
    span = {"context": {}, "attributes": {f"gen_ai.{k}": v for k, v in attributes.items()}}
    [record] = read(save(tmp_path / "spans.jsonl", jsonl(span))).records
    assert record == {"messages": [USER, ANSWER | {"reasoning_content": "Hm."}]}


HALF_A_CALL = {"tool_calls": [{"function": {"name": "track", "arguments": '{"par'}}]}


@pytest.mark.parametrize(
    "output",
    [
        {"candidates": [RESPONSES["gemini"]["candidates"][0] | {"finishReason": "RECITATION"}]},
        RESPONSES["anthropic"] | {"stop_reason": "refusal"},
        RESPONSES["responses"] | {"status": "failed"},
        {"type": "ai", "content": SAID, "response_metadata": {"done_reason": "length"}},
        {"message": ANSWER, "done": True, "done_reason": "length"},
        {"choices": [{"message": HALF_A_CALL, "finish_reason": "length"}]},
        "{'object': ...truncated by litellm, this logger does not support large content",
    ],
)
def test_every_way_of_being_cut_off_is_dropped(tmp_path, output):
    rows = jsonl(generation(ASKED, SAID), generation("And 42?", output))
    assert read(save(tmp_path / "log.jsonl", rows), drop="cutOff").records == [
        exchange(ASKED, SAID)
    ]
