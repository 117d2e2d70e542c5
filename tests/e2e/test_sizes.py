"""Each input is just past its limit, or small and made to grow."""

import gzip
import json
import re
import shutil
import struct
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.json_answers import schema_test
from soupctl_reconcilers.records.formats import labelling
from tests.support.fixtures.servers import base_of
from tests.support.harness import cli

MIB = 1 << 20
DEEP = "[" * 100_000 + "]" * 100_000


def refusal(workspace, source=None):
    if source:
        workspace.declare("dataset/big", {"source": source})
    plan = workspace.run("plan")
    assert plan.code == 1, plan.text
    return plan.text


def workbook(path, old, new):
    book = openpyxl.Workbook()
    for row in (("prompt", "completion"), ("PROMPT", "b")):
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as saved:
        parts = {name: saved.read(name).replace(old, new) for name in saved.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as edited:
        for name, data in parts.items():
            edited.writestr(name, data)


@pytest.mark.parametrize("others", [0, 1000])
def test_a_huge_cell_in_parquet(workspace, others):
    prompts = [*map(str, range(others)), "a" * (300 if others else 17) * MIB]
    pq.write_table(
        pa.table({"prompt": prompts, "completion": ["b"] * len(prompts)}),
        workspace / "a.parquet",
        compression="zstd",
    )
    assert "over the limit of" in refusal(workspace, "a.parquet")


def test_parquet_of_large_rows_is_read_a_few_at_a_time(workspace):
    prompts = pa.DictionaryArray.from_arrays([0] * 100, ["a" * 3 * MIB])
    table = pa.table({"prompt": prompts, "completion": ["b"] * 100})
    pq.write_table(table, workspace / "a.parquet", compression="zstd", store_schema=False)
    workspace.declare("dataset/big", {"source": "a.parquet", "take": 1})
    assert workspace.plan().code == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"PROMPT", lambda: b"a" * 20 * MIB, "16 MiB"),
        (b'<row r="2"', lambda: b'<row r="2000000000"', "1,048,576 rows"),
    ],
)
def test_a_workbook(workspace, old, new, words):
    workbook(workspace / "a.xlsx", old, new())
    assert words in refusal(workspace, "a.xlsx")


@pytest.mark.parametrize(("block", "words"), [(b"\n", "50,000,000 lines"), (b"a", "16 MiB")])
def test_a_small_gzip_of_many_lines_or_one_long_one(workspace, block, words):
    (workspace / "a.txt.gz").write_bytes(gzip.compress(block * 16 * MIB) * 256)
    assert words in refusal(workspace, "a.txt.gz")


def test_a_hundred_thousand_columns(workspace):
    workspace.write("a.csv", ",".join([*(f"c{n}" for n in range(100_000)), "prompt", "completion"]))
    assert "header is over the limit of 64 KiB" in refusal(workspace, "a.csv")


def test_many_aliases_of_one_long_string(workspace):
    workspace.write("manifests/a.yaml", f"a: &a {'x' * 900_000}\nb: [{'*a, ' * 5000}]\n")
    assert "16 MiB of text" in refusal(workspace)


def merges():
    levels = (f"m{n + 1}: &m{n + 1} {{<<: [{f'*m{n}, ' * 9}]}}\n" for n in range(30))
    return f"---\nm0: &m0 {{a: b}}\n{''.join(levels)}---\n"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("README.md", merges(), "10,000 nodes"),
        ("config.json", DEEP, "100 levels"),
        ("tokenizer_config.json", DEEP, "100 levels"),
        ("model.safetensors", struct.pack("<Q", 2**60) + b"{}", "claims a header"),
    ],
    ids=range(4),
)
def test_a_models_files(declared, name, content, words):
    shutil.copytree(base_of(declared), declared / "own")
    (declared / "own" / name).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    declared.edit("model/tiny", {"source": "own"})
    assert words in refusal(declared)


def test_an_imports_config(applied):
    shutil.copytree(
        applied / "dist/router/1.0.0", applied / "vendor", ignore=shutil.ignore_patterns("*.sig")
    )
    applied.write("vendor/adapter_config.json", DEEP)
    applied.declare("adapter/deep", {"model": "tiny", "import": {"source": "vendor"}})
    assert "100 levels" in refusal(applied)


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [("soupctl.lock", 1, "128 MiB"), ("dist/router/current", 3, "no release")],
)
def test_five_gigabytes(applied, name, code, words):
    with (applied / name).open("wb") as file:
        file.truncate(5 << 30)
    plan = applied.run("plan")
    assert (plan.code, words in plan.text) == (code, True)


def test_a_pattern_that_backtracks_ends(applied):
    sentence = "This is an ordinary sentence that goes on for a good while, as they do!"
    applied.write("log.jsonl", "\n".join([json.dumps({"output": sentence + "a" * 60 + "!"})] * 60))
    watch = {"release": "router", "source": "log.jsonl", "dataset": "tickets"}
    applied.declare("monitor/live", watch | {"valid": {"pattern": r"^(\w+\s?)+$"}})
    applied.apply()
    assert applied.drift().code in (1, 3)
    applied.edit("monitor/live", {"valid.pattern": r"(a|aa|a\w)+$"})
    assert "over the limit of 2 s" in applied.drift().text


def test_a_row_of_more_cells_than_excel_has_is_refused(workspace):
    workbook(workspace / "wide.xlsx", b'<row r="2">', b'<row r="2">' + b"<c/>" * (6 * MIB))
    assert "over Excel's limit of 16,384 cells" in refusal(workspace, "wide.xlsx")


def test_sets_that_together_yield_too_much_are_refused_before_any_is_filled_in(workspace):
    hundred = [str(number) for number in range(100)]
    for number in range(11):
        model = {"kind": "Model", "metadata": {"name": f"m{number}-${{a}}-${{b}}"}}
        spec = {"matrix": {"a": hundred, "b": hundred}, "resources": [model]}
        manifest = {"apiVersion": "soupctl.dev/v1", "kind": "ManifestSet", "spec": spec}
        named = manifest | {"metadata": {"name": f"set{number}"}}
        workspace.write(f"manifests/{number}.yaml", json.dumps(named))
    assert "more than the limit of 100,000 resources" in refusal(workspace)


def test_a_config_with_too_many_datasets_is_not_converted(here):
    entries = "".join(f"- {{path: acme/data{n}, type: alpaca}}\n" for n in range(5000))
    (here / "run.yaml").write_text(f"base_model: acme/base\nadapter: lora\ndatasets:\n{entries}")
    assert "more than the limit of 200 datasets" in cli("convert", "run.yaml").err


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
def test_a_pattern_for_keys_has_the_time_limit_of_any_other(keyword):
    schema = {"patternProperties": {"^(a|a)+$": {"type": "integer"}}, keyword: False}
    conforms = schema_test(json.dumps(schema), "schema.json")
    assert list(map(conforms, ['{"aa": 1}', '{"aa": ""}', '{"b": 1}'])) == [True, False, False]
    with pytest.raises(SoupError, match="over the limit of 2 s"):
        conforms(json.dumps({"a" * 60 + "!": 1}))


@pytest.mark.parametrize("cell", ["=1", "a;=6", "a\n=4", 'a;"@b', "a\t-1", "'=1", "a;'+1", "\tx"])
def test_no_part_of_a_cell_can_be_taken_for_a_formula(cell):
    written = labelling.as_text(cell)
    assert written != cell
    assert not re.search(r"""(^|[;\t\n])[ "]*[-=+@]""", written)
    assert labelling.as_written(written) == cell
