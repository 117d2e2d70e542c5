"""Reading a dataset's files into records, and gathering all that is wrong with them."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import Diagnostic, Location, SoupError, count, suggest
from soupctl_crds.holdout import Holdout
from soupctl_reconcilers.records.attachments import Attachments
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.cleaning import Cleaner
from soupctl_reconcilers.records.columns import named_columns
from soupctl_reconcilers.records.errors import ROW_LIMIT, ReadError, too_long
from soupctl_reconcilers.records.exchanges import Exchanges
from soupctl_reconcilers.records.formats.dispatch import damaged, format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.holdout import as_stored, split
from soupctl_reconcilers.records.layouts import Shape, shape_of
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.rows import RowReader
from soupctl_reconcilers.records.selection import take
from soupctl_reconcilers.records.snapshot import Batch, batched
from soupctl_reconcilers.records.values import as_text, plain_name

MAX_PROBLEMS = 10
_UNREASONED = ("preference", "text")


class Reader:
    """Reads one dataset, once. Its attributes are complete when `read` has been exhausted."""

    def __init__(self, spec: DatasetSpec, attachments: Attachments | None = None) -> None:
        self.shape: Shape | None = None
        self.notices: list[str] = []
        self.remarks = Remarks(spec.ignore)
        self.attachments = self.remarks.attachments = attachments or Attachments()
        self._spec = spec
        self._rows = RowReader(spec, self.remarks)
        self._system = spec.system and Message(role="system", content=as_text(spec.system, ""))
        self._exchanges = Exchanges(spec, self.remarks)
        self.cleaner = Cleaner(spec, self.remarks)
        self._line: int | None = None
        self._first_row: tuple[str, int | None] = ("", None)
        self._idle = {name for name in ("system", "sheet", "encoding") if getattr(spec, name)}
        self._problems: list[Diagnostic] = []

    @property
    def columns(self) -> dict[str, str]:
        return self._rows.columns

    @property
    def unused(self) -> set[str]:
        return self._rows.unused

    @property
    def has_logs(self) -> bool:
        """Whether any row so far is from a production log."""
        return self._exchanges.has_logs

    def read(self, files: Mapping[str, Path]) -> Iterator[Batch]:
        """If any row was bad, it ends in a SoupError."""
        for name, path in files.items():
            file = File(name, path, self._spec, self.remarks)
            try:
                yield from batched(self._read_file(file))
            except ReadError as error:
                self._report(error, name, error.line)
            except (OSError, EOFError, UnicodeError, zlib.error) as error:
                self._report(damaged(error), name, None)
            self.notices += (f"{name} {notice}" for notice in file.notices)
        if self._problems:
            raise self._failure()
        label = self.columns.pop("label", None) if self.shape == "conversation" else None
        if problems := [*self._misnamed_columns()] or [*self._idle_settings()]:
            raise SoupError.of(problems)
        is_heeded = "disliked" in self._spec.drop or label in self._spec.extra_columns
        if label and not (is_heeded or self.remarks.excuses(label)):
            self.notices.append(f"`{label}` is not true or false, so it is not taken for a label")
        if waiting := len(self._rows.batches.waiting):
            self.notices.append(f"left out {count(waiting, 'row')} whose `custom_id` has no match")
        self.notices += self._exchanges.notices()
        self.notices += self._rows.misspelt_values()
        self._rows.note_missing_columns()
        self.notices += (rows.describe(fault) for fault, rows in self.remarks.doubts.items())

    def selected(self, batches: Iterator[Batch], spools: Path) -> Iterator[Batch]:
        """Apply to what `read` yields the settings that must see every row, in a folder."""
        spec = self._spec
        if "conflicting" in spec.drop:
            batches = self.cleaner.without_conflicts(batches, spools / "drop")
        if spec.take:
            batches = take(batches, spec.take, spools / "take")
        if isinstance(spec.holdout, Holdout):
            batches = split(batches, spec, spools / "holdout", self.notices)
        return batches

    def places(self, files: Mapping[str, Path]) -> Iterator[tuple[Location, Record]]:
        """Each record, with the file and the line that it comes from."""
        for name, path in files.items():
            for record, _ in self._read_file(File(name, path, self._spec, self.remarks)):
                yield Location(name, self._line), as_stored(record, self._spec)

    def _read_file(self, file: File) -> Iterator[tuple[Record, bytes]]:
        found = format_of(file)
        self.attachments.read_beside(file.name, file.path)
        if found != "parquet":
            self._idle.discard("sheet" if found == "xlsx" else "encoding")
        read, cleaner, signals, number = self._rows.read, self.cleaner, self.remarks.signals, None
        for number, cells in read_cells(file, found):
            self._line = number
            signals.clear()
            try:
                if isinstance(cells, ReadError):
                    raise cells
                for row in self._exchanges.rows(cells):
                    signals.clear()
                    if (record := read(row)) is None:
                        continue
                    if self._system and "messages" in record:
                        self._add_system(record["messages"], self._system)
                    line = _line(record)
                    if signals or cleaner.is_asked:
                        if (cleaned := cleaner.clean(record, line)) is None:
                            continue
                        record, line = cleaned
                    if shape_of(record) != self.shape:
                        self._take_shape(shape_of(record), file.name, number)
                    yield record, line
            except ReadError as error:
                if "cutOff" in signals and "cutOff" in self._spec.drop:  # Such as half a call.
                    cleaner.dropped["cutOff"] += 1
                else:
                    self._report(error, file.name, number)
        if number is None:
            file.notices.append("has no rows")

    def _add_system(self, turns: list[Message], system: Message) -> None:
        if turns[0]["role"] != "system":
            turns.insert(0, system)
            self._idle.discard("system")

    def _take_shape(self, shape: Shape, name: str, line: int | None) -> None:
        if {shape, self.shape} == {"prompts", "conversation"}:
            message = "this row has no assistant turn after its prompt, and other rows have one"
            place, self.shape = (
                (name, line) if shape == "prompts" else self._first_row,
                "conversation",
            )
            self._report(ReadError(message, "add the answer, or remove the row"), *place)
            return
        if {shape, self.shape} == {"labelled", "conversation"}:
            raise ReadError(
                f"`{self.columns['label']}` is true or false in some rows, but not in all",
                "give every row one, or leave the column out by naming the others under `columns`",
            )
        if self.shape is not None:
            raise ReadError(
                f"this is a {shape} row among {self.shape} rows", "give each layout its own dataset"
            )
        self.shape, self._first_row = shape, (name, line)

    def _report(self, error: ReadError, name: str, line: int | None) -> None:
        # Until one row has been understood, the same fault again is the file's and not the row's.
        repeats = self.shape is None and any(p.message == error.message for p in self._problems)
        if not repeats:
            place = Location(name, line)
            self._problems.append(Diagnostic(error.message, error.remedy, place, field=error.field))
        if len(self._problems) == MAX_PROBLEMS or (repeats and (line or 0) > 1000):
            more = Diagnostic(f"stopped reading at line {line or 1:,}", None, Location(name))
            raise self._failure(more)

    def _failure(self, *more: Diagnostic) -> SoupError:
        if self.shape is None and all(problem.field for problem in self._problems):
            return SoupError.of(
                replace(problem, message=f"{problem.location}: {problem.message}", location=None)
                for problem in self._problems
            )
        return SoupError.of([*self._problems, *more])

    def _misnamed_columns(self) -> Iterator[Diagnostic]:
        names = self._rows.names
        met = set(map(plain_name, names))
        for field, name in named_columns(self._spec).items() if names else ():
            if plain_name(name) in met:
                continue
            if field[0] == "promptTemplate" and not get_close_matches(name, names, cutoff=0.75):
                self.notices.append(f"no row has `{name}`, so one `promptTemplate` is never used")
            else:
                message = f"there is no column `{name}`"
                yield Diagnostic(message, suggest(name, names), field=("spec", *field))
        parts = {plain_name(column): part for part, column in self.columns.items()}
        if "messages" in self.columns:  # It is read only where the turns lack their answer.
            parts.pop(plain_name(self.columns.get("completion", "")), None)
        met |= set(map(plain_name, self.remarks.keys))
        for index, name in enumerate(self._spec.ignore if self.shape else ()):
            field = ("spec", "ignore", index)
            if part := parts.get(plain_name(name)):
                remedy = "to leave it out, name the others under `columns`"
                yield Diagnostic(f"`{name}` is read as the {part}", remedy, field=field)
            elif plain_name(name) not in met:
                remedy = suggest(name, names | self.remarks.keys)
                yield Diagnostic(f"there is no column `{name}`", remedy, field=field)

    def _idle_settings(self) -> Iterator[Diagnostic]:
        if self.shape is None:
            yield self._why_empty()
            return
        why = {
            "system": "raw text has no turns" if self.shape == "text" else "every row has its own",
            "sheet": "no source is a workbook",
            "encoding": "no source is a text file",
        }
        for name in sorted(self._idle):
            message = f"`{name}` would have no effect: {why[name]}"
            yield Diagnostic(message, "remove it", field=("spec", name))
        if "conflicting" in self._spec.drop and self.shape != "conversation":
            message = f"`conflicting` would have no effect on {self.shape} rows"
            yield Diagnostic(message, "remove it", field=("spec", "drop"))
        others = {
            name for field, name in named_columns(self._spec).items() if field[0] != "replace"
        }
        read = set(map(plain_name, [*others, *self.columns.values()]))
        for name in (name for name in self._spec.replace if plain_name(name) not in read):
            message = f"`replace.{name}` would have no effect: that column is not read"
            yield Diagnostic(message, "remove it", field=("spec", "replace", name))
        if self._spec.columns and self._spec.columns.reasoning and self.shape in _UNREASONED:
            message = f"`reasoning` would have no effect on {self.shape} rows"
            yield Diagnostic(message, "remove it", field=("spec", "columns", "reasoning"))

    def _why_empty(self) -> Diagnostic:
        if filtered := self._rows.filtered:
            message = f"`where` leaves no row of {filtered:,}"
            return Diagnostic(
                message, "check its values, whose case counts", field=("spec", "where")
            )
        if dropped := self.cleaner.dropped.total():
            message = f"`drop` leaves no row of {dropped:,}"
            return Diagnostic(message, "check `columns` and `encoding`", field=("spec", "drop"))
        if skipped := next(self._exchanges.notices(), None):
            remedy = "export the calls of a chat model"
            return Diagnostic(f"no row remains: it {skipped}", remedy, field=("spec", "source"))
        if self._rows.batches.waiting:
            message = "this is half of a batch: its requests, or their results"
            return Diagnostic(message, "list both files", field=("spec", "source"))
        remedy = "add some, or name another source"
        return Diagnostic("the dataset has no rows", remedy, field=("spec", "source"))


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
