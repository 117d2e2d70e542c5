"""Seeded properties of reading: the format never matters, and no file ends in a traceback."""

import gzip
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.records.canonical import decode, encode
from soupctl_reconcilers.records.prompts import fold
from soupctl_reconcilers.records.snapshot import falling_in
from tests.records.reading import delimited, exchange, jsonl, read, save, turn, workbook

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)

# A workbook cannot hold control characters, so they appear only in the canonical form's test.
characters = st.sampled_from(',;\t\n"\\|={[ é€') | st.characters(exclude_categories=["C"])
texts = st.text(characters, max_size=20)
prompts = texts.filter(str.strip)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, data, max_size=3)


@st.composite
def conversations(draw):
    call = {"type": "function", "function": {"name": "f", "arguments": draw(objects)}}
    turns = [
        turn("user", draw(prompts)),
        turn("assistant", draw(texts), tool_calls=[call]),
        turn("tool", draw(texts)),
        turn("assistant", draw(texts)),
    ]
    tool = {"type": "function", "function": {"name": "f", "parameters": draw(objects)}}
    return {"messages": turns, "tools": [tool]}, {"messages": turns, "tools": [tool]}


def preference(prompt, chosen, rejected):
    answers = {"chosen": [turn("assistant", chosen)], "rejected": [turn("assistant", rejected)]}
    row = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    return row, {"messages": [turn("user", prompt)], **answers}


def labelled(prompt, completion, label):
    row = {"prompt": prompt, "completion": completion, "label": label}
    return row, exchange(prompt, completion) | {"label": label}


ROWS_WITH_RECORDS = {
    "exchange": st.builds(
        lambda q, a: ({"question": q, "answer": a}, exchange(q, a)), prompts, texts
    ),
    "conversation": conversations(),
    "preference": st.builds(preference, prompts, texts, texts),
    "labelled": st.builds(labelled, prompts, texts, st.booleans()),
    "text": st.builds(lambda text: ({"text": text}, {"text": text}), prompts),
}


def every_format(folder, rows):
    names = list(rows[0])
    cells = [[v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows]
    table = [names, *cells]
    yield save(folder / "a.jsonl", jsonl(*rows))
    yield save(folder / "a.jsonl.gz", gzip.compress(jsonl(*rows).encode()))
    yield save(folder / "a.json", json.dumps(rows, indent=1, ensure_ascii=False).encode("utf-16"))
    yield save(folder / "a.csv", delimited(table))
    yield save(folder / "a.tsv.gz", gzip.compress(delimited(table, "\t").encode("utf-8-sig")))
    if len(names) > 1:
        yield save(folder / "b.csv", delimited(table, ";").encode("utf-16"))
    columns = dict(zip(names, zip(*cells, strict=True), strict=True))
    pq.write_table(pa.table({name: list(c) for name, c in columns.items()}), folder / "a.parquet")
    yield folder / "a.parquet"
    book = workbook(Data=table)
    for cell in (cell for row in book["Data"].rows for cell in row):
        cell.data_type = "s"
    book.save(folder / "a.xlsx")
    yield folder / "a.xlsx"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.mark.parametrize("layout", ROWS_WITH_RECORDS)
@seeded
@given(source=st.data())
def test_any_records_read_back_the_same_from_every_format(folder, layout, source):
    drawn = source.draw(st.lists(ROWS_WITH_RECORDS[layout], min_size=1, max_size=4))
    expected = b"".join(encode(record) for _, record in drawn)
    for path in every_format(folder, [row for row, _ in drawn]):
        assert read(path).snapshot == expected, path.name


@settings(seeded, max_examples=100)
@given(st.builds(exchange, st.text(), st.text()) | conversations().map(lambda pair: pair[1]))
def test_the_canonical_form_is_the_standard_librarys_compact_json(record):
    line = json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    assert encode(record) == line
    assert encode(decode(line)) == line


def test_every_character_is_written_as_the_standard_library_writes_it():
    text = "".join(chr(code) for code in range(0x11000) if not 0xD800 <= code <= 0xDFFF)
    assert encode({"text": text}) == f'{{"text":{json.dumps(text, ensure_ascii=False)}}}\n'.encode()


@settings(seeded, max_examples=100)
@given(st.text(" \t\n\u00a0\u2003\x1c\x85aAbßİ"), st.floats(0, 0.99))
def test_prompts_that_fold_alike_are_on_one_side_of_the_holdout(prompt, share):

    def is_held_out(record):
        return falling_in(share, [record])[0]

    assert is_held_out(exchange(prompt, "")) == is_held_out(exchange(fold(prompt), ""))


WORDS = """messages conversations prompt completion chosen rejected label history input tools system
    text role content from value tool_calls function_call function name arguments type weight user
    assistant tool""".split()  # noqa: SIM905
words = st.sampled_from(WORDS)
mangled = st.recursive(
    words | st.sampled_from([None, 1, 0.5, "", "[]", "{}", turn("user", "?"), turn("gpt", "!")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=8,
)
LAYOUTS = [["messages"], ["prompt", "completion"], ["chosen", "rejected"]]


@settings(seeded, max_examples=200)
@given(source=st.data(), needed=st.sampled_from(LAYOUTS))
def test_a_mangled_row_is_a_record_or_a_message(folder, source, needed):
    row = source.draw(st.dictionaries(words, mangled, max_size=2))
    row |= {name: source.draw(mangled) for name in needed}
    with suppress(SoupError):
        [record] = read(save(folder / "mangled.jsonl", jsonl(row))).records
        assert any(message["role"] == "user" for message in record["messages"])
