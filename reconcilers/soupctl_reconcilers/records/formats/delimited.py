"""CSV and TSV. The delimiter is whichever one makes the header a layout."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from soupctl_crds.diagnostics import some
from soupctl_reconcilers.records.errors import ROW_LIMIT, ReadError, SourceRow, too_long
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.formats.table import HEADER_WITHIN, Header, find_header, named_rows


@dataclass(frozen=True)
class DelimitedHeader(Header):
    delimiter: str
    spaced: bool
    """Typed with a space after each delimiter."""


def read_delimited(file: File) -> Iterator[SourceRow]:
    header = delimited_header(file)
    if header.delimiter == "\t" and _is_unquoted(file, header):
        return named_rows(_unquoted_rows(file, header), header, file)
    return named_rows(_watching_quotes(file, header), header, file)


def delimited_header(file: File) -> DelimitedHeader:
    csv.field_size_limit(ROW_LIMIT)
    tabbed = file.name.lower().removesuffix(".gz").endswith((".tsv", ".tab", ".txt"))
    lines = (start := file.start()).split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    if len(start) == 2**16 and len(lines[-1]) > 2**15 and not any(map(str.strip, lines[:-1])):
        raise ReadError(
            "the header is over the limit of 64 KiB",
            "keep only the columns that you need",
            len(lines),
        )
    candidates = [
        _split(line, number, delimiter)
        for number, line in enumerate(lines, 1)
        if line.strip()
        for delimiter in ("\t,;|" if tabbed else ",;\t|")
    ]
    return find_header(candidates, file.spec)


def _split(line: str, number: int, delimiter: str) -> DelimitedHeader:
    spaced = 0 < line.count(delimiter) == line.count(delimiter + " ")
    names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=spaced))
    return DelimitedHeader(number, names, delimiter, spaced)


def _is_unquoted(file: File, header: DelimitedHeader) -> bool:
    """Spreadsheets quote their TSV. Scripts often do not, and then a quote is only a quote."""
    try:
        line = next((n for n, cells in _rows(file, header) if _swallows_rows(cells, header)), None)
    except ReadError:
        return _is_whole_without_quotes(file, header)
    if line is None or not _is_whole_without_quotes(file, header):
        return False
    file.notices.append(f"has a stray quote on line {line}, so its quotes were read as text")
    return True


def _watching_quotes(file: File, header: DelimitedHeader) -> Iterator[tuple[int, list[str]]]:
    doubtful: list[int] = []
    for line, cells in _rows(file, header):
        if _swallows_rows(cells, header):
            if not doubtful and _is_whole_without_quotes(file, header):
                raise ReadError(
                    "a quote in this row joins the next lines to it, though each looks like a row",
                    'write a stray quote as "" inside a quoted cell; if it is one row, save the '
                    "file as a workbook or as JSON Lines",
                    line,
                )
            doubtful.append(line)
        yield line, cells
    if doubtful:
        file.notices.append(f"may have a stray quote that joins rows, on line {some(doubtful)}")


def _swallows_rows(cells: list[str], header: DelimitedHeader) -> bool:
    """Whether a row spans lines that each look like a whole row, and not like prose or code."""
    text = header.delimiter.join(cells)
    if text.count(header.delimiter) < len(cells) or "\n" not in text or len(header.names) < 2:
        return False
    if header.delimiter == "," and not header.spaced and re.search(r", |\d,\d{3}\b", text):
        return False
    if '"' in text:  # Whatever doubled a quote inside the cell also meant those around it.
        return False
    rows = [line.split(header.delimiter) for line in text.split("\n") if line]
    return len(rows) > 1 and all(len(row) == len(header.names) and row[0] for row in rows)


def _is_whole_without_quotes(file: File, header: DelimitedHeader) -> bool:
    below = islice(_unquoted_rows(file, header), header.line, None)
    return all(len(cells) == len(header.names) for _, cells in below if any(cells))


def _unquoted_rows(file: File, header: DelimitedHeader) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(file.lines(), 1):
        yield number, line.removesuffix("\n").split(header.delimiter)


def _rows(file: File, header: DelimitedHeader) -> Iterator[tuple[int, list[str]]]:
    yield from islice(_unquoted_rows(file, header), header.line - 1)
    lines = islice(file.lines(), header.line - 1, None)
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True
    )
    start = header.line
    try:
        for cells in reader:
            yield start, cells
            start = header.line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(start) from None
        raise ReadError(
            "a cell in this row opens with a quote, but does not end with one",
            'put quotes around the whole cell, and write each quote inside it as ""',
            start,
        ) from None
