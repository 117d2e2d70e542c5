"""CSV and TSV. The delimiter is whichever one makes the header a layout."""

import csv
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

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
    rows = _unquoted_rows if _is_unquoted(file, header) else _rows
    return named_rows(rows(file, header), header, file)


def delimited_header(file: File) -> DelimitedHeader:
    csv.field_size_limit(ROW_LIMIT)
    tabbed = file.name.lower().removesuffix(".gz").endswith((".tsv", ".tab", ".txt"))
    lines = islice(file.start().split("\n"), HEADER_WITHIN)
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
    if header.delimiter != "\t":
        return False
    try:
        deque(_rows(file, header), maxlen=0)
    except ReadError:
        below = islice(_unquoted_rows(file, header), header.line, None)
        return all(len(cells) == len(header.names) for _, cells in below if any(cells))
    return False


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
