"""Every layout becomes the one record model."""

import json

import pytest

from tests.records.reading import exchange, jsonl, problems, read, save, turn

SYSTEM, USER, ANSWER = turn("system", "Be brief."), turn("user", "Why?"), turn("assistant", "So.")
WORSE = turn("assistant", "No.")
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"z": {}, "a": {}}}}
CALL = {"name": "weather", "arguments": {"z": 1.5, "a": 10**30}}
AS_TEXT = CALL | {"arguments": json.dumps(CALL["arguments"])}


@pytest.fixture
def file_of(tmp_path):
    return lambda *rows: save(tmp_path / "rows.jsonl", jsonl(*rows))


def said(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, ANSWER], "id": 7, "prompt": "Why?"},
        {"messages": [{"content": "Why?", "role": "Human"}, ANSWER | {"weight": 1, "name": None}]},
        {"messages": [turn("user", [{"type": "text", "text": t} for t in ("Wh", "y?")]), ANSWER]},
        {"messages": json.dumps([USER, ANSWER]), "tools": []},
        {"messages": [USER, ANSWER], "problem": "Why?", "solution": "Thus.", "answer": "1"},
        {"messages": [USER], "response": "So."},
        {"conversations": said(("human", "Why?"), ("gpt", "So.")), "system": "", "tools": "[]"},
        {"instruction": "Why?", "input": "", "output": "So.", "history": [], "text": "### ..."},
        {"instruction": "Why?", "context": float("nan"), "response": "So."},
        {"prompt": "Why?", "completion": "So."},
        {"prompt": [USER], "completion": [ANSWER]},
        {"prompt": "Why?", "completion": [USER, ANSWER]},
        {"Question": "Why?", "Answer ": "So.", "user": 41, "label": "science"},
        {"input": "Why?", "output": "So."},
    ],
)
def test_one_exchange_is_the_same_bytes_in_every_layout(file_of, row):
    assert read(file_of(row)).snapshot == (
        b'{"messages":[{"role":"user","content":"Why?"},{"role":"assistant","content":"So."}]}\n'
    )


def test_alpaca_has_a_system_prompt_a_history_and_an_input(file_of):
    row = {"instruction": "Add", "input": "1 2", "output": "3", "system": "Be brief."}
    [record] = read(file_of(row | {"history": [["Why?", "So."]]})).records
    assert record["messages"] == [SYSTEM, USER, ANSWER, *exchange("Add\n\n1 2", "3")["messages"]]


def calling(**keys):
    return [USER, turn("assistant", None, **keys), turn("tool", '{"c": 21}'), ANSWER]


@pytest.mark.parametrize(
    "row",
    [
        {
            "messages": calling(tool_calls=[{"type": "function", "function": CALL}]),
            "tools": [{"type": "function", "function": WEATHER}],
        },
        {"messages": calling(tool_calls=[{"function": AS_TEXT}]), "tools": [WEATHER]},
        {"messages": calling(function_call=AS_TEXT), "functions": [WEATHER]},
        {
            "conversations": said(
                ("human", "Why?"),
                ("function_call", json.dumps(CALL)),
                ("observation", {"c": 21}),
                ("gpt", "So."),
            ),
            "tools": json.dumps([WEATHER]),
        },
    ],
)
def test_a_tool_call_is_the_same_bytes_however_it_was_saved(file_of, row):
    assert read(file_of(row)).snapshot.decode() == (
        '{"messages":[{"role":"user","content":"Why?"},{"role":"assistant","content":"",'
        '"tool_calls":[{"type":"function","function":{"name":"weather","arguments":'
        '{"z":1.5,"a":1000000000000000000000000000000}}}]},'
        '{"role":"tool","content":"{\\"c\\": 21}"},{"role":"assistant","content":"So."}],'
        '"tools":[{"type":"function","function":{"name":"weather","parameters":'
        '{"type":"object","properties":{"z":{},"a":{}}}}}]}\n'
    )


def test_the_ids_that_tie_a_result_to_its_call_are_kept(file_of):
    asked = turn("assistant", "", tool_calls=[{"type": "function", "function": CALL, "id": "c1"}])
    messages = [USER, asked, turn("tool", "21", tool_call_id="c1", name="weather"), ANSWER]
    assert read(file_of({"messages": messages})).records == [{"messages": messages}]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Why?", "chosen": "So.", "rejected": "No."},
        {"prompt": [USER], "chosen": [ANSWER], "rejected": [WORSE]},
        {"prompt": "Why?", "chosen": [USER, ANSWER], "rejected": [USER, WORSE], "messages": []},
        {"question": "Why?", "chosen": [USER, ANSWER], "rejected": "No."},
        {"chosen": [USER, ANSWER], "rejected": [USER, WORSE]},
        {
            "chosen": "\n\nHuman: Why?\n\nAssistant: So.",
            "rejected": "\n\nHuman: Why?\n\nAssistant: No.",
        },
        {"chosen": json.dumps([USER, ANSWER]), "rejected": json.dumps([USER, WORSE])},
        {"conversations": said(("human", "Why?")), "chosen": ANSWER, "rejected": WORSE},
    ],
)
def test_a_preference_pair_has_its_question_in_it_once(file_of, row):
    expected = {"messages": [USER], "chosen": [ANSWER], "rejected": [WORSE]}
    assert read(file_of(row)).records == [expected]


def test_a_pair_that_forks_early_keeps_all_its_later_turns(file_of):
    chosen, rejected = [ANSWER, USER, ANSWER], [WORSE, USER, WORSE]
    row = {"chosen": [SYSTEM, USER, *chosen], "rejected": [SYSTEM, USER, *rejected]}
    expected = {"messages": [SYSTEM, USER], "chosen": chosen, "rejected": rejected}
    assert read(file_of(row)).records == [expected]


def test_labels_are_read_however_they_are_spelt(file_of):
    rows = [{"prompt": "?", "completion": "!", "label": x} for x in (True, 0, "FALSE", " yes")]
    assert [record["label"] for record in read(file_of(*rows)).records] == [1, 0, 0, 1]


def test_a_label_that_is_a_topic_is_ignored_with_a_notice(file_of):
    found = read(file_of({"prompt": "?", "completion": "!", "label": "billing"}))
    assert found.records == [exchange("?", "!")]
    assert "`label`" in found.notices[0]


def test_text_beside_ids_and_kept_columns_is_raw_text(file_of):
    row = {"doc_id": 1, "text": "Once.", "url": "x", "Topic": "tales"}
    assert read(file_of(row), keep="topic").records == [
        {"text": "Once.", "kept": {"topic": "tales"}}
    ]


def test_named_columns_are_the_only_ones_read(file_of):
    path = file_of({"Text": "Why?", "Main Category": "So.", "system": "crm", "answer": "No."})
    columns = {"prompt": "text", "completion": "main_category"}
    assert read(path, columns=columns).records == [exchange("Why?", "So.")]


def test_kept_columns_are_text_in_an_order_of_their_own(file_of):
    path = file_of(exchange("?", "!") | {"b": 1.50, "a": ["x"]}, exchange("?", "!") | {"a": None})
    kept = [record["kept"] for record in read(path, keep=["b", "a"]).records]
    assert kept == [{"a": '["x"]', "b": "1.5"}, {"a": "", "b": ""}]
    assert read(path, keep=["b", "a"]).snapshot == read(path, keep=["a", "b"]).snapshot


def test_the_system_prompt_goes_to_rows_that_have_none(file_of):
    own = [turn("system", "Mine."), USER, ANSWER]
    records = read(file_of({"messages": [USER, ANSWER]}, {"messages": own}), system="Be brief.")
    assert records.records == [{"messages": [SYSTEM, USER, ANSWER]}, {"messages": own}]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"system": "Other."}, "system"),
        ({"keep": "regoin"}, "keep"),
        ({"sheet": "Train"}, "sheet"),
        ({"columns": {"messages": "messages", "tools": "tool"}}, "columns"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(file_of, spec, field):
    [problem] = problems(file_of({"messages": [SYSTEM, USER, ANSWER], "region": "EU"}), **spec)
    assert problem.field[:2] == ("spec", field)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [USER, turn("secret", "x")]}, "`messages[1].role` is not a known role"),
        ({"question": {"secret": 1}, "answer": "!"}, "`question`"),
        ({"question": "secret", "answer": None}, "`answer` has no value"),
        ({"question": " ", "answer": "secret"}, "`question` holds no prompt"),
        ({"question": "secret"}, "has no `messages`"),
        ({"messages": [turn("user", "secret")]}, "no assistant turn"),
        ({"messages": "[{'role': secret}]"}, "`messages` is text that is not JSON"),
        (
            {"messages": [turn("user", [{"type": "video_url"}]), ANSWER]},
            "content[0]` is not a text",
        ),
        ({"messages": [USER, ANSWER | {"weight": 0}]}, "every answer in `messages` is masked"),
        ({"messages": [USER, ANSWER | {"weight": 0.5}]}, "`messages[1].weight`"),
        ({"messages": calling(function_call={"name": "f", "arguments": "{secret"})}, "arguments`"),
        ({"messages": calling(function_call=CALL | {"arguments": '{"x": NaN}'})}, "such as NaN"),
        ({"prompt": "secret", "chosen": [USER, ANSWER], "rejected": "No."}, "another prompt"),
        ({"chosen": "secret", "rejected": "secret"}, "holds no prompt"),
        ({"messages": [ANSWER, turn("user", "secret")]}, "no assistant turn"),
        ({"instruction": "?", "output": "!", "kto_tag": "secret"}, "neither true nor false"),
        ({"text": "secret"}, "text row among conversation rows"),
        ({"prompt": "?", "completion": "secret", "label": True}, "in some rows, but not in all"),
    ],
)
def test_a_bad_row_is_named_with_its_field_and_a_fix_but_not_quoted(file_of, row, cause):
    [problem] = problems(file_of(exchange("?", "!"), row, exchange("?", "!")))
    assert problem.location.line == 2
    assert cause in problem.message
    assert problem.remedy
    assert "secret" not in repr(problem)
