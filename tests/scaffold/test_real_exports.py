"""`init --data` on an export as it comes: its first plan is clean, and so is the repository."""

import io

import pytest

from tests.records.reading import delimited, jsonl, save, workbook
from tests.records.test_traces import generation
from tests.scaffold.reading import specs
from tests.support.harness import Workspace, cli
from tests.support.tiny import routing_rows

ROWS = routing_rows(300)
KEY = "sk-" + "live4x" * 6


@pytest.fixture
def start(tmp_path, tiny_model):
    """Returns the workspace around a file from outside it, its Dataset, and what `init` said."""

    def run(name, content, *options):
        root, path = tmp_path / "repository", save(tmp_path / name, content)
        result = cli("init", root, "--data", path, "--model", tiny_model, *options)
        assert result.code == 0, result.text
        workspace = Workspace(root)
        assert workspace.plan().code == 0
        return workspace, specs((root / "manifests/rows.yaml").read_text())["Dataset"], result.out

    return run


def everything_in(workspace):
    return b"".join(path.read_bytes() for path in workspace.root.rglob("*") if path.is_file())


def test_it_writes_the_drop_and_replace_that_the_labels_call_for(start):
    rows = [(text, queue.title() if n % 5 == 0 else queue) for n, (text, queue) in enumerate(ROWS)]
    rows += [("Nobody has labelled this", ""), ("Either", "billing"), ("either", "access")]
    workspace, dataset, said = start("rows.csv", delimited([("text", "queue"), *rows]))
    assert dataset["drop"] == ["blank", "conflicting"]
    assert dataset["replace"] == {"queue": {queue.title(): queue for _, queue in ROWS}}
    assert "`drop` leaves out 3 rows: 1 blank, 2 conflicting" in said
    assert set(workspace.show("dataset/rows")["labels"]) == {queue for _, queue in ROWS}


def test_a_clean_file_is_copied_as_it_is_and_needs_none_of_that(start):
    table = delimited([("text", "queue", "channel"), *((*row, "web") for row in ROWS)])
    workspace, dataset, _ = start("rows.csv", table)
    assert dataset.keys() == {"source", "columns", "holdout"}
    assert (workspace / "data/rows.csv").read_bytes() == table.encode()


@pytest.mark.parametrize(("column", "people"), [("from", 300), ("Customer Email", 40)])
def test_no_address_reaches_the_repository_and_a_customers_rows_stay_together(
    start, column, people
):
    rows = ((*row, f"kim{n % people}@example.com") for n, row in enumerate(ROWS))
    options = ("--column", "prompt=text", "--column", "completion=queue")
    workspace, _, said = start("rows.csv", delimited([("text", "queue", column), *rows]), *options)
    assert b"example.com" not in everything_in(workspace)
    assert f"without the personal data in `{column}`" in said
    assert workspace.show("dataset/rows")["rows"] == 300
    assert (people == 40) == (
        f"groupBy: {column}" in (workspace / "manifests/rows.yaml").read_text()
    )


def test_of_an_object_only_the_part_that_is_read_is_copied(start):
    rows = (
        {"data": {"q": text}, "annotations": [{"by": {"email": "kim@example.com"}, "is": queue}]}
        for text, queue in ROWS
    )
    options = ("--column", "prompt=data.q", "--column", "completion=annotations.0.is")
    workspace, _, _ = start("rows.jsonl", jsonl(*rows), *options)
    assert b"example.com" not in everything_in(workspace)
    assert workspace.show("dataset/rows")["rows"] == 300


def test_a_log_is_copied_without_its_secrets_and_its_bad_answers_are_dropped(start):
    cut_off = {"choices": [{"message": {"content": "bill"}, "finish_reason": "length"}]}
    rows = [generation(*row, userId="kim0planted") for row in ROWS]
    rows += [
        generation("Is it done?", cut_off),
        generation("Is it late?", "access", metadata={"feedback": "thumbs_down"}),
        generation(f"My key is {KEY}", "access"),
    ]
    workspace, dataset, _ = start("rows.jsonl", jsonl(*rows))
    assert (sorted(dataset["drop"]), dataset["redact"]) == (["cutOff", "disliked"], ["apiKey"])
    assert workspace.show("dataset/rows")["dropped"] == {"cut off": 1, "disliked": 1}
    assert not any(text.encode() in everything_in(workspace) for text in (KEY, "kim0planted"))


def test_a_table_in_another_code_page_asks_for_its_encoding(start, tmp_path):
    table = delimited([("question", "answer"), *((f"Вопрос: {t}", q) for t, q in ROWS)])
    result = cli("init", tmp_path / "w", "--data", save(tmp_path / "a.csv", table.encode("cp1251")))
    assert (result.code, "`--encoding cp1251`" in result.err) == (1, True)
    assert start("rows.csv", table.encode("cp1251"), "--encoding", "cp1251")[1]["encoding"]


def test_the_copy_keeps_dislikes_and_the_spelling_of_numbers_and_no_key_of_a_dropped_row(start):
    lines = [
        f'{{"question": "{text}", "answer": {("1.10", "3.00")[n % 2]}, "feedback": '
        f'"{"thumbs_down" if n < 40 else "write to kim@example.com"}"}}'
        for n, (text, _) in enumerate(ROWS)
    ]
    lines.append(f'{{"question": "{KEY}", "answer": ""}}')
    workspace, _, _ = start("rows.jsonl", "\n".join(lines))
    shown = workspace.show("dataset/rows")
    assert (shown["labels"], shown["dropped"]["disliked"]) == ({"1.10": 130, "3.00": 130}, 40)
    assert not any(text.encode() in everything_in(workspace) for text in (KEY, "example.com"))


def test_a_workbooks_other_sheets_are_not_copied(start):
    book = workbook(rows=[("question", "answer"), *ROWS], people=[["kim@example.com"]])
    book.save(saved := io.BytesIO())
    assert start("rows.xlsx", saved.getvalue())[1]["source"] == "data/rows.jsonl"
