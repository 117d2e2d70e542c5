"""All that a file holds is read, ignored on purpose, harmless, or named."""

import unicodedata

import pytest

from soupctl_reconcilers.records.prompts import prompt_keys
from soupctl_reconcilers.records.snapshot import falling_in
from tests.records.reading import delimited, exchange, jsonl, problems, read, save, turn

ADDRESS = "dataset/rows"
USER, ANSWER, WORSE = turn("user", "Why?"), turn("assistant", "So."), turn("assistant", "No.")
ROW = {"question": "Why?", "answer": "So."}


@pytest.fixture
def file_of(tmp_path):
    return lambda *rows: save(tmp_path / "rows.jsonl", jsonl(*rows))


@pytest.mark.parametrize("name", ["passage", "rejected_response", "paid", "anything at all"])
def test_an_unused_column_is_named_even_if_only_a_late_row_fills_it(file_of, name):
    path = file_of(ROW | {name: ""}, ROW | {name: "secret"})
    [notice] = read(path).notices
    assert f"`{name}`" in notice
    assert "secret" not in notice
    assert read(path, ignore=name).notices == []


def test_ids_and_empty_columns_are_harmless(file_of):
    assert read(file_of(ROW | {"id": 1, "docId": "a", "notes": None})).notices == []


def test_an_unused_key_of_a_turn_is_named(file_of):
    path = file_of({"messages": [USER, ANSWER | {"citations": ["a"]}]})
    assert "`citations` inside turns" in read(path).notices[0]
    assert read(path, ignore="citations").notices == []


@pytest.mark.parametrize(
    "media",
    [
        {"videos": ["a.mp4"]},
        {"audio_url": "a.wav"},
        {"scan": {"bytes": "AA", "path": None}},
        {"frames": ["clips/a.PNG"]},
    ],
)
def test_media_that_are_not_read_are_an_error_unless_ignored(file_of, media):
    path = file_of(ROW | media)
    assert "image, audio or video" in problems(path)[0].message
    assert read(path, ignore=list(media)).records == [exchange("Why?", "So.")]


@pytest.mark.parametrize(("name", "cause"), [("notse", "no column"), ("answer", "is read as")])
def test_ignore_must_name_something_that_is_left_out(file_of, name, cause):
    [problem] = problems(file_of(ROW | {"notes": "x"}), ignore=name)
    assert cause in problem.message
    assert problem.field == ("spec", "ignore", 0)


def test_a_left_out_column_is_noticed_until_it_is_ignored_and_that_replaces_nothing(workspace):
    workspace.write("rows.jsonl", jsonl(ROW | {"passage": "x"}))
    workspace.declare(ADDRESS, {"source": "rows.jsonl"})
    workspace.apply()
    assert "`passage`" in workspace.plan().text
    workspace.edit(ADDRESS, {"ignore": ["passage"]})
    assert "`passage`" not in workspace.plan().text
    assert workspace.apply().actions == {ADDRESS: "update"}


@pytest.mark.parametrize(
    "mask",
    [{"weight": 0}, {"train": False}, {"loss": "false"}, {"loss_weight": 0.0}, {"masked": True}],
)
def test_a_masked_turn_is_context(file_of, mask):
    [record] = read(file_of({"messages": [USER, WORSE | mask, USER, ANSWER]})).records
    assert record["messages"] == [USER, WORSE | {"masked": True}, USER, ANSWER]


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_is_the_same_bytes_from_a_turn_and_from_a_column(file_of, key):
    inside = read(file_of({"messages": [USER, ANSWER | {key: "Hm."}]}))
    assert inside.records == [{"messages": [USER, ANSWER | {"reasoning_content": "Hm."}]}]
    beside = read(file_of(ROW | {"why": "Hm."}), columns={"reasoning": "why"})
    assert beside.snapshot == inside.snapshot


@pytest.mark.parametrize("gap", [", ", "\n "], ids=["pandas", "numpy"])
def test_turns_that_python_printed_are_read_as_turns(tmp_path, gap):
    best = turn("assistant", 'It\'s "so".\nTruly.')
    sides = [f"[{USER!r}{gap}{answer!r}]" for answer in (best, WORSE)]
    table = delimited([["", "prompt", "chosen", "rejected"], ["0", "Why?", *sides]])
    found = read(save(tmp_path / "pairs.csv", table))
    assert found.records == [{"messages": [USER], "chosen": [best], "rejected": [WORSE]}]
    assert found.notices == []


def test_an_array_that_numpy_cut_short_is_refused(file_of):
    [problem] = problems(file_of({"messages": f"[{USER!r} ... {ANSWER!r}]"}))
    assert problem.location.line == 1


STRAY = 'prompt\tcompletion\n"Fragile\thandling\nWhere?\tdelivery\nThe 12"\tsales\nLamp\trefunds\n'


def test_a_stray_quote_swallows_no_rows(tmp_path):
    found = read(save(tmp_path / "rows.tsv", STRAY))
    assert (len(found.records), found.records[0]) == (4, exchange('"Fragile', "handling"))
    [problem] = problems(save(tmp_path / "rows.csv", STRAY.replace("\t", ",")))
    assert problem.location.line == 2


def test_rows_that_lack_what_the_others_have_are_named(file_of):
    rest = {"input": "Lamp", "output": "refunds"}
    path = file_of({"instruction": "Route."} | rest, rest, {"instruction": ""} | rest)
    assert read(path).notices == ["2 rows with no `instruction` (rows 2, 3)"]


def test_a_pair_with_equal_sides_is_named(workspace):
    pairs = [{"prompt": "Why?", "chosen": "So.", "rejected": worse} for worse in ("No.", "So. ")]
    workspace.write("rows.jsonl", jsonl(*pairs))
    workspace.declare(ADDRESS, {"source": "rows.jsonl"})
    assert "are equal (row 2)" in workspace.plan().text


def test_unicode_twins_are_one_text():

    def is_held_out(record):
        return falling_in(0.5, [record])[0]

    for number in range(50):
        one, other = (
            exchange(unicodedata.normalize(form, f"Crème {number}?"), "Yes.")
            for form in ("NFC", "NFD")
        )
        assert is_held_out(one) == is_held_out(other)
        assert list(prompt_keys(one)) == list(prompt_keys(other))


@pytest.mark.parametrize(
    ("key", "row"),
    [
        ("mask", {"messages": [USER, ANSWER | {"mask": True}]}),
        ("train_detail", {"messages": [USER, ANSWER | {"train_detail": [{"train": False}]}]}),
        ("train", {"messages": [USER, turn("assistant", [{"text": "So.", "train": False}])]}),
        ("loss_mask", {"messages": [USER, ANSWER], "loss_mask": [0, 0]}),
    ],
)
def test_a_mask_that_is_not_understood_is_an_error_unless_ignored(file_of, key, row):
    assert f"`{key}` may keep text from being trained" in problems(file_of(row))[0].message
    assert read(file_of(row), ignore=key).records == [exchange("Why?", "So.")]


@pytest.mark.parametrize(
    "cell", ['{"role": "assistant", "content": "%s"}', '[{"value": "%s", "from": "gpt"}]']
)
def test_a_pair_may_hold_its_turns_as_any_json(file_of, cell):
    [record] = read(
        file_of({"prompt": "Why?", "chosen": cell % "So.", "rejected": cell % "No."})
    ).records
    assert (record["chosen"], record["rejected"]) == ([ANSWER], [WORSE])


def test_json_that_only_resembles_a_turn_stays_an_answer(file_of):
    fare = '{"from": "Paris", "value": 3}'
    [record] = read(file_of({"prompt": "Why?", "chosen": fare, "rejected": "No."})).records
    assert record["chosen"] == [turn("assistant", fare)]


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("question,answer,note,note\nWhy?,So.,,lost\n", "`column 4`"),
        (",question,,answer\n0,Why?,lost,So.\n", "`column 3`"),
        ("question,answer,answer_idx\nWhy?,So.,2\n", "`answer_idx`"),
        ("question,input,answer\nWhy?,nan,So.\n", "printed `nan`"),
        ("question,answer\nWhy?,b'So.'\n", "Python value"),
    ],
)
def test_what_a_table_would_hide_is_named(tmp_path, table, named):
    [notice] = read(save(tmp_path / "rows.csv", table)).notices
    assert named in notice


def test_a_total_under_a_table_is_named(tmp_path):
    [notice] = read(save(tmp_path / "rows.csv", "question,answer\nWhy?,So.\nTotal,1\n")).notices
    assert notice.endswith("a total, which is read as a row: line 3")


def test_a_table_may_be_in_a_markdown_fence(tmp_path):
    found = read(save(tmp_path / "rows.csv", "```csv\nquestion,answer\nWhy?,So.\n```\n"))
    assert found.records == [exchange("Why?", "So.")]
    assert found.notices[0].endswith("skipped: lines 1, 4")
