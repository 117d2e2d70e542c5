"""Reading files straight into records, for tests that have no need of a workspace."""

import csv
import io
import json
import os
from dataclasses import dataclass
from pathlib import Path

import openpyxl
import pytest

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.records.reader import Reader
from soupctl_reconcilers.records.record import Record


@dataclass(frozen=True)
class Read:
    records: list[Record]
    snapshot: bytes
    notices: list[str]
    flaws: list[str]


def read(path: Path, **spec: object) -> Read:
    reader = Reader(DatasetSpec.model_validate({"source": path.name, **spec}))
    batches = list(reader.read({path.name: path}))
    records = [record for batch in batches for record in batch.records]
    snapshot = b"".join(b"".join(batch.lines) for batch in batches)
    flaws = list(map(str, reader.cleaner.flaws()))
    return Read(records, snapshot, reader.notices + reader.remarks.left_out(), flaws)


def problems(path: Path, **spec: object) -> tuple[Diagnostic, ...]:
    with pytest.raises(SoupError) as caught:
        read(path, **spec)
    return caught.value.diagnostics


def save(path: Path, data: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def jsonl(*rows: object) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def delimited(rows: list[list[str]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def workbook(**sheets: list[list[object]]) -> openpyxl.Workbook:
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def turn(role: str, content: str, **more: object) -> dict[str, object]:
    return {"role": role, "content": content, **more}


def exchange(prompt: str, answer: str) -> Record:
    return {"messages": [turn("user", prompt), turn("assistant", answer)]}


def public_data(name: str) -> Path:
    default = Path(__file__).parents[3] / "shared" / "data"
    path = Path(os.environ.get("SOUPCTL_PUBLIC_DATA", default), name)
    if not path.is_file():
        pytest.skip(f"set SOUPCTL_PUBLIC_DATA to a folder that holds {name}")
    return path
