"""Splitting rows by a Dataset's `holdout`, where that is a rule and not a bare share."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import sqrt
from pathlib import Path

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.holdout import Holdout
from soupctl_reconcilers.records.canonical import decode, encode
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.media import media_of
from soupctl_reconcilers.records.prompts import bare, fold, opening, prompt_keys, rank
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.selection import condition_test
from soupctl_reconcilers.records.sensitive import redacted
from soupctl_reconcilers.records.snapshot import Batch, batched

_LEVELS = 4
"""A row is ranked by its first user turn, its first two, its first three, and all of them."""


class Ranks:
    """The hashes that a share is drawn by. Rows of one rank stay together."""

    def __init__(self, group_by: str | None, stratify_by: str | None) -> None:
        self._group_by, self._stratify_by = group_by, stratify_by
        self._levels, self._strata = [array("Q") for _ in range(_LEVELS)], array("I")
        self._values: dict[str, int] = {}
        self._first_copy: dict[int, int] = {}
        self._joined: dict[int, int] = {}
        """For a rank that a shared medium ties to a lower one, that one."""

    def add(self, record: Record) -> None:
        digests = [medium["digest"] for medium in media_of(record)]
        if group := _cell(record, self._group_by) or "".join(digests[:1]):
            ranks = [rank(group)] * _LEVELS
            for digest in digests:
                low, high = sorted(map(self._lowest, (ranks[0], rank(digest))))
                self._joined |= {high: low} if low != high else {}
        else:
            asked, keys = opening(record), [int.from_bytes(k[:8]) for k in prompt_keys(record)]
            first = self._first_copy.setdefault(rank(bare(asked)), rank(asked))
            ranks = [first, *(keys[:turns][-1] for turns in range(2, _LEVELS)), keys[-1]]
        for level, each in zip(self._levels, ranks, strict=True):
            level.append(each)
        value = _cell(record, self._stratify_by)
        self._strata.append(self._values.setdefault(value, len(self._values)))

    def held_out(self, share: float) -> set[int]:
        """Return the positions of the rows to hold out.

        The lowest hashes keep their side best as rows come and go, so those are tried first: of
        the opening turn, which its near copies share, and where many rows open alike, of more and
        more of the user's turns.
        """
        for level in self._levels:
            ranks = array("Q", map(self._lowest, level)) if self._joined else level
            held = {at for at, each in enumerate(ranks) if each < int(share * 2**64)}
            if not is_far(len(held), len(ranks), share):
                break
        else:
            return self._balanced(ranks, share)
        is_whole = 0 < len(held) < len(ranks) and not self._stratify_by
        return held if is_whole else self._balanced(ranks, share)

    def one_sided(self, held: set[int]) -> int:
        """Return how many values of the stratifying column have no held-out row."""
        return len(self._values) - len({self._strata[at] for at in held})

    def _lowest(self, of: int) -> int:
        while (lower := self._joined.get(of)) is not None:
            self._joined[of] = self._joined.get(lower, lower)
            of = lower
        return of

    def _balanced(self, ranks: Sequence[int], share: float) -> set[int]:
        """Take rows from the lowest rank up, while that brings their strata nearer the share."""
        sizes, taken, held = Counter(self._strata), Counter[int](), set[int]()
        order = sorted(range(len(ranks)), key=ranks.__getitem__)

        def comes_nearer(added: Counter[int]) -> bool:
            wanted = {stratum: max(1, share * sizes[stratum]) for stratum in added}
            return (
                sum(n * (n + 2 * (taken[s] - wanted[s])) / wanted[s] for s, n in added.items()) < 0
            )

        def fills_a_gap(added: Counter[int]) -> bool:
            return not all(taken[stratum] for stratum in added)

        for is_wanted in (comes_nearer, fills_a_gap):
            for _, together in groupby(order, ranks.__getitem__):
                rows = [at for at in together if at not in held]
                added = Counter(self._strata[at] for at in rows)
                if is_wanted(added) and all(taken[s] + n < sizes[s] for s, n in added.items()):
                    held.update(rows)
                    taken.update(added)
        return held


def split(
    batches: Iterable[Batch], spec: DatasetSpec, spool: Path, notices: list[str]
) -> Iterator[Batch]:
    """Yield the same rows with their marks, and without the columns that only the rule reads."""
    rule = spec.holdout
    assert isinstance(rule, Holdout)
    with spool.open("w+b") as file:

        def spooled() -> Iterator[Record]:
            for batch in batches:
                file.writelines(batch.lines)
                yield from batch.records

        held = _drawn(spooled(), rule, notices) if rule.share else set(_meeting(spooled(), rule))
        file.seek(0)
        first = 0
        for batch in batched((decode(line), line) for line in file):
            records = [as_stored(record, spec) for record in batch.records]
            marks = [
                _mark(record, rule) if at in held else None
                for at, record in enumerate(batch.records, first)
            ]
            first += len(records)
            yield Batch(records, list(map(encode, records)), marks)


def as_stored(record: Record, spec: DatasetSpec) -> Record:
    """Return the record with no columns but those under `keep`."""
    stored = record.copy()
    if kept := {name: cell for name, cell in stored.pop("kept", {}).items() if name in spec.keep}:
        stored["kept"] = redacted(kept, spec.redact) if spec.redact else kept
    return stored


def is_far(held: int, rows: int, share: float) -> bool:
    """Return whether a split misses its share by over half, and by more than chance would."""
    slack = max(rows * min(share, 1 - share) / 2, 3 * sqrt(rows * share * (1 - share)), 2)
    return abs(held - rows * share) > slack


def objection(spec: DatasetSpec, held: int, rows: int, on_both_sides: int = 0) -> str | None:
    """Return why this split will not do, with the remedy."""
    rule, share = spec.holdout, spec.holdout_share
    found = f"`holdout` takes {held:,} of {count(rows, 'row')}"
    if on_both_sides:
        way = "change its `where`" if isinstance(rule, Holdout) else f"write `{{share: {share:g}}}`"
        return f"`holdout` puts {on_both_sides:,} of the media on both sides: {way}"
    if not isinstance(rule, Holdout):
        remedy = f"many rows open alike: write `holdout: {{share: {share:g}}}`, or add `groupBy`"
    elif rule.where:
        return None if 0 < held < rows else f"{found}: change its `where`"
    elif rule.columns:
        remedy = f"name a column with more {'groups' if rule.group_by else 'rows for each value'}"
    else:
        remedy = "add rows with other prompts"
    is_empty = isinstance(rule, Holdout) and not held
    if is_empty or is_far(held, rows, share):
        return f"{found}, which is far from a share of {share:g}; {remedy}"
    return None


def _drawn(records: Iterable[Record], rule: Holdout, notices: list[str]) -> set[int]:
    assert rule.share is not None
    ranks = Ranks(rule.group_by, rule.stratify_by)
    for record in records:
        ranks.add(record)
    held = ranks.held_out(rule.share)
    if rule.stratify_by and (rare := ranks.one_sided(held)):
        values = f"{count(rare, 'value')} of `{rule.stratify_by}`"
        notices.append(f"the holdout lacks {values}, whose rows are too few to be on both sides")
    return held


def _meeting(records: Iterable[Record], rule: Holdout) -> Iterator[int]:
    tests = {name: condition_test(name, condition) for name, condition in rule.where.items()}
    for at, record in enumerate(records):
        try:
            if all(test(record["kept"][name]) for name, test in tests.items()):
                yield at
        except ReadError as error:
            message = f"in row {at + 1:,}, {error.message}"
            raise SoupError(message, error.remedy, field=("spec", "holdout", "where")) from None


def _mark(record: Record, rule: Holdout) -> str:
    group = _cell(record, rule.group_by) or "".join(m["digest"] for m in media_of(record)[:1])
    return f"{rank(group):016x}" if group else ""


def _cell(record: Record, column: str | None) -> str:
    return fold(record["kept"][column]) if column else ""
