"""The copy of a file that `init` puts into a repository, which keeps whatever it is given."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from soupctl.scaffold.profile import Profile, profile
from soupctl_crds.dataset import DatasetSpec, Sensitive
from soupctl_crds.diagnostics import Location, SoupError
from soupctl_reconcilers.records import sensitive
from soupctl_reconcilers.records.columns import named_columns
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.exchanges import Exchanges
from soupctl_reconcilers.records.flaws import says_so, signal_in
from soupctl_reconcilers.records.formats.dispatch import format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.prompts import fold
from soupctl_reconcilers.records.values import FloatLiteral, is_blank, parsed


@dataclass(frozen=True)
class Private:
    """What a file holds that no repository should."""

    columns: list[str]
    kinds: list[Sensitive]
    """These are to be redacted."""
    is_log: bool
    has_other_sheets: bool

    def __str__(self) -> str:
        columns = () if self.is_log else self.columns
        parts = [
            *(f"the personal data in `{column}`" for column in columns),
            *["what is redacted"] * bool(self.kinds),
            *["all that the log has beside the conversations"] * self.is_log,
            *["the other sheets"] * self.has_other_sheets,
        ]
        return ", or ".join(parts)


def private_in(path: Path, spec: DatasetSpec, found: Profile) -> Private:
    """Look at every row, dropped ones too, and at each column that is not trained on whole."""
    read = set(named_columns(spec).values())
    unread = {*found.unused, *{name.partition(".")[0] for name in read} - read}
    columns, kinds = unread if found.is_log else set[str](), set(spec.redact)
    for row in _rows(file := File(str(path), path, spec)):
        cells = ((name, row.get(name)) for name in {*unread, *spec.keep} - columns)
        columns |= {n for n, c in cells if not is_blank(c) and sensitive.is_personal(n, parsed(c))}
        usual = sensitive.EVERY_KIND if found.is_log else sensitive.SECRETS
        kinds |= {kind for kind in usual if sensitive.holds(kind, _written(row))}
    if has_sheets := format_of(file) == "xlsx":
        from soupctl_reconcilers.records.formats.xlsx import has_other_sheets

        has_sheets = has_other_sheets(file)
    return Private(sorted(columns), sorted(kinds), found.is_log, has_sheets)


def write_without(
    private: Private, path: Path, spec: DatasetSpec, found: Profile, target: Path
) -> None:
    """Write the rows as JSON lines, and raise unless they give the same records.

    A column that is kept has a number in place of each person, which groups the rows as well.
    """
    numbers: dict[str, int] = {}

    def copied(row: Cells) -> Iterator[tuple[str, object]]:
        for name, cell in row.items():
            if name not in private.columns or (signal_in(name) and says_so(name, cell)):
                yield name, cell.spelling if isinstance(cell, FloatLiteral) else cell
            elif name in spec.keep:
                who = "" if is_blank(cell) else fold(str(cell))
                yield name, who and f"#{numbers.setdefault(who, len(numbers) + 1)}"

    with target.open("w", encoding="utf-8") as file:
        for row in _rows(File(str(path), path, spec)):
            print(_written(sensitive.redacted(dict(copied(row)), private.kinds)), file=file)
    as_copied = spec.model_copy(update={"sheet": None, "encoding": None})
    if profile(target, as_copied).digest != found.digest:
        raise SoupError(
            f"this file cannot be copied without {private}, and still give the same rows",
            "take that out of it yourself",
            location=Location(str(path)),
        )


def _written(row: Cells) -> str:
    return json.dumps(row, ensure_ascii=False, default=str)


def _rows(file: File) -> Iterator[Cells]:
    exchanges = Exchanges(file.spec, file.remarks)
    for _, cells in read_cells(file, format_of(file)):
        assert not isinstance(cells, ReadError), "The whole file has been read before."
        yield from exchanges.rows(cells)
