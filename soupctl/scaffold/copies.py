"""The copy of a file that `init` puts into a repository, which keeps whatever it is given."""

import json
from collections.abc import Iterator
from pathlib import Path

from soupctl.scaffold.profile import Profile
from soupctl_crds.dataset import DatasetSpec
from soupctl_reconcilers.records.columns import named_columns
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.exchanges import Exchanges
from soupctl_reconcilers.records.formats.dispatch import format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.prompts import fold
from soupctl_reconcilers.records.sensitive import is_personal, redacted
from soupctl_reconcilers.records.values import is_blank, parsed


def personal_columns(path: Path, spec: DatasetSpec, found: Profile) -> list[str]:
    """Return the columns with personal data or secrets, of those that are not trained on whole."""
    read = set(named_columns(spec).values())
    doubtful = {*found.unused, *spec.keep, *{name.partition(".")[0] for name in read} - read}
    personal = set[str]()
    for row in _rows(path, spec) if doubtful else ():
        cells = ((name, row.get(name)) for name in doubtful - personal)
        personal |= {n for n, cell in cells if not is_blank(cell) and is_personal(n, parsed(cell))}
    return sorted(personal)


def write_without(personal: list[str], path: Path, spec: DatasetSpec, target: Path) -> None:
    """Write the rows as JSON lines, redacted. Of a log, only what is read of it remains.

    A column that is kept has a number in place of each person, which groups the rows as well.
    """
    numbers: dict[str, int] = {}
    with target.open("w", encoding="utf-8") as file:
        for row in _rows(path, spec):
            copy = {name: cell for name, cell in row.items() if name not in personal}
            for name in set(personal).intersection(spec.keep):
                who = "" if is_blank(row.get(name)) else fold(str(row[name]))
                copy[name] = who and f"#{numbers.setdefault(who, len(numbers) + 1)}"
            print(
                json.dumps(redacted(copy, spec.redact), ensure_ascii=False, default=str), file=file
            )


def _rows(path: Path, spec: DatasetSpec) -> Iterator[Cells]:
    file = File(str(path), path, spec)
    exchanges = Exchanges(spec, file.remarks)
    for _, cells in read_cells(file, format_of(file)):
        assert not isinstance(cells, ReadError), "The whole file has been read before."
        yield from exchanges.rows(cells)
