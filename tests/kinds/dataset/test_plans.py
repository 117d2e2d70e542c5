"""A dataset in the workspace, as the command line shows it."""

import hashlib
import shutil
import time

import pytest

from tests.records.reading import delimited, exchange, jsonl, turn

ADDRESS = "dataset/faq"
ROWS = [[f"Question {number}?", f"Answer {number}.", "EU"] for number in range(40)]


def table(rows):
    return delimited([["question", "answer", "region"], *rows])


@pytest.fixture
def faq(workspace):
    workspace.write("data/faq.csv", table(ROWS))
    workspace.declare(ADDRESS, {"source": "data/faq.csv", "holdout": 0.25})
    return workspace


def test_show_works_before_the_first_apply(faq):
    shown = faq.show(ADDRESS)
    assert (shown["layout"], shown["rows"]) == ("conversation", 40)
    assert shown["train"]["rows"] + shown["holdout"]["rows"] == 40
    assert shown["lengths"] == [{"from": 16, "to": 31, "rows": 40}]
    assert shown["rawDigest"] == "sha256:" + hashlib.sha256(table(ROWS).encode()).hexdigest()
    faq.apply()
    snapshot = faq.blob(shown["digest"]).read_bytes()
    assert shown["digest"] == "sha256:" + hashlib.sha256(snapshot).hexdigest()


def test_another_name_format_and_ignored_column_change_nothing(faq):
    faq.apply()
    lock = faq.lock
    rows = [exchange(question, answer) | {"id": question} for question, answer, _ in ROWS]
    faq.write("export/b.jsonl", jsonl(*rows[20:]))
    faq.write("export/a.jsonl", jsonl(*rows[:20]).encode("utf-16"))
    faq.write("export/~$a.jsonl", "a lock file")
    faq.edit(ADDRESS, {"source": ["./export/a.jsonl", "export/*.jsonl"]})
    assert faq.is_settled()
    faq.apply()
    assert faq.lock == lock


@pytest.mark.parametrize(
    ("rows", "summary"),
    [
        ([*ROWS[3:], ["New?", "Yes.", "EU"], ROWS[5]], "+2 rows, -3 rows (39 in all)"),
        (ROWS[::-1], "the same rows in another order (40 in all)"),
    ],
)
def test_a_plan_counts_the_rows_added_and_removed(faq, rows, summary):
    faq.apply()
    faq.write("data/faq.csv", table(rows))
    shutil.rmtree(faq / ".soupctl/cache")
    [change] = faq.plan().json["resource_changes"]
    assert (change["work"], change["summary"]) == ("record", summary)


def test_without_the_earlier_snapshot_a_plan_gives_the_two_counts(faq):
    faq.apply()
    shutil.rmtree(faq / ".soupctl")
    faq.write("data/faq.csv", table(ROWS[:30]))
    assert faq.plan().json["resource_changes"][0]["summary"] == "30 rows (was 40)"


def test_keeping_a_column_leaves_both_splits_as_they_were(faq):
    before = faq.show(ADDRESS)
    faq.edit(ADDRESS, {"keep": "region"})
    after = faq.show(ADDRESS)
    assert after["digest"] != before["digest"]
    assert (after["train"], after["holdout"]) == (before["train"], before["holdout"])


def test_a_new_licence_is_recorded_under_the_same_identity(faq):
    faq.apply()
    faq.edit(ADDRESS, {"license": "cc-by-4.0"})
    assert faq.apply().actions == {ADDRESS: "update"}
    assert faq.entries[ADDRESS]["outputs"]["license"] == "cc-by-4.0"


def test_a_plan_opens_neither_an_unchanged_file_nor_a_heavy_library(faq):
    faq.apply()
    time.sleep(0.05)  # The cache trusts no file that is newer than a tick of the clock.
    faq.plan()
    prelude = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['arro3', 'openpyxl', 'obstore', 'huggingface_hub']))\n"
        "sys.addaudithook(lambda event, a: event == 'open' and print(a[0], file=sys.stderr))"
    )
    process = faq.spawn("plan", "--detailed-exitcode", prelude=prelude)
    _, opened = process.communicate()
    assert process.returncode == 0
    assert "soupctl.lock" in opened
    assert "faq.csv" not in opened


def test_a_lost_snapshot_is_repaired_from_the_source(faq):
    faq.apply()
    digest = faq.show(ADDRESS)["digest"]
    faq.blob(digest).unlink()
    (faq / ".soupctl/cache/blobs" / digest.removeprefix("sha256:")).write_bytes(b"damaged")
    assert faq.drift().code == 3
    faq.apply("--repair")
    assert faq.drift().code == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": "data/gone.csv"}, "data/gone.csv does not exist"),
        ({"source": "data/*.jsonl"}, "matches no file"),
        ({"source": "data"}, "is a folder"),
        ({"source": "hf://acme/faq"}, "is not a Hub dataset"),
        ({"source": "ftp://example.invalid/faq.csv"}, "is not a kind of source"),
        ({"revision": "main"}, "only a Hub dataset has revisions"),
        ({"encoding": "base64"}, "is not a text encoding"),
        ({"columns": {"completion": "answer"}}, "do not make a layout"),
        ({"keep": "regoin"}, "did you mean `region`?"),
    ],
)
def test_a_mistake_in_the_manifest_is_shown_at_its_line(faq, changes, message):
    faq.edit(ADDRESS, changes)
    result = faq.run("validate")
    assert result.code == 1
    assert message in result.text
    assert "manifests/dataset-faq.yaml:" in result.text


def test_bad_rows_in_several_files_are_shown_together(faq):
    faq.write("data/faq.csv", table([ROWS[0], ["", "secret", "EU"]]))
    faq.write("data/more.jsonl", jsonl({"messages": [turn("secret", "?")]}))
    faq.edit(ADDRESS, {"source": "data/*"})
    result = faq.run("plan")
    assert result.code == 1
    assert "data/faq.csv:3" in result.text
    assert "data/more.jsonl:1" in result.text
    assert "secret" not in result.text


FAULTY = [
    ["Hi", "Yo", ""],
    ["Long " * 20, "secret", ""],
    ["Is secret blank?", " ", ""],
    [*ROWS[0][:2], "US"],
    ["Is secret allowed?", "I'm sorry, but I can't help with that.", ""],
    ["Whose secret?", "Ask jo@example.org", "4111 1111 1111 1111"],
]


@pytest.mark.parametrize(
    ("passing", "failing", "detail"),
    [
        ({"minRows": 46}, {"minRows": 47}, "46 rows, and at least 47 needed"),
        ({"minCharacters": 4}, {"minCharacters": 5}, "under 5 characters (row 41)"),
        ({"maxCharacters": 106}, {"maxCharacters": 105}, "over 105 characters (row 42)"),
        ({"maxEmptyAnswers": 1}, {"maxEmptyAnswers": 0}, "an empty answer (row 43)"),
        ({"maxDuplicates": 1}, {"maxDuplicates": 0}, "an earlier one (row 44)"),
        ({"maxRefusals": 1}, {"maxRefusals": 0}, "for an answer (row 45)"),
        ({"forbid": ["phone", "apiKey"]}, {"forbid": "email"}, "e-mail address (row 46)"),
        ({}, {"forbid": "cardNumber"}, "card number (row 46)"),
    ],
)
def test_a_tightened_check_blocks_with_row_numbers_and_no_contents(faq, passing, failing, detail):
    faq.write("data/faq.csv", table(ROWS + FAULTY))
    faq.edit(ADDRESS, {"keep": "region", "checks": passing})
    faq.apply()
    lock = faq.lock
    faq.edit(ADDRESS, {"checks": failing})
    plan = faq.plan()
    assert plan.code == 4
    assert detail in plan.json["blocked"][0]["detail"]
    assert not any(word in plan.text for word in ("secret", "example.org", "4111 "))
    faq.apply(expect=4)
    assert faq.lock == lock


def test_a_check_lists_the_first_rows_and_counts_the_rest(faq):
    faq.write("data/faq.csv", table(ROWS * 100))
    faq.edit(ADDRESS, {"checks": {"maxDuplicates": 5}})
    first = ", ".join(map(str, range(41, 61)))
    assert f"(rows {first} and 3,940 more)" in faq.plan().json["blocked"][0]["detail"]


def test_an_empty_answer_is_mentioned_unless_it_is_the_rejected_one(faq):
    pairs = [["prompt", "chosen", "rejected"], ["A?", "Yes", ""], ["B?", "", "No"]]
    faq.write("data/faq.csv", delimited(pairs))
    [notice] = faq.plan().json["notices"]
    assert notice["detail"] == "1 row with an empty answer (row 2): set `drop: [blank]`"
