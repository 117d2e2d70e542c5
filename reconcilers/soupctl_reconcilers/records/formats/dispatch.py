"""Choosing the reader for a file."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from soupctl_crds.dataset import Format
from soupctl_crds.places import file_name
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.records.errors import ReadError, SourceRow
from soupctl_reconcilers.records.formats.delimited import delimited_header, read_delimited
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.formats.json_rows import read_json

_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".txt": "text",
}
_BY_MAGIC: dict[bytes, Format] = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}


def format_by_name(name: str) -> Format | None:
    return _BY_SUFFIX.get(PurePosixPath(file_name(name).lower().removesuffix(".gz")).suffix)


def format_of(file: File) -> Format:
    if file.magic() == b"\xd0\xcf\x11\xe0":
        remedy = "save it as .xlsx or CSV, without a password"
        raise ReadError("this is an old or an encrypted Excel workbook", remedy)
    if file.magic() == b"vers" and file.start().startswith("version https://git-lfs"):
        raise ReadError("this is a Git LFS pointer, not the data", "run `git lfs pull`")
    found = file.spec.format or _BY_MAGIC.get(file.magic()) or format_by_name(file.name)
    if found is None:
        raise ReadError(
            "the file's name does not say what format it has",
            "set `format` to `json`, `csv`, `xlsx`, `parquet` or `text`",
        )
    if found in ("xlsx", "parquet"):
        return found
    if "\0" in file.start(64):
        remedy = "remove them; if it is UTF-16 with no mark, set `encoding: utf-16-le`"
        raise ReadError("this is not text: it has NUL bytes", remedy)
    return _inside_txt(file) if found == "text" and not file.spec.format else found


def read_cells(file: File, found: Format) -> Iterator[SourceRow]:
    """Raises ReadError, and nothing else, where the file cannot be read on."""
    if found in ("xlsx", "parquet"):
        require_extra("tables", "reading Parquet or Excel")
    try:
        if found == "xlsx":
            from soupctl_reconcilers.records.formats.xlsx import read_xlsx

            yield from read_xlsx(file)
        elif found == "parquet":
            from soupctl_reconcilers.records.formats.parquet import read_parquet

            yield from read_parquet(file)
        else:
            yield from {"json": read_json, "csv": read_delimited, "text": _read_text}[found](file)
    except ReadError:
        raise
    except Exception as error:  # gzip, zipfile, openpyxl and arro3 share no base class.
        raise damaged(error, found) from None


def damaged(error: Exception, found: str = "text") -> ReadError:
    if isinstance(error, OSError) and error.strerror:
        return ReadError(f"cannot read the file: {error.strerror}", "check it, and try again")
    return ReadError(
        f"the file cannot be read as {found} ({type(error).__name__})",
        "it may be damaged or cut short: export it again",
    )


def _read_text(file: File) -> Iterator[SourceRow]:
    return ((n, {"text": line.rstrip()}) for n, line in enumerate(file.lines(), 1) if line.strip())


def _inside_txt(file: File) -> Format:
    """Excel saves its tab-delimited tables as .txt, and Notepad saves everything so."""
    if re.match(r'\s*(\[\s*)?\{\s*"', file.start()):
        return "json"
    first = file.start().lstrip().partition("\n")[0]
    if file.spec.columns or re.fullmatch(r"[\w -]{0,40}(\t[\w -]{1,40})+", first):
        return "csv"
    try:
        header = delimited_header(file)
    except ReadError:
        return "text"
    return "csv" if header.width > 1 and (header.line == 1 or header.delimiter == "\t") else "text"
