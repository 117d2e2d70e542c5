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
from tempfile import TemporaryDirectory

from soupctl.scaffold.gates import Task
from soupctl_crds.dataset import Columns, DatasetSpec, Format
from soupctl_crds.diagnostics import Diagnostic, Location, SoupError, some
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.grading.json_answers import fields, json_type
from soupctl_reconcilers.grading.numbers import readings
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.records.attachments import Attachments
from soupctl_reconcilers.records.checks import Checker
from soupctl_reconcilers.records.columns import recognise
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.flaws import Flaw
from soupctl_reconcilers.records.formats.dispatch import format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.formats.table import HEADER_WITHIN
from soupctl_reconcilers.records.labels import LONGEST_LABEL, MOST_LABELS, are_labels
from soupctl_reconcilers.records.media import COLUMNS, media_of, modality_by_name
from soupctl_reconcilers.records.reader import Reader
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.snapshot import Tally
from soupctl_reconcilers.records.values import is_blank, plain_name
from soupctl_reconcilers.records.vendors import unwrapper
from soupctl_reconcilers.scoring.metrics.json_fields import MAX_FIELDS

_SAMPLE = 5000
_FEWEST_GROUPS = 10
_GROUPING = re.compile(
    r"(?:(?:customer|client|user|account|patient|author|company|org|organi[sz]ation|tenant"
    r"|requester|conversation|session|thread|chat|dialog(?:ue)?|ticket|case|document|doc)"
    r"(?:id|uuid|name|number|no|key|ref|email)?|email)"
)
_DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}([ T]\d.*)?|")
_MARKED_NUMBER = re.compile(r"#### |\\boxed\{|^\W{0,2}\d[\d.,/ ]{0,30}\W{0,2}$")


@dataclass
class Profile:
    shape: str = ""
    rows: int = 0
    longest: int = 0
    """In bytes, with the markup of its turns and tools."""
    calls_tools: bool = False
    modalities: set[str] = field(default_factory=set)
    most_media: int = 0
    """In one row."""
    attached: list[Path] = field(default_factory=list)
    """The files that its rows name."""
    has_absolute_paths: bool = False
    answers: Counter[str] = field(default_factory=Counter)
    """How often each occurs, until there are too many for labels."""
    forms: Counter[str] = field(default_factory=Counter)
    """How many answers are a `number`, `json`, or a JSON `object`."""
    fields: set[tuple[str, ...]] = field(default_factory=set)
    """Those of the objects, until there are too many to name."""
    answer_column: str | None = None
    unused: set[str] = field(default_factory=set)
    digest: str = ""
    """Of the records, without their kept columns."""
    is_log: bool = False
    flaws: list[Flaw] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)

    @property
    def task(self) -> Task:
        if self.shape != "conversation":
            return Task.RAW_TEXT if self.shape == "text" else Task.PREFERENCES
        if self.calls_tools:
            return Task.TOOL_CALLS
        if self.forms["object"] == self.rows and len(self.fields) <= MAX_FIELDS:
            return Task.JSON
        if are_labels(self.answers, self.rows):
            return Task.LABELS
        if 2 * self.forms["json"] > self.rows:
            return Task.OTHER_JSON
        return Task.NUMBERS if self.forms["number"] == self.rows else Task.FREE_TEXT

    def add(self, record: Record, size: int) -> None:
        turns = record.get("messages", [])
        self.rows += 1
        self.longest = max(self.longest, size)
        if media := media_of(record):
            self.modalities.update(medium["type"] for medium in media)
            self.most_media = max(self.most_media, len(media))
        self.calls_tools |= any("tool_calls" in turn for turn in turns)
        answer = Markers().text_of(turns[-1]["content"]).strip() if turns else ""
        if len(self.answers) <= 2 * MOST_LABELS:
            self.answers[answer[: LONGEST_LABEL + 1]] += 1
        if answer.startswith(("{", "[")) and (kind := json_type(answer)):
            self.forms.update(["json", "object"] if kind is dict else ["json"])
            self.fields.update(fields(answer) if len(self.fields) <= MAX_FIELDS else ())
        elif _MARKED_NUMBER.search(answer) and readings(answer):
            self.forms["number"] += 1


def reader_of(path: Path, spec: DatasetSpec) -> Reader:
    """There is no workspace yet, so its media may lie anywhere."""
    return Reader(spec, Attachments(Path(path.absolute().anchor)))


def profile(path: Path, spec: DatasetSpec) -> Profile:
    """Read every row as `plan` will, and raise what it would."""
    found, reader, checker = Profile(), reader_of(path, spec), Checker(spec.checks)
    tally = Tally()
    try:
        with TemporaryDirectory(prefix="soupctl-") as spools:
            for batch in reader.selected(reader.read({str(path): path}), Path(spools)):
                tally.add(batch.bare_lines)
                checker.add(batch, is_logged=reader.has_logs)
                for record, line in zip(batch.records, batch.lines, strict=True):
                    found.add(record, len(line))
    except SoupError as error:
        if reader.shape or not reader.cleaner.dropped:
            raise SoupError.of(map(_with_options, error.diagnostics)) from None
    found.flaws = [*reader.cleaner.flaws(), *checker.flaws()]
    for flaw in found.flaws:
        if flaw.value == "garbled" and reader.remarks.assumed_encoding:
            raise SoupError(
                f"this file is not UTF-8, and read as Windows-1252 it has {flaw.rows}",
                "name its encoding, as in `--encoding cp1251`",
                location=Location(str(path)),
            )
    if reader.shape in ("prompts", None):
        remedy = "name their column with `--column prompt=NAME --column completion=NAME`"
        raise SoupError("these rows have no answers", remedy, location=Location(str(path)))
    found.shape, found.notices = str(reader.shape), reader.notices + reader.remarks.left_out()
    found.unused, found.is_log = reader.unused, reader.has_logs
    found.attached = list(map(Path, reader.attachments.files))
    found.has_absolute_paths = reader.attachments.has_absolute_paths
    found.dropped, found.digest = reader.cleaner.dropped, tally.digest
    if "messages" not in reader.columns:
        found.answer_column = reader.columns.get("completion")
    return found


def group_column(path: Path, spec: DatasetSpec) -> str | None:
    """Return an unused column that says whose a row is, if several rows share its values."""
    rows = _first_rows(File(str(path), path, spec))
    try:
        unused = recognise(list(rows[0]), spec).unused if rows else []
    except ReadError:  # A vendor's export or a log, whose columns are not the record's.
        return None
    groups = {}
    for name in filter(lambda name: _GROUPING.fullmatch(plain_name(name)), unused):
        cells = [row.get(name) for row in rows if not is_blank(row.get(name))]
        is_plain = not any(isinstance(cell, dict | list) for cell in cells)
        if is_plain and _FEWEST_GROUPS <= (distinct := len(set(cells))) <= 0.95 * len(cells):
            groups[name] = distinct
    return min(groups, key=groups.__getitem__, default=None)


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
        require_extra("tables", "reading Excel")
        from soupctl_reconcilers.records.formats.xlsx import likely_header

        return likely_header(file)
    lines = file.start().splitlines()[:HEADER_WITHIN] if kind == "csv" else []
    tables = ([*csv.reader(filter(str.strip, lines), delimiter=mark)] for mark in ",;\t|")
    rows = [[cell for cell in row if cell.strip()] for row in max(tables, key=_regularity)]
    fullest = max(map(len, rows), default=0)
    return next((row for row in rows if len(row) > max(fullest / 2, 1)), [])  # Titles are sparse.


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows at most have one number of cells, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((times, width) for width, times in widths.items()), default=(0, 0))


def _prose_and_labels(rows: list[Cells], path: Path) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name, cell in row.items():
            values[name].add(cell if isinstance(cell, str) else json.dumps(cell, default=str))
    labels = [name for name, seen in values.items() if are_labels(seen, len(rows))]
    labels = [name for name in labels if not all(map(_DATE.fullmatch, values[name]))] or labels
    labels = [name for name in labels if not _GROUPING.fullmatch(plain_name(name))] or labels
    prose = [name for name, seen in values.items() if _is_prose(seen, len(rows))]
    media = {
        COLUMNS[modality]: name
        for name, seen in values.items()
        if len(kinds := set(map(modality_by_name, seen))) == 1 and (modality := kinds.pop())
    }
    labels, prose = ([n for n in names if n not in media.values()] for names in (labels, prose))
    if media and len(labels) == 1 and not prose:
        return media | {"completion": labels[0]}
    where = Location(str(path))
    if any(name in values[name] for name in labels):
        remedy = "add one that names the columns, such as `prompt,completion`"
        raise SoupError("this table seems to have no header row", remedy, location=where)
    # Under a title, the first row is the real header, and its label is like no other.
    if len(labels) == len(prose) == 1 and any(
        row.get(labels[0]) == rows[0].get(labels[0]) for row in rows[1:]
    ):
        return media | {"prompt": prose[0], "completion": labels[0]}
    raise SoupError(
        f"it is not clear what to learn from the columns {some(f'`{n[:40]}`' for n in values)}",
        "pass `--column prompt=NAME --column completion=NAME`, or for raw text `text=NAME`",
        location=where,
    )


def _is_prose(distinct: set[str], rows: int) -> bool:
    """Ids, dates and URLs are as varied, but have no words or only one."""
    wordy = sum(bool(re.search(r"[^\W\d] +[^\W\d]|[^\x00-\x7f]{4}", text)) for text in distinct)
    return wordy > rows / 2
