"""Excel workbooks. A cell is read as the text that it shows, or refused where that is unsure."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import islice, zip_longest
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from soupctl_crds.diagnostics import some, suggest
from soupctl_reconcilers.records.errors import ROW_LIMIT, ReadError, SourceRow, too_long
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.formats.table import HEADER_WITHIN, Header, find_header, named_rows

_MAX_ROWS, _MAX_SHEET, _MAX_PART = 2**20, 2**31, 2**28
_MERGED = re.compile(rb"mergeCell [^<>]*?ref=.([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})")
_MAX_CELLS = 2**14
_ROW, _CELL = re.compile(rb"<(?:\w+:)?row\b"), re.compile(rb"<(?:\w+:)?c[\s/>]")
_AS_EXCEL = Context(prec=600, rounding=ROUND_HALF_UP)
Line = tuple[int, list[str | ReadError]]
_AS_TEXT = "format the column as Text and enter it again, or save the sheet as CSV"


def read_xlsx(file: File) -> Iterator[SourceRow]:
    with _opened(file) as (values, formulas):
        title, header = _choose_sheet(values, formulas, file)
        rows = _rows(values[title], formulas[title], len(header.names))
        yield from named_rows(_filled_down(rows, _merged(values[title], file)), header, file)


def has_other_sheets(file: File) -> bool:
    with _opened(file) as (values, _):
        return len(values.sheetnames) > 1


def likely_header(file: File) -> list[str]:
    """For a workbook with no known layout: the first of the fullest rows atop its first table."""
    with _opened(file) as (values, formulas):
        for title in _titles(values, file):
            top = islice(_rows(values[title], formulas[title], 0), HEADER_WITHIN)
            rows = ([str(cell) for cell in cells if str(cell).strip()] for _, cells in top)
            if len(names := max(rows, key=len, default=[])) > 1:
                return names
    return []


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    """The workbook twice: with its values, and with its formulas."""
    _require_bounded(file)
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        file.path.open("rb") as data,
        closing(load_workbook(data, read_only=True, data_only=True)) as values,
        closing(load_workbook(data, read_only=True)) as formulas,
    ):
        yield values, formulas


def _require_bounded(file: File) -> None:
    """openpyxl holds all parts but the sheets in memory, and reads each cell whole."""
    with ZipFile(file.path) as book:
        for part in (part for part in book.infolist() if part.file_size > ROW_LIMIT):
            with book.open(part) as xml:
                unbroken = cells = 0
                while block := xml.read(2**20):
                    if (unbroken := 0 if b"<" in block else unbroken + len(block)) > ROW_LIMIT:
                        raise too_long()
                    is_one_row = not _ROW.search(block)
                    if (
                        cells := cells + len(_CELL.findall(block)) if is_one_row else 0
                    ) > _MAX_CELLS:
                        message = f"a row is over Excel's limit of {_MAX_CELLS:,} cells"
                        raise ReadError(message, "save it again")
                    if xml.tell() > (
                        limit := _MAX_SHEET if "worksheets/" in part.filename else _MAX_PART
                    ):
                        raise ReadError(
                            f"a part of the workbook is over the limit of {limit >> 20:,} MiB",
                            "save it as CSV",
                        )


def _titles(book: Any, file: File) -> list[str]:
    if (wanted := file.spec.sheet) is None:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if wanted not in (every := [sheet.title for sheet in book.worksheets]):
        raise ReadError(f"the workbook has no sheet `{wanted}`", suggest(wanted, every))
    return [wanted]


def _choose_sheet(values: Any, formulas: Any, file: File) -> tuple[str, Header]:
    headers, faults = {}, []
    for title in _titles(values, file):
        top = islice(_rows(values[title], formulas[title], 0), HEADER_WITHIN)
        candidates = [Header(line, list(map(str, cells))) for line, cells in top if any(cells)]
        try:
            headers[title] = find_header(candidates, file.spec)
        except ReadError as error:
            faults.append(error)
    if len(headers) > 1:
        listed = some(f"`{title}`" for title in headers)
        raise ReadError(f"several sheets have rows: {listed}", "choose one with `sheet`")
    if not headers:
        raise max(faults, key=lambda fault: fault.line is not None)
    if any(fault.line for fault in faults):
        file.notices.append(f"has other sheets than `{next(iter(headers))}`, which were not read")
    return headers.popitem()


def _rows(values: Any, formulas: Any, width: int) -> Iterator[Line]:
    # Some programs state a sheet's size wrongly, and rows beyond it would go unread.
    values.reset_dimensions()
    formulas.reset_dimensions()
    for line, pair in enumerate(zip_longest(values.rows, formulas.rows, fillvalue=()), 1):
        if line > _MAX_ROWS:
            raise ReadError(
                f"the sheet is over Excel's limit of {_MAX_ROWS:,} rows", "save it again"
            )
        cells = [_shown(cell, formula) for cell, formula in zip(*pair, strict=True)]
        yield line, [*cells, *[""] * (width - len(cells))]


def _merged(sheet: Any, file: File) -> dict[int, list[tuple[int, int]]]:
    """Return the column and the last line of each merged range, by its first line.

    They are listed after the cells, and openpyxl passes over them when it streams.
    """
    ranges, tail = defaultdict(list), b""
    with ZipFile(file.path) as book, book.open(sheet._worksheet_path) as xml:
        while block := xml.read(2**20):
            whole, _, tail = (tail + block).rpartition(b">")
            for reference in _MERGED.findall(whole):
                column, first, _, last = range_boundaries(reference.decode())
                ranges[first].append((column - 1, last))
    return ranges


def _filled_down(rows: Iterator[Line], merged: dict[int, list[tuple[int, int]]]) -> Iterator[Line]:
    """Only the first cell of a merged range has its value, though it shows in every row."""
    shown: dict[int, tuple[int, str | ReadError]] = {}
    for line, cells in rows:
        for column, (last, value) in shown.items() if any(cells) else ():
            if line <= last and column < len(cells):
                cells[column] = value
        shown |= {at: (last, cells[at]) for at, last in merged.get(line, ()) if at < len(cells)}
        yield line, cells


def _shown(cell: Any, formula: Any) -> str | ReadError:
    """An error stands in for the cell, and counts only if its column is used."""
    value = cell.value
    if value is None:
        if formula.data_type == "f" and cell.data_type == "n":
            remedy = "open and save the workbook in a spreadsheet program, or store it as text"
            return ReadError("is a formula that was never calculated", remedy)
        return ""
    if cell.data_type == "e":
        return ReadError("is a formula's error", "mend the formula")
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    style = cell.number_format.replace("\\", "").lower()
    if isinstance(value, int | float):
        return _number(value, style)
    if isinstance(value, datetime) and style in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"):
        return value.isoformat(" ", "seconds")[: len(style)]
    return ReadError("is a date or a time, whose text depends on who opens the workbook", _AS_TEXT)


def _number(value: float, style: str) -> str | ReadError:
    if style in ("general", "@"):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if plain := re.fullmatch(r"(#,##)?(0+)(?:\.(0+))?(%?)", style):
        grouped, _, decimals, percent = plain.groups("")
        # Excel rounds the 15 digits that it keeps, and rounds halves away from zero.
        number = Decimal(f"{value:.15g}").scaleb(2 if percent else 0)
        number = number.quantize(Decimal(1).scaleb(-len(decimals)), context=_AS_EXCEL) or abs(
            0 * number
        )
        width = 0 if grouped else len(style) - len(percent) + (number < 0)
        return format(number, f"0{width or ''}{grouped and ','}.{len(decimals)}f") + percent
    return ReadError("is a number whose text depends on who opens the workbook", _AS_TEXT)
