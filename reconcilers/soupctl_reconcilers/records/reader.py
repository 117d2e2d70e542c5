"""Reading a dataset's files into records, and gathering all that is wrong with them."""

import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import Diagnostic, Location, SoupError, suggest
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.columns import Layout, is_header, recognise
from soupctl_reconcilers.records.errors import ROW_LIMIT, Cells, ReadError, too_long
from soupctl_reconcilers.records.formats.dispatch import damaged, format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.layouts import Shape, shape_of, to_record
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.records.snapshot import Batch
from soupctl_reconcilers.records.values import as_text

MAX_PROBLEMS = 10
_BATCH_BYTES = 2**16


class Reader:
    """Reads one dataset, once. Its attributes are complete when `read` has been exhausted."""

    def __init__(self, spec: DatasetSpec) -> None:
        self.shape: Shape | None = None
        self.columns: dict[str, str] = {}
        """The column that each part of a record was first taken from."""
        self.notices: list[str] = []
        self._spec = spec
        self._system = spec.system and Message(role="system", content=as_text(spec.system, ""))
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._names: set[str] = set()
        self._unused: set[tuple[str, ...]] = {
            *((name,) for name in ("system", "sheet", "encoding") if getattr(spec, name)),
            *(("keep", name) for name in spec.keep),
            *(("columns", part) for part in (spec.columns.named if spec.columns else ())),
        }
        self._problems: list[Diagnostic] = []

    def read(self, files: Mapping[str, Path]) -> Iterator[Batch]:
        """If any row was bad, it ends in a SoupError."""
        for name, path in files.items():
            file = File(name, path, self._spec)
            try:
                yield from self._read_file(file)
            except ReadError as error:
                self._report(error, name, error.line)
            except (OSError, EOFError, UnicodeError, zlib.error) as error:
                self._report(damaged(error), name, None)
            self.notices += (f"{name} {notice}" for notice in file.notices)
        if problems := self._problems or self._unused_settings():
            raise SoupError.of(problems)
        if self.shape == "conversation" and (label := self.columns.pop("label", None)):
            self.notices.append(f"`{label}` is not true or false, so it is not taken for a label")

    def _read_file(self, file: File) -> Iterator[Batch]:
        found = format_of(file)
        if found != "parquet":
            self._unused.discard(("sheet",) if found == "xlsx" else ("encoding",))
        batch, size, number = Batch(), 0, None
        for number, cells in read_cells(file, found):
            try:
                if isinstance(cells, ReadError):
                    raise cells
                record = self._record(cells)
                line = _line(record)
            except ReadError as error:
                self._report(error, file.name, number)
                continue
            batch.records.append(record)
            batch.lines.append(line)
            if (size := size + len(line)) > _BATCH_BYTES:
                yield batch
                batch, size = Batch(), 0
        if batch.records:
            yield batch
        if number is None:
            file.notices.append("has no rows")

    def _record(self, cells: Cells) -> Record:
        record = to_record(cells, self._layouts.get(tuple(cells)) or self._recognise(cells))
        if (shape := shape_of(record)) != self.shape:
            if self.shape is not None:
                raise self._other_shape(shape)
            self.shape = shape
        if self._system and shape != "text" and record["messages"][0]["role"] != "system":
            record["messages"].insert(0, self._system)
            self._unused.discard(("system",))
        return record

    def _recognise(self, cells: Cells) -> Layout:
        names = tuple(cells)
        if cells and all(isinstance(value, dict) and "0" in value for value in cells.values()):
            remedy = 'save it by row, as pandas does with `orient="records"`'
            raise ReadError("this table is saved by column", remedy)
        try:
            layout = recognise(names, self._spec)
        except ReadError:
            needed = ("messages", "prompt", "completion", "chosen", "rejected", "text")
            for column in filter(None, map(self.columns.get, needed)):
                if column not in names:
                    remedy = "the rows before it have one: add it, or remove the row"
                    raise ReadError(f"this row has no `{column}`", remedy) from None
            _refuse_wrapper(cells, self._spec)
            raise
        if len(self._layouts) < 1000:
            self._layouts[names] = layout
            self._names.update(names)
        self.columns = layout.parts | self.columns
        self._unused -= {("columns", part) for part in layout.parts}
        self._unused -= {("keep", name) for name, column in layout.kept.items() if column}
        return layout

    def _other_shape(self, shape: Shape) -> ReadError:
        if {shape, self.shape} == {"labelled", "conversation"}:
            return ReadError(
                f"`{self.columns['label']}` is true or false in some rows, but not in all",
                "give every row one, or leave the column out by naming the others under `columns`",
            )
        return ReadError(
            f"this is a {shape} row among {self.shape} rows", "give each layout its own dataset"
        )

    def _report(self, error: ReadError, name: str, line: int | None) -> None:
        # Until one row has been understood, the same fault again is the file's and not the row's.
        repeats = self.shape is None and any(p.message == error.message for p in self._problems)
        if not repeats:
            self._problems.append(Diagnostic(error.message, error.remedy, Location(name, line)))
        if len(self._problems) == MAX_PROBLEMS or (repeats and (line or 0) > 1000):
            more = Diagnostic(f"stopped reading at line {line or 1:,}", None, Location(name))
            raise SoupError.of([*self._problems, more])

    def _unused_settings(self) -> list[Diagnostic]:
        if self.shape is None:
            remedy = "add some, or name another source"
            return [Diagnostic("the dataset has no rows", remedy, field=("spec", "source"))]
        return [self._unused_setting(*setting) for setting in sorted(self._unused)]

    def _unused_setting(self, field: str, name: str = "") -> Diagnostic:
        if name:
            column = getattr(self._spec.columns, name) if field == "columns" else name
            message, remedy = f"there is no column `{column}`", suggest(column, self._names)
            return Diagnostic(message, remedy, field=("spec", field))
        why = {
            "system": "raw text has no turns" if self.shape == "text" else "every row has its own",
            "sheet": "no source is a workbook",
            "encoding": "no source is a text file",
        }
        message = f"`{field}` would have no effect: {why[field]}"
        return Diagnostic(message, "remove it", field=("spec", field))


def _refuse_wrapper(cells: Cells, spec: DatasetSpec) -> None:
    for name, value in cells.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and name.isidentifier() and is_header(list(first), spec):
            remedy = f"save that list by itself, as `jq .{name} FILE` does"
            raise ReadError(f"the rows seem to be inside `{name}`", remedy)


def _line(record: Record) -> bytes:
    try:
        line = encode(record)
    except UnicodeError:
        raise ReadError(
            "this row has bytes that are not text in the file's encoding, or half of a character",
            "retype that character, or name the file's `encoding`",
        ) from None
    except (ValueError, TypeError, RecursionError):
        raise ReadError(
            "a tool's schema or arguments hold something that JSON cannot, such as NaN or a date",
            "write it as a string",
        ) from None
    if len(line) > ROW_LIMIT:
        raise too_long()
    return line
