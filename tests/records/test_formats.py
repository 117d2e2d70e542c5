"""Files as Windows, spreadsheets and people save them."""

import codecs
import gzip
import json
from datetime import datetime
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from soupctl_reconcilers.records.errors import ROW_LIMIT
from tests.records.reading import delimited, exchange, jsonl, problems, read, save, workbook

PAIRS = [["Où, José?", "007"], ['Say "hi";\nthen go', "1.10 €"]]
EXPECTED = [exchange(*pair) for pair in PAIRS]
TABLE = [["question", "answer"], *PAIRS]
OBJECTS = [{"question": question, "answer": answer} for question, answer in PAIRS]
CSV = delimited(TABLE).replace("\r\n", "\n")
TSV = delimited(TABLE, "\t")
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)

ORDINARY = {
    "clean.csv": CSV,
    "UPPER.CSV": CSV,
    "crlf-in-cells-too.csv": CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "marked.csv": CSV.encode("utf-8-sig"),
    "utf-16.csv": CSV.encode("utf-16"),
    "utf-16-big-endian.csv": codecs.BOM_UTF16_BE + CSV.encode("utf-16-be"),
    "windows.csv": CSV.encode("cp1252"),
    "semicolons.csv": delimited(TABLE, ";"),
    "excel-hint.csv": "sep=;\n" + delimited(TABLE, ";"),
    "title.csv": 'Support questions, "March\n,\nText\n\n' + CSV,
    "blank-rows.csv": "\n" + CSV + "\n,\n \n",
    "shouting.csv": delimited([[" Question ", "ANSWER"], *PAIRS]),
    "spaced.csv": 'question, answer\n"Où, José?", 007\n"Say ""hi"";\nthen go", "1.10 €"\n',
    "pandas-index.csv": delimited([["", *TABLE[0]], ["0", *PAIRS[0]], ["1", *PAIRS[1]]]),
    "empty-columns.csv": delimited([[*row, "", ""] for row in TABLE]),
    "joined.csv": delimited([TABLE[0], PAIRS[0], TABLE[0], PAIRS[1]]),
    "tabs.tsv": TSV,
    "excel-unicode.txt": TSV.encode("utf-16"),
    "zipped.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "clean.jsonl": JSONL,
    "escaped.ndjson": jsonl(*OBJECTS),
    "powershell.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "joined-with-marks.jsonl": "".join("\ufeff" + line for line in JSONL.splitlines(True)),
    "joined-without-newline.jsonl": JSONL.replace("}\n", "}"),
    "lines-named.json": JSONL,
    "notepad.txt": JSONL,
    "array.json": json.dumps(OBJECTS),
    "array-named.jsonl": json.dumps(OBJECTS, indent=2),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "nan-elsewhere.jsonl": jsonl(*({**row, "score": float("nan")} for row in OBJECTS)),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_records_of_a_clean_one(tmp_path, name):
    assert read(save(tmp_path / name, ORDINARY[name])).records == EXPECTED


@pytest.mark.parametrize(
    ("name", "notice"),
    [("windows.csv", "Windows-1252"), ("title.csv", "lines 1, 3"), ("joined.csv", "line 3")],
)
def test_whatever_is_assumed_or_skipped_is_mentioned(tmp_path, name, notice):
    [mentioned] = read(save(tmp_path / name, ORDINARY[name])).notices
    assert notice in mentioned


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("answer", ["déjà vu à Noël", "§¶†‰", "“Größe”"])
def test_the_encoding_is_found_however_late_the_first_accent_comes(tmp_path, encoding, answer):
    table = delimited([TABLE[0], ["?" * 2**21, "!"], ["?", answer]])
    [_, last] = read(save(tmp_path / "a.csv", table.encode(encoding))).records
    assert last == exchange("?", answer)


def test_a_stray_byte_in_an_unused_column_does_not_change_the_encoding(tmp_path):
    path = save(tmp_path / "a.csv", b"id,question,answer\n\xe9,?," + "é\n".encode())
    assert read(path).records == [exchange("?", "é")]


def test_another_encoding_and_another_format_can_be_named(tmp_path):
    path = save(tmp_path / "export", "question,answer\n何?,猫\n".encode("shift-jis"))
    assert read(path, format="csv", encoding="shift-jis").records == [exchange("何?", "猫")]


def test_a_tsv_written_without_quoting_keeps_its_quotes(tmp_path):
    path = save(tmp_path / "a.tsv", 'question\tanswer\n"Hi" she said\t"so"\n"open\tyes\n')
    assert read(path).records == [exchange('"Hi" she said', '"so"'), exchange('"open', "yes")]


def test_plain_text_has_a_row_for_each_line(tmp_path):
    path = save(tmp_path / "a.txt", "Text\r\n\r\n  One, with a comma. \r\nQuestion, answer")
    texts = [record["text"] for record in read(path).records]
    assert texts == ["Text", "  One, with a comma.", "Question, answer"]


@pytest.mark.parametrize("template", ["{}\n", "[{}]"])
@pytest.mark.parametrize("number", ["1.10", "72", "1e3", "123456789012345678901234567890", "true"])
def test_a_json_number_is_the_text_that_was_written(tmp_path, template, number):
    path = save(tmp_path / "a.json", template.format(f'{{"question": "?", "answer": {number}}}'))
    assert read(path).records == [exchange("?", number)]
    turns = json.dumps(exchange("?", "N")).replace('"N"', number)
    assert read(save(path, template.format(turns))).records == [exchange("?", number)]


def test_an_array_larger_than_the_window_keeps_count_of_its_lines(tmp_path):
    rows = [{"question": f"{n} " + "é" * 500, "answer": n / 4} for n in range(1000)]
    path = save(tmp_path / "a.json", json.dumps(rows, indent=1))
    assert read(path).records == [exchange(row["question"], str(row["answer"])) for row in rows]
    save(path, json.dumps([*rows, {"question": "?", "answer": None}], indent=1))
    assert [problem.location.line for problem in problems(path)] == [4002]


AMBIGUOUS = {
    "comma.csv": ("question,answer\na,b\nsecret, too,b\n", 3, "more cells"),
    "short.csv": ("question,answer\na,b\nsecret\n", 3, "no `answer`"),
    "quote.csv": ('question,answer\n"a\nb",c\n"secret,b\nc,d\n', 4, "opens with a quote"),
    "headless.csv": ("secret,billing\nsecret,cards\n", 1, "not a known layout"),
    "classes.csv": ("text,category\nsecret,cards\n", 1, "could be raw text"),
    "twice.csv": ("question,answer,Answer\nsecret,a,b\n", 1, "could each be"),
    "mixed.csv": ("question,answer\né,b\n".encode() + b"secret\xe9,b\n", 3, "not text in"),
    "unmarked.csv": (CSV.encode("utf-16-le"), None, "not text"),
    "wrapped.json": (json.dumps({"version": 1, "data": OBJECTS}), 1, "inside `data`"),
    "pandas.json": ('{"question": {"0": "secret"}, "answer": {"0": "b"}}', 1, "by column"),
    "unquoted.csv": ("text\nHello\nsecret, user\n", 3, "more cells"),
    "nameless.csv": (f"{'secret ' * 9},text\n", 1, "not a known layout"),
    "cut.jsonl": (JSONL + '{"question": "secret', 3, "not JSON"),
    "cut.json": (json.dumps(OBJECTS)[:-1], 1, "ends before"),
    "fenced.json": ("\n```json\n" + json.dumps(OBJECTS, indent=1), 2, "not JSON"),
    "list.jsonl": (JSONL + '["secret"]\n', 3, "not a JSON object"),
    "deep.jsonl": (JSONL + '{"a":' * 100_000, 3, "nested too deeply"),
    "half.jsonl": (jsonl({"question": "secret\ud83d", "answer": "b"}), 1, "half of a character"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], None, "cannot be read"),
    "text.xlsx": (CSV, None, "cannot be read as xlsx"),
    "text.parquet": (CSV, None, "cannot be read as parquet"),
    "old.xlsx": (b"\xd0\xcf\x11\xe0\xa1\xb1", None, "old or an encrypted"),
    "lfs.csv": ("version https://git-lfs.github.com/spec/v1\n", None, "Git LFS pointer"),
    "unknown.dat": (CSV, None, "does not say what format"),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_file_is_refused_with_its_line_and_a_fix_but_no_contents(tmp_path, name):
    data, line, cause = AMBIGUOUS[name]
    [problem] = problems(save(tmp_path / name, data))
    assert (problem.location.file, problem.location.line) == (name, line)
    assert cause in problem.message
    assert problem.remedy
    assert "secret" not in repr(problem)


@pytest.mark.parametrize(("name", "text"), [("a.csv", "question,answer\n"), ("a.jsonl", "\n")])
def test_a_dataset_with_no_rows_is_refused(tmp_path, name, text):
    assert "no rows" in problems(save(tmp_path / name, text))[0].message


def test_several_bad_rows_are_reported_at_once_up_to_a_cap(tmp_path):
    path = save(tmp_path / "a.jsonl", JSONL + jsonl({"question": "?", "answer": None}) * 50)
    *rows, last = problems(path)
    assert [problem.location.line for problem in rows] == list(range(3, 13))
    assert "stopped reading" in last.message


@pytest.mark.parametrize(
    ("name", "template"),
    [("a.jsonl", '{{"text": "{}"}}'), ("a.json", '[{{"text": "{}"}}]'), ("a.csv", 'text\n"{}"')],
)
def test_a_row_over_the_limit_is_refused_by_name(tmp_path, name, template):
    [problem] = problems(save(tmp_path / name, template.format("x" * (ROW_LIMIT + 1))))
    assert "16 MiB" in problem.message


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (72, "General", "72"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (1200, "#,##0", "1,200"),
        (0.25, "0%", "25%"),
        (True, "General", "TRUE"),
        (datetime(2024, 3, 5), "yyyy\\-mm\\-dd", "2024-03-05"),
        ("a_x000D_\nb", "General", "a\nb"),
        (None, "General", ""),
    ],
)
def test_a_spreadsheet_cell_is_the_text_that_it_shows(tmp_path, value, style, shown):
    book = workbook(Data=[["Report"], [], [None, "Question", "Answer"], [None, "?", value]])
    book["Data"]["C4"].number_format = style
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").records == [exchange("?", shown)]


@pytest.mark.parametrize(
    ("value", "cause"),
    [("=1+1", "never calculated"), ("#N/A", "error"), (datetime(2024, 1, 2), "is a date")],
)
def test_an_unsure_cell_is_refused_only_where_its_column_is_used(tmp_path, value, cause):
    book = workbook(Data=[["question", "answer", "note"], ["?", "!", value], ["?", value, ""]])
    book["Data"]["B3"].number_format = "mm-dd-yy"
    book.save(tmp_path / "a.xlsx")
    [problem] = problems(tmp_path / "a.xlsx")
    assert problem.location.line == 3
    assert "`answer`" in problem.message
    assert cause in problem.message


def test_the_one_sheet_with_rows_is_found_and_two_must_be_chosen_between(tmp_path):
    path = tmp_path / "a.xlsx"
    workbook(Notes=[["Read me"]], Empty=[], Train=TABLE).save(path)
    assert read(path).records == EXPECTED
    workbook(Train=TABLE, Test=TABLE[:2]).save(path)
    assert "`sheet`" in problems(path)[0].remedy
    assert read(path, sheet="Test").records == EXPECTED[:1]
    assert problems(path, sheet="Tset")[0].remedy == "did you mean `Test`?"


def test_parquet_adds_no_nulls_to_rows_with_different_tools(tmp_path):
    rows = [
        exchange("?", "!") | {"tools": [{"name": name, "parameters": {name: {"type": "string"}}}]}
        for name in ("city", "ticker")
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    as_json = read(save(tmp_path / "a.jsonl", jsonl(*rows)))
    assert read(tmp_path / "a.parquet").snapshot == as_json.snapshot


def test_parquet_maps_are_objects_and_uuids_are_text(tmp_path):
    table = exchange("?", "!") | {
        "key": pa.array([UUID(int=5).bytes], pa.uuid()),
        "tags": pa.array([[[("a", 1)], []]], pa.list_(pa.map_(pa.string(), pa.int8()))),
    }
    pq.write_table(pa.table(table | {"messages": [table["messages"]]}), tmp_path / "a.parquet")
    [record] = read(tmp_path / "a.parquet", keep=["key", "tags"]).records
    assert record["kept"] == {"key": str(UUID(int=5)), "tags": '[{"a": 1}, {}]'}


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (2.5, "0", "3"),
        (-2.5, "0", "-3"),
        (2.675, "0.00", "2.68"),
        (0.125, "0.00", "0.13"),
        (0.125, "0%", "13%"),
        (1.005, "0.00", "1.01"),
    ],
)
def test_a_number_is_rounded_as_excel_shows_it(tmp_path, value, form, shown):
    book = workbook(rows=[["question", "answer"], ["How much?", value]])
    book.active["B2"].number_format = form
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").records == [exchange("How much?", shown)]


@pytest.mark.parametrize("merged", ["B2:B3", "C2:C3"])
def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path, merged):
    rows = [["instruction", "input", "output"], *([ask, "Leeds.", "yes"] for ask in ("A?", "B?"))]
    book = workbook(rows=rows)
    book.active.merge_cells(merged)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").records == [
        exchange(f"{ask}\n\nLeeds.", "yes") for ask in ("A?", "B?")
    ]
