"""The holdout that `init` writes: the plainest and smallest that lets a gate show a gain."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from soupctl.scaffold.gates import MOST_SCORED, HeldOut, Task
from soupctl.scaffold.profile import Profile, reader_of
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import Location, SoupError, count
from soupctl_crds.gate import Check
from soupctl_crds.validation import validated
from soupctl_reconcilers.records import holdout
from soupctl_reconcilers.records.prompts import gist, near_copy_key, turns_of
from soupctl_reconcilers.records.record import Record, Row
from soupctl_reconcilers.records.sample import unseen
from soupctl_reconcilers.records.snapshot import falling_in
from soupctl_reconcilers.scoring.metrics import METRICS

_SHARES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
_USUAL_SHARE = 0.2
_FEWEST_ROWS, _ENOUGH_ROWS = 20, 30
_FEWEST_WINNABLE = 8
"""A paired test needs six wins, so this leaves a good adapter room for a miss or two."""


@dataclass(frozen=True)
class Split:
    holdout: float | dict[str, Any]
    """As the Dataset has it."""
    trained: int
    kept_back: int
    """Of which the gate scores `held`."""
    held: HeldOut
    is_refused: bool = False
    lacks_a_label: bool = False

    @property
    def can_show_a_gain(self) -> bool:
        return self.held.winnable >= _FEWEST_WINNABLE

    @property
    def rows_needed(self) -> str:
        """How many rows like these would do, with half of them held out."""
        wanted = (_ENOUGH_ROWS, self.held.rows), (_FEWEST_WINNABLE, self.held.winnable)
        rows = 2 * max(self.kept_back, 1) * max(need / max(has, 1) for need, has in wanted)
        return f"about {ceil(rows / 10) * 10:,} rows"


def choose(path: Path, written: dict[str, Any], found: Profile, group: str | None) -> Split:
    """Raise if even half of the rows are too few."""
    tried = []
    for share in _SHARES:
        if share >= _USUAL_SHARE or share * found.rows >= MOST_SCORED:
            tried.append(split := _plainest(path, written, found, share, group))
            if split.held.rows >= _ENOUGH_ROWS and split.can_show_a_gain and not split.is_refused:
                return split
    usable = [split for split in tried if split.held.rows >= _FEWEST_ROWS and not split.is_refused]
    if not usable and tried[-1].is_refused and found.rows >= 4 * _ENOUGH_ROWS:
        raise SoupError(
            f"{found.rows:,} rows cannot be split between training and a gate: the user's turns "
            "are nearly all alike, but for punctuation, dates and numbers of four digits or more",
            "a gate takes those for copies of what was trained on, so add prompts that differ in "
            "other ways; an input that is in the system prompt belongs in the user's turn",
            location=Location(str(path)),
        )
    if not usable:
        raise SoupError(
            f"{count(found.rows, 'row')} cannot be split between training and a gate: "
            f"{tried[-1].held.rows:,} would be left to score, which is too few to show a gain",
            f"it needs {tried[-1].rows_needed}, with prompts that differ",
            location=Location(str(path)),
        )
    return max(usable, key=lambda split: split.held.winnable)


def _plainest(
    path: Path, written: dict[str, Any], found: Profile, share: float, group: str | None
) -> Split:
    """A bare share comes first, since it keeps every row on its side as the data grows."""

    def split_by(rule: float | dict[str, Any]) -> Split:
        return _tried(path, validated(DatasetSpec, written | {"holdout": rule}, ()), found, rule)

    rule = {"share": share, **({"groupBy": group} if group else {})}
    split = split_by(rule if group else share)
    if split.lacks_a_label and found.answer_column:
        stratified = split_by(rule | {"stratifyBy": found.answer_column})
        if not stratified.is_refused:
            return stratified
    return split_by(rule) if split.is_refused and not group else split


def _tried(path: Path, spec: DatasetSpec, found: Profile, rule: float | dict[str, Any]) -> Split:
    """Split the file as `plan` will, and leave out what a gate would."""
    held, answers, seen = list[Row](), Counter[int](), list[int]()
    metric = METRICS[found.task.metric]
    same = metric.gist if found.task in (Task.TOOL_CALLS, Task.NUMBERS) else gist

    def answer_of(record: Record) -> int:
        turns = turns_of(record)
        return hash(same(turns[-1]) if turns else record["text"])

    def trained() -> Iterator[Row]:
        for number, (record, is_held_out) in enumerate(_sides(path, spec), 1):
            if is_held_out:
                held.append((number, record))
            else:
                answers[answer_of(record)] += 1
                yield number, record

    # `unseen` reads all the training rows, and so fills `held`, before it looks at any of those.
    new = list(unseen(held, trained(), seen))
    check = Check(name="check", metric=found.task.metric, minGainOverBase=0)  # type: ignore[call-arg]
    records = [record for _, record in metric.narrow(check, new)]
    usual = max(answers, key=answers.__getitem__, default=None)
    clusters = [(r.get("group") or near_copy_key(r), answer_of(r) != usual) for r in records]
    held_out = HeldOut(
        rows=len(records),
        independent=len({cluster for cluster, _ in clusters}),
        winnable=len({cluster for cluster, differs in clusters if differs}),
        commonest=sum(not differs for _, differs in clusters) / max(len(records), 1),
    )
    return Split(
        rule,
        found.rows - len(held),
        len(held),
        held_out,
        is_refused=len(seen) > len(new) or bool(holdout.objection(spec, len(held), found.rows)),
        lacks_a_label=found.task is Task.LABELS and set(map(answer_of, records)) != set(answers),
    )


def _sides(path: Path, spec: DatasetSpec) -> Iterator[tuple[Record, bool]]:
    reader = reader_of(path, spec)
    with TemporaryDirectory(prefix="soupctl-") as spools:
        for batch in reader.selected(reader.read({str(path): path}), Path(spools)):
            if batch.marks is None:
                yield from zip(
                    batch.records, falling_in(spec.holdout_share, batch.records), strict=True
                )
                continue
            for record, mark in zip(batch.records, batch.marks, strict=True):
                yield record | {"group": mark} if mark else record, mark is not None
