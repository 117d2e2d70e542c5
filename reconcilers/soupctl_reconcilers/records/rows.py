"""From a row of cells to a record: unwrapping, filtering, and finding its layout."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from soupctl_crds.dataset import DatasetSpec
from soupctl_reconcilers.records.columns import Columns, Layout, is_header, recognise
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.flaws import signal_in
from soupctl_reconcilers.records.layouts import to_record
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.remarks import Remarks, RowNumbers
from soupctl_reconcilers.records.selection import condition_test, misspelt
from soupctl_reconcilers.records.values import as_kept, is_absent
from soupctl_reconcilers.records.vendors import batch, unwrapper

_MOST_SCHEMAS = 1000
_MOST_VALUES, _LONGEST_VALUE = 1000, 200
_NEEDED = ("messages", "prompt", "completion", "chosen", "rejected", "text")


@dataclass(slots=True)
class _Schema:
    """What all rows with the same columns share, worked out from the first of them."""

    layout: Layout | None = None
    unwrap: Callable[[Cells], Cells | None] | None = None
    is_half: bool = False
    conditions: list[tuple[str, str | None, Callable[[str], bool]]] = field(default_factory=list)
    """Each name under `where`, with its column here and its test."""
    replacements: list[tuple[str, str]] = field(default_factory=list)
    """Each name under `replace`, with its column here."""
    signals: list[str] = field(default_factory=list)
    """The columns that may say that an answer was cut off or disliked."""
    watched: list[str] = field(default_factory=list)
    """Unused columns that have been blank so far."""
    rows: RowNumbers = field(default_factory=RowNumbers)


class RowReader:
    def __init__(self, spec: DatasetSpec, remarks: Remarks) -> None:
        self.columns: dict[str, str] = {}
        """The column that each part of a record was first taken from."""
        self.names: set[str] = set()
        """Of all the columns that were met."""
        self.filtered = 0
        self.batches = batch.Join()
        self._spec, self._remarks = spec, remarks
        self._tests = {name: condition_test(name, each) for name, each in spec.where.items()}
        self._values: dict[str, set[str]] = {name: set() for name in spec.where}
        self._drops_blanks = "blank" in spec.drop
        self._unreplaced = {(name, old) for name, pairs in spec.replace.items() for old in pairs}
        self._schemas: dict[tuple[str, ...], _Schema] = {}

    def read(self, cells: Cells) -> Record | None:
        """None for a row that `where` leaves out, or that waits for its other half."""
        remarks = self._remarks
        remarks.row += 1
        schema = self._schemas.get(tuple(cells)) or self._schema(cells)
        if schema.is_half:
            if (whole := self.batches.add(cells)) is None:
                return None
            cells, schema = whole, self._schema(whole)
        while schema.unwrap and (plain := schema.unwrap(cells)) is not None:
            cells, schema = plain, self._schema(plain)
        if schema.replacements:
            cells = self._replaced(cells, schema)
        if schema.conditions and not self._passes(cells, schema):
            self.filtered += 1
            return None
        layout = schema.layout or self._recognise(cells)
        if not (layout.completion or layout.messages or layout.chosen or layout.text):
            self._recognise(cells)  # A prompt alone is a fault among rows that have answers.
        for column in schema.signals:
            remarks.heed(column, cells[column])
        if self._drops_blanks and layout.completion and is_absent(cells[layout.completion]):
            cells[layout.completion] = ""
        if schema.watched:
            for column in schema.watched:
                remarks.unused(column, cells[column])
            schema.watched = [name for name in schema.watched if not remarks.is_settled(name)]
        if not schema.rows.total:
            self.columns = layout.parts | self.columns
        schema.rows.add(remarks.row)
        return to_record(cells, layout, remarks)

    @property
    def unused(self) -> set[str]:
        """The columns that no row so far was read from."""
        layouts = [s.layout for s in self._schemas.values() if s.layout and s.rows.total]
        unused = {name for layout in layouts for name in layout.unused}
        return unused.difference(*(layout.parts.values() for layout in layouts))

    def note_missing_columns(self) -> None:
        """Of rows that made do with a lesser column, where other rows have both."""
        for lacking, rows in self._making_do():
            self._remarks.doubts[f"with no `{lacking}`"].update(rows)

    def misspelt_values(self) -> Iterator[str]:
        for name, cells in self._values.items():
            if len(cells) < _MOST_VALUES:
                yield from misspelt(name, self._spec.where[name], cells)
        for name, old in sorted(self._unreplaced):
            yield f"`{old}` in `replace.{name}` matches no row: check its spelling and case"

    def _replaced(self, cells: Cells, schema: _Schema) -> Cells:
        for name, column in schema.replacements:
            text, pairs = as_kept(cells[column], column), self._spec.replace[name]
            if (old := text if text in pairs else text.strip()) in pairs:
                cells = {**cells, column: pairs[old]}
                self._unreplaced.discard((name, old))
        return cells

    def _making_do(self) -> Iterator[tuple[str, RowNumbers]]:
        needs = {
            names: ({schema.layout.parts.get(part, "") for part in _NEEDED} - {""}, schema.rows)
            for names, schema in self._schemas.items()
            if schema.layout and schema.rows.total
        }
        for names, (own, rows) in needs.items():
            fuller = (needed for other, (needed, _) in needs.items() if own.issubset(other))
            if lacking := set[str]().union(*fuller).difference(names):
                yield min(lacking), rows

    def _schema(self, cells: Cells) -> _Schema:
        if schema := self._schemas.get(names := tuple(cells)):
            return schema
        if cells and all(isinstance(value, dict) and "0" in value for value in cells.values()):
            remedy = 'save it by row, as pandas does with `orient="records"`'
            raise ReadError("this table is saved by column", remedy)
        schema, columns = _Schema(), Columns(names)
        schema.conditions = [(n, columns.find(n), test) for n, test in self._tests.items()]
        schema.replacements = [(n, c) for n in self._spec.replace if (c := columns.find(n))]
        with suppress(ReadError):  # It is raised again if `where` lets such a row through.
            schema.layout = recognise(names, self._spec)
            taught = {c for part, c in schema.layout.parts.items() if part != "label"}
            schema.signals = [name for name in names if signal_in(name) and name not in taught]
            heeded = {name for name in schema.signals if signal_in(name) in self._spec.drop}
            schema.watched = [name for name in schema.layout.unused if name not in heeded]
        if self._spec.columns is None or self._spec.columns.leaves_the_rest:
            schema.is_half = schema.layout is None and batch.is_half(names)
            schema.unwrap = unwrapper(cells, is_plain=schema.layout is not None)
        if len(self._schemas) < _MOST_SCHEMAS:
            self._schemas[names] = schema
            self.names.update(names)
        return schema

    def _passes(self, cells: Cells, schema: _Schema) -> bool:
        for name, column, test in schema.conditions:
            if column is None:
                self._remarks.doubt(f"with no `{name}` for `where` to go by")
            elif isinstance(cells[column], list | dict):
                message = f"`{column}` is not a single value, which `where` needs"
                raise ReadError(message, "name another column", field=("spec", "where", name))
            cell = "" if column is None else as_kept(cells[column], column)
            if len(met := self._values[name]) < _MOST_VALUES:
                met.add(cell[:_LONGEST_VALUE])
            if not test(cell):
                return False
        return True

    def _recognise(self, cells: Cells) -> Layout:
        """Raises the likeliest reason why these columns make no layout."""
        for column in filter(None, map(self.columns.get, _NEEDED)):
            if column not in cells:
                remedy = "the rows before it have one: add it, or remove the row"
                raise ReadError(f"this row has no `{column}`", remedy)
        for name, value in cells.items():
            first = value[0] if isinstance(value, list) and value else None
            is_row = isinstance(first, dict) and is_header(list(first), self._spec)
            if is_row and name.isidentifier():
                remedy = f"save that list by itself, as `jq .{name} FILE` does"
                raise ReadError(f"the rows seem to be inside `{name}`", remedy)
        return recognise(tuple(cells), self._spec)
