"""A Dataset's `drop` and `redact`, and the bad rows that are left once they have been applied."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from soupctl_crds.dataset import DatasetSpec
from soupctl_reconcilers.records import flaws
from soupctl_reconcilers.records.canonical import decode, encode
from soupctl_reconcilers.records.labels import Conflicts
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.remarks import Remarks, RowNumbers
from soupctl_reconcilers.records.sensitive import redacted
from soupctl_reconcilers.records.snapshot import Batch, batched

WORDS = {"cutOff": "cut off"}
"""For messages and counts, where the manifest's word will not do."""


class Cleaner:
    def __init__(self, spec: DatasetSpec, remarks: Remarks) -> None:
        self.is_asked = bool(spec.drop or spec.redact)
        self.dropped = Counter[str]()
        self._spec, self._remarks = spec, remarks
        self._marked = defaultdict[tuple[str, str], RowNumbers](RowNumbers)

    def clean(self, record: Record, line: bytes) -> tuple[Record, bytes] | None:
        """Return None for a row that is dropped. The row's signals are those in the remarks."""
        spec, signals = self._spec, self._remarks.signals
        if reason := next((each for each in spec.drop if self._is(each, record, line)), None):
            self.dropped[reason] += 1
            return None
        for signal, column in signals.items():
            if not self._remarks.ignores(column):
                self._marked[signal, column].add(self._remarks.row)
        if "disliked" in spec.drop and record.pop("label", False):
            line = encode(record)  # With only liked answers left, they are plain ones.
        if spec.redact:
            record = self._redacted(record)
            line = encode(record)
        return record, line

    def without_conflicts(self, batches: Iterable[Batch], spool: Path) -> Iterator[Batch]:
        """Leave out every row whose prompt is answered in several ways."""
        conflicts = Conflicts()
        with spool.open("w+b") as file:
            for batch in batches:
                conflicts.add(batch.records)
                file.writelines(batch.lines)
            dropped = set(conflicts.rows())
            self.dropped.update({"conflicting": len(dropped)} if dropped else {})
            file.seek(0)
            yield from batched((decode(x), x) for n, x in enumerate(file, 1) if n not in dropped)

    def flaws(self) -> Iterator[flaws.Flaw]:
        for (signal, column), rows in self._marked.items():
            found = rows.describe(
                f"whose answer was {WORDS.get(signal, signal)}, as `{column}` says"
            )
            yield flaws.Flaw(found, "drop", signal, f"list `{column}` under `ignore`")

    def _is(self, reason: str, record: Record, line: bytes) -> bool:
        match reason:
            case "blank":
                return flaws.is_blank(record)
            case "garbled":
                return flaws.is_garbled(record, line)
            case "cutOff" if flaws.is_truncated(line):
                return True
            case "disliked" if record.get("label") is False:
                return True
        return reason in self._remarks.signals

    def _redacted(self, record: Record) -> Record:
        """The holdout still has to tell one customer's address from another's."""
        clean = cast(Record, redacted(record, self._spec.redact))
        for column in self._spec.holdout_columns.values():
            clean["kept"][column] = record["kept"][column]
        return clean
