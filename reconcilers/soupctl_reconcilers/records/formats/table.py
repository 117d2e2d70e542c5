"""What delimited text and spreadsheets share: a header somewhere near the top, and rows below."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import count, some
from soupctl_reconcilers.records.columns import is_header, recognise, with_paths
from soupctl_reconcilers.records.errors import ReadError, SourceRow
from soupctl_reconcilers.records.formats import labelling
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.vendors import vendors_of

HEADER_WITHIN = 30
"""How many lines from the top a header is looked for."""
_FENCE = ["```"]
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]

    @property
    def width(self) -> int:
        return sum(1 for name in self.names if name.strip())


HeaderT = TypeVar("HeaderT", bound=Header)


def find_header(candidates: Iterable[HeaderT], spec: DatasetSpec) -> HeaderT:
    """The first that makes a layout. A lone `text` could be a title, and so comes last."""
    raw_text: list[HeaderT] = []
    wrapped: list[HeaderT] = []
    faults: list[tuple[Header, ReadError]] = []
    for candidate in candidates:
        try:
            layout = recognise(with_paths(candidate.names, spec), spec)
        except ReadError as error:
            if not spec.columns and vendors_of(candidate.names, is_plain=False):
                wrapped.append(candidate)
            faults.append((candidate, error))
        else:
            if layout.text is None or candidate.width > 1:
                return candidate
            raw_text.append(candidate)
    likely = [fault for fault in faults if fault[0].width > 1 and is_header(fault[0].names, spec)]
    if raw_text and not (likely and likely[0][0].line < raw_text[0].line):
        return raw_text[0]
    if wrapped and wrapped[0].line == faults[0][0].line:
        return wrapped[0]
    if not faults:
        raise ReadError("the file has no rows", "add some, or take it out of `source`")
    nearest, fault = (likely or faults)[0]
    raise ReadError(fault.message, fault.remedy, nearest.line, field=fault.field if likely else ())


def named_rows(
    rows: Iterable[tuple[int, Sequence[object]]], header: Header, file: File
) -> Iterator[SourceRow]:
    names = header.names
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    keys, skipped = _distinct(names[:width]), []
    last: tuple[int, Sequence[object]] = 0, [""]
    for line, cells in rows:
        if line == header.line or not _has_content(cells):
            continue
        if line < header.line or cells == names or (cells == _FENCE and width > 1):
            skipped.append(line)
        elif len(cells) > width and _has_content(cells[width:]):
            message = f"this row has more cells than the header's {count(width, 'column')}"
            remedy = "put quotes around a cell that holds the delimiter, or name every column"
            yield line, ReadError(message, remedy)
        else:
            last = line, cells
            values = map(labelling.as_written, cells) if names == labelling.HEADER else cells
            yield line, dict(zip(keys, values, strict=False))
    if _TOTAL.fullmatch(str(last[1][0]).strip()):
        file.notices.append(f"seems to end in a total, which is read as a row: line {last[0]}")
    if skipped:
        lines = "line" if len(skipped) == 1 else "lines"
        file.notices.append(f"has a title or a repeated header, skipped: {lines} {some(skipped)}")


def _distinct(names: list[str]) -> list[str]:
    """A column that repeats an earlier name, or has none, goes by its place."""
    return [
        name if at == 0 or (name.strip() and name not in names[:at]) else f"column {at + 1}"
        for at, name in enumerate(names)
    ]


def _has_content(cells: Sequence[object]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)
