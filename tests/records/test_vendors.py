"""What each vendor exports gives the same records as its plain twin."""

import json

import pytest

from tests.records.reading import delimited, jsonl, problems, read, save, turn

SYSTEM, USER = turn("system", "Be brief."), turn("user", "Where is parcel 41?")
ANSWER, WORSE = turn("assistant", "At the depot."), turn("assistant", "No idea.")
SCHEMA = {"type": "object", "properties": {"parcel": {"type": "integer"}}, "required": ["parcel"]}
TRACK = {"name": "track", "description": "Find a parcel."}
TOOLS = [{"type": "function", "function": TRACK | {"parameters": SCHEMA}}]
ARGUMENTS, RESULT = {"parcel": 41}, '{"at": "depot"}'
CALL = {"name": "track", "arguments": ARGUMENTS}


def calling(call=CALL, **more):
    return turn("assistant", "", tool_calls=[{"type": "function", "function": call, **more}])


def texts(message):
    return [{"text": message["content"]}]


def gemini(role, *parts):
    return {"role": role, "parts": list(parts)}


def values(role, kind, value):
    return turn(role, [{"type": kind, "value": value}], loss_weight=float(role == "assistant"))


CHAT = {"messages": [SYSTEM, USER, ANSWER]}
PAIR = {"messages": [USER], "chosen": [ANSWER], "rejected": [WORSE]}
THOUGHT = {"messages": [USER, turn("assistant", "At the depot.", reasoning_content="Look.")]}
WITH_IDS = {
    "messages": [USER, calling(id="c1"), turn("tool", RESULT, tool_call_id="c1"), ANSWER],
    "tools": TOOLS,
}
WITHOUT_IDS = {"messages": [USER, calling(), turn("tool", RESULT), ANSWER], "tools": TOOLS}
GEMINI_ASKS, GEMINI_ANSWERS = gemini("user", *texts(USER)), gemini("model", *texts(ANSWER))
GEMINI_CHAT = {"systemInstruction": {"parts": texts(SYSTEM)}, "contents": [GEMINI_ASKS]}
OPENAI_REQUEST = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions"} | {
    "body": {"model": "m", "messages": [SYSTEM, USER], "max_tokens": 9}
}
OPENAI_RESULT = {"id": "r", "custom_id": "a", "error": None} | {
    "response": {"status_code": 200, "body": {"choices": [{"message": ANSWER | {"refusal": None}}]}}
}

EXPORTS = {
    "openai-preference": (
        PAIR,
        {
            "input": {"messages": [USER], "tools": [], "parallel_tool_calls": True},
            "preferred_output": [ANSWER],
            "non_preferred_output": [WORSE],
        },
    ),
    "openai-arguments-twice": (
        WITHOUT_IDS,
        WITHOUT_IDS
        | {
            "messages": [
                USER,
                calling(CALL | {"arguments": json.dumps(json.dumps(ARGUMENTS))}),
                *WITHOUT_IDS["messages"][2:],
            ]
        },
    ),
    "openai-batch": (CHAT, OPENAI_REQUEST, OPENAI_RESULT),
    "openai-batch-joined": (CHAT, OPENAI_REQUEST | OPENAI_RESULT),
    "anthropic-tools": (
        WITH_IDS,
        {
            "tools": [TRACK | {"input_schema": SCHEMA}],
            "messages": [
                USER,
                turn(
                    "assistant",
                    [{"type": "tool_use", "id": "c1", "name": "track", "input": ARGUMENTS}],
                ),
                turn("user", [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]),
                ANSWER,
            ],
        },
    ),
    "anthropic-thinking": (
        THOUGHT,
        {
            "messages": [
                USER,
                turn(
                    "assistant",
                    [
                        {"type": "thinking", "thinking": "Look.", "signature": "x"},
                        {"type": "text", "text": "At the depot."},
                    ],
                ),
            ]
        },
    ),
    "anthropic-batch": (
        CHAT,
        {
            "custom_id": "a",
            "result": {"type": "succeeded", "message": ANSWER | {"usage": {}, "stop_reason": "x"}},
        },
        {"custom_id": "a", "params": {"model": "m", "system": "Be brief.", "messages": [USER]}},
    ),
    "gemini": (CHAT, GEMINI_CHAT | {"contents": [GEMINI_ASKS, GEMINI_ANSWERS]}),
    "gemini-thought": (
        THOUGHT,
        {
            "contents": [
                GEMINI_ASKS,
                gemini("model", {"text": "Look.", "thought": True}, *texts(ANSWER)),
            ]
        },
    ),
    "gemini-tools": (
        {
            "messages": [USER, calling(), turn("tool", RESULT, name="track"), ANSWER],
            "tools": TOOLS,
        },
        {
            "contents": [
                GEMINI_ASKS,
                gemini("model", {"functionCall": {"name": "track", "args": ARGUMENTS}}),
                gemini(
                    "user", {"functionResponse": {"name": "track", "response": {"at": "depot"}}}
                ),
                GEMINI_ANSWERS,
            ],
            "tools": [
                {"functionDeclarations": [TRACK | {"parameters": SCHEMA | {"type": "OBJECT"}}]}
            ],
        },
    ),
    "gemini-preference": (
        PAIR,
        {
            "contents": [GEMINI_ASKS],
            "completions": [
                {"score": 0, "completion": gemini("model", *texts(WORSE))},
                {"score": 1, "completion": GEMINI_ANSWERS},
            ],
        },
    ),
    "gemini-batch": (
        CHAT,
        {"request": GEMINI_CHAT, "response": {"candidates": [{"content": GEMINI_ANSWERS}]}},
    ),
    "bedrock": (
        CHAT,
        {
            "schemaVersion": "bedrock-conversation-2024",
            "system": texts(SYSTEM),
            "messages": [turn("user", texts(USER)), turn("assistant", texts(ANSWER))],
        },
    ),
    "bedrock-tools": (
        WITH_IDS,
        {
            "toolConfig": {"tools": [{"toolSpec": TRACK | {"inputSchema": {"json": SCHEMA}}}]},
            "messages": [
                USER,
                turn(
                    "assistant",
                    [{"toolUse": {"toolUseId": "c1", "name": "track", "input": ARGUMENTS}}],
                ),
                turn(
                    "user",
                    [{"toolResult": {"toolUseId": "c1", "content": [{"json": {"at": "depot"}}]}}],
                ),
                ANSWER,
            ],
        },
    ),
    "bedrock-preference": (
        PAIR,
        {
            "messages": [
                USER,
                {
                    "role": "assistant",
                    "candidates": [
                        {"content": texts(ANSWER), "preferenceLabel": "preferred"},
                        {"content": texts(WORSE), "preferenceLabel": "non-preferred"},
                    ],
                },
            ]
        },
    ),
    "cohere": (
        CHAT,
        {"messages": [SYSTEM | {"role": "System"}, USER, ANSWER | {"role": "Chatbot"}]},
    ),
    "llama-factory-v1": (
        WITHOUT_IDS,
        {
            "messages": [
                values("user", "text", USER["content"]),
                values("assistant", "tool_call", json.dumps(CALL)),
                values("tool", "text", RESULT),
                values("assistant", "text", ANSWER["content"]),
            ],
            "tools": json.dumps(TOOLS),
        },
    ),
    "xlam": (
        {"messages": [USER, calling()], "tools": TOOLS},
        {
            "id": 0,
            "query": USER["content"],
            "answers": json.dumps([CALL]),
            "tools": json.dumps([TRACK | {"parameters": {"parcel": {"type": "int"}}}]),
        },
    ),
    "glaive": (
        WITHOUT_IDS | {"messages": [SYSTEM, *WITHOUT_IDS["messages"]]},
        {
            "system": f"SYSTEM: Be brief. -\n{json.dumps(TOOLS[0]['function'], indent=4)}\n",
            "chat": "USER: Where is parcel 41?\n\n\nASSISTANT: <functioncall> "
            """{"name": "track", "arguments": '{"parcel": 41}'} <|endoftext|>\n\n\n"""
            f"FUNCTION RESPONSE: {RESULT}\n\n\nASSISTANT: At the depot. <|endoftext|>\n\n\n",
        },
    ),
    "openai-responses-batch": (
        WITH_IDS | {"messages": [SYSTEM, *WITH_IDS["messages"][:-1], THOUGHT["messages"][-1]]},
        {
            "custom_id": "a",
            "url": "/v1/responses",
            "body": {
                "instructions": SYSTEM["content"],
                "tools": [{"type": "function", **TRACK, "parameters": SCHEMA}],
                "input": [
                    USER,
                    {"type": "function_call", "call_id": "c1", "name": "track"}
                    | {"arguments": json.dumps(ARGUMENTS)},
                    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
                ],
            },
        },
        {
            "custom_id": "a",
            "response": {
                "body": {
                    "status": "completed",
                    "output": [
                        {"type": "reasoning", "summary": [{"text": "Look."}]},
                        turn("assistant", [{"type": "output_text", "text": ANSWER["content"]}]),
                    ],
                }
            },
        },
    ),
    "gemini-lone-parts": (
        CHAT,
        {
            "systemInstruction": {"parts": texts(SYSTEM)[0]},
            "contents": [{"parts": texts(USER)[0]}, GEMINI_ANSWERS],
        },
    ),
    "gemini-text-input": (
        {"messages": [USER, ANSWER]},
        {"text_input": USER["content"], "output": ANSWER["content"]},
    ),
    "cohere-tool-results": (
        {"messages": [USER, calling(), turn("tool", f"[{RESULT}]"), ANSWER]},
        {
            "messages": [
                USER,
                {"role": "CHATBOT", "tool_calls": [{"name": "track", "parameters": ARGUMENTS}]},
                {"role": "TOOL", "tool_results": [{"outputs": [json.loads(RESULT)]}]},
                ANSWER,
            ]
        },
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_the_same_bytes_as_its_plain_twin(tmp_path, name):
    twin, *rows = EXPORTS[name]
    found = read(save(tmp_path / "export.jsonl", jsonl(*rows)))
    assert found.records == [twin]
    assert found.snapshot == read(save(tmp_path / "twin.jsonl", jsonl(twin))).snapshot
    assert found.notices == []


@pytest.mark.parametrize("name", ["gemini", "xlam", "glaive", "openai-preference", "bedrock"])
@pytest.mark.parametrize("write", [json.dumps, repr])
def test_an_export_may_be_saved_as_a_table(tmp_path, name, write):
    twin, row = EXPORTS[name]
    cells = [cell if isinstance(cell, str) else write(cell) for cell in row.values()]
    assert read(save(tmp_path / "export.csv", delimited([list(row), cells]))).records == [twin]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([OPENAI_REQUEST], "half of a batch"),
        ([OPENAI_REQUEST, OPENAI_RESULT | {"response": None, "error": {"code": 1}}], "failed"),
        ([{"contents": [gemini("user", {"fileData": {}}), GEMINI_ANSWERS]}], "not a text part"),
        ([{"contents": "Hello.", "topic": "greeting"}], "not a known layout"),
    ],
)
def test_what_an_export_lacks_is_named(tmp_path, rows, cause):
    assert cause in problems(save(tmp_path / "export.jsonl", jsonl(*rows)))[0].message


@pytest.mark.parametrize(
    "result",
    [
        {"body": {"choices": [{"message": ANSWER, "finish_reason": "length"}]}},
        {"body": {"output": [ANSWER], "incomplete_details": {"reason": "max_output_tokens"}}},
        {"message": ANSWER | {"usage": {}, "stop_reason": "max_tokens"}},
        {"candidates": [{"content": GEMINI_ANSWERS, "finishReason": "MAX_TOKENS"}]},
        {"output": {"message": ANSWER}, "stopReason": "max_tokens"},
    ],
)
def test_an_answer_that_was_cut_off_is_named_and_can_be_filtered_out(tmp_path, result):
    whole = {"body": {"choices": [{"message": ANSWER, "finish_reason": "stop"}]}}
    rows = (OPENAI_REQUEST | {"response": response} for response in (whole, result))
    path = save(tmp_path / "batch.jsonl", jsonl(*rows))
    [flaw] = read(path).flaws
    assert flaw.startswith("1 row whose answer was cut off, as `finish_reason` says (row 2)")
    for setting in ({"where": {"finish_reason": "stop"}}, {"drop": "cutOff"}):
        left = read(path, **setting)
        assert (left.records, left.notices, left.flaws) == ([CHAT], [], [])
