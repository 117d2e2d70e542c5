"""What a file of data holds, as far as choosing how to train and gate on it needs."""

import csv
import json
import re
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from soupctl_crds.dataset import Columns, DatasetSpec, Format
from soupctl_crds.diagnostics import Diagnostic, Location, SoupError, some
from soupctl_reconcilers.records.columns import recognise
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.formats.dispatch import format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.prompts import holdout_test
from soupctl_reconcilers.records.reader import Reader
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.vendors import unwrapper

HOLDOUTS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_SAMPLE = 5000
_MOST_LABELS = 1000
_LONGEST_LABEL = 64


@dataclass
class Profile:
    shape: str = ""
    rows: int = 0
    held_out: Counter[float] = field(default_factory=Counter)
    """The rows that each of `HOLDOUTS` would keep back."""
    longest: int = 0
    """In bytes, with the markup of its turns and tools."""
    calls_tools: bool = False
    answers: set[str] = field(default_factory=set)
    """Distinct ones, until there are too many for labels."""
    notices: list[str] = field(default_factory=list)

    @property
    def has_labels(self) -> bool:
        answered = self.shape == "conversation" and not self.calls_tools
        return answered and _are_labels(self.answers, self.rows)

    def add(self, record: Record, size: int) -> None:
        turns = record.get("messages", [])
        self.rows += 1
        self.longest = max(self.longest, size)
        self.calls_tools |= any("tool_calls" in turn for turn in turns)
        if turns and len(self.answers) <= _MOST_LABELS:
            self.answers.add(turns[-1]["content"][: _LONGEST_LABEL + 1])


def profile(path: Path, spec: DatasetSpec) -> Profile:
    """Reads every row as `plan` will, and raises what it would."""
    found, reader = Profile(), Reader(spec)
    tests = {share: holdout_test(share) for share in HOLDOUTS}
    try:
        for batch in reader.read({str(path): path}):
            for record, line in zip(batch.records, batch.lines, strict=True):
                found.add(record, len(line))
                found.held_out.update(share for share, holds in tests.items() if holds(record))
    except SoupError as error:
        raise SoupError.of(map(_with_options, error.diagnostics)) from None
    found.shape, found.notices = str(reader.shape), reader.notices + reader.remarks.left_out()
    return found


def _with_options(problem: Diagnostic) -> Diagnostic:
    """The reader's remedies name fields of a manifest, and there is none yet."""

    def as_options(found: re.Match[str]) -> str:
        pairs = (pair.replace(": ", "=", 1) for pair in found[1].split(", "))
        return " ".join(f"--column {shlex.quote(pair)}" for pair in pairs)

    remedy = re.sub(r"columns: \{(.*?)\}", as_options, problem.remedy or "")
    remedy = re.sub(r"`(column|sheet|encoding)s?(?=[`:]):?", r"`--\1", remedy)
    return replace(problem, remedy=remedy or None)


def columns_by_content(path: Path, spec: DatasetSpec) -> dict[str, str] | None:
    """For a table whose names say nothing: its one column of prose, and its one of labels.

    None leaves the file to the reader, which either knows its layout or can say what is wrong.
    """
    rows = _first_rows(File(str(path), path, spec))
    if not rows or any(isinstance(cell, dict | list) for cell in rows[0].values()):
        return None
    try:
        if not unwrapper(rows[0], is_plain=False):
            recognise(list(rows[0]), spec)
    except ReadError:
        return _prose_and_labels(rows, path)
    return None


def _first_rows(file: File) -> list[Cells]:
    """The reader looks for a header that makes a layout. Where none does, this names one."""
    try:
        kind = format_of(file)
        with suppress(ReadError):
            return _sample(file, kind)
        if len(names := _likely_header(file, kind)) < 2:
            return []
        columns = Columns(prompt=names[0], completion=names[1])
        return _sample(replace(file, spec=file.spec.model_copy(update={"columns": columns})), kind)
    except Exception:  # The reader meets the same fault next, and explains it.
        return []


def _sample(file: File, kind: Format) -> list[Cells]:
    found = islice(read_cells(file, kind), _SAMPLE)
    return [cells for _, cells in found if not isinstance(cells, ReadError)]


def _likely_header(file: File, kind: Format) -> list[str]:
    if kind == "xlsx":
        from soupctl_reconcilers.records.formats.xlsx import likely_header

        return likely_header(file)
    line = file.start().lstrip().partition("\n")[0] if kind == "csv" else ""
    splits = (next(csv.reader([line], delimiter=delimiter), []) for delimiter in ",;\t|")
    return [name for name in max(splits, key=len) if name.strip()]


def _prose_and_labels(rows: list[Cells], path: Path) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name, cell in row.items():
            values[name].add(cell if isinstance(cell, str) else json.dumps(cell, default=str))
    labels = [name for name, seen in values.items() if _are_labels(seen, len(rows))]
    prose = [name for name, seen in values.items() if _is_prose(seen, len(rows))]
    where = Location(str(path))
    if any(name in values[name] for name in labels):
        remedy = "add one that names the columns, such as `prompt,completion`"
        raise SoupError("this table seems to have no header row", remedy, location=where)
    # Under a title, the first row is the real header, and its label is like no other.
    if len(labels) == len(prose) == 1 and any(
        row.get(labels[0]) == rows[0].get(labels[0]) for row in rows[1:]
    ):
        return {"prompt": prose[0], "completion": labels[0]}
    raise SoupError(
        f"it is not clear what to learn from the columns {some(f'`{n[:40]}`' for n in values)}",
        "pass `--column prompt=NAME --column completion=NAME`, or for raw text `text=NAME`",
        location=where,
    )


def _are_labels(distinct: set[str], rows: int) -> bool:
    few = 2 <= len(distinct) <= min(rows / 4, _MOST_LABELS)
    return few and max(map(len, distinct)) <= _LONGEST_LABEL


def _is_prose(distinct: set[str], rows: int) -> bool:
    """Ids, dates and URLs are as varied, but have no words or only one."""
    wordy = sum(bool(re.search(r"[^\W\d] +[^\W\d]|[^\x00-\x7f]{4}", text)) for text in distinct)
    return wordy > rows / 2
