"""What takes the evidence and no model: paired comparisons, slices, and rows that got worse."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_reconcilers.gate.metrics import METRICS, direction
from soupctl_reconcilers.gate.metrics.metric import expected, with_answer
from soupctl_reconcilers.gate.statistics import Weighted, compare, estimate
from soupctl_reconcilers.outputs.gate import Comparison, Readings, Score
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import Store

MAX_SLICES = 100
MAX_SLICE_NAME = 80


def analyse(
    check: Check, store: Store, adapter: Score, base: Score, release: Score | None
) -> Readings:
    scale, rows = METRICS[check.metric].scale, Evidence.read(store, adapter.evidence).rows

    def versus(other: Score) -> Comparison:
        theirs = Evidence.read(store, other.evidence).rows
        if [row["weight"] for row in rows] != [row["weight"] for row in theirs]:
            raise SoupError(
                f"the release's base counts tokens differently, so `{check.metric}` is no measure",
                "remove `maxDropFromRelease` from this check until the next release is out",
            )
        return compare(_weighted(rows), _weighted(theirs), scale)

    groups = slices(check, (row["record"] for row in rows))
    sliced = {name: estimate(_weighted(rows[i] for i in at), scale) for name, at in groups.items()}
    return Readings(
        adapter_score=adapter,
        base_score=base,
        versus_base=versus(base),
        release_score=release,
        versus_release=versus(release) if release else None,
        slice_by=check.slice_by,
        slices=sliced or None,
    )


def slices(check: Check, records: Iterable[Record]) -> dict[str, list[int]]:
    """The positions of each group's rows. Names are published, so free text is refused."""
    if check.slice_by is None:
        return {}
    groups = defaultdict(list)
    for position, record in enumerate(records):
        groups[record["kept"][check.slice_by].strip()].append(position)
    if len(groups) > MAX_SLICES or max(map(len, groups)) > MAX_SLICE_NAME:
        raise SoupError(
            f"`{check.slice_by}` has over {MAX_SLICES} values, or one of over {MAX_SLICE_NAME} "
            "characters",
            "slice by a column of a few short categories: they are named in the release",
        )
    return groups


def regressions(check: Check, readings: Readings, store: Store) -> list[dict[str, Any]]:
    """The rows that the release, or with none the base, does better on; the widest gap first."""
    other = readings.release_score or readings.base_score
    ours, theirs = (Evidence.read(store, s.evidence).rows for s in (readings.adapter_score, other))
    pairs = sorted(
        ((direction(check) * (a["score"] - b["score"]), index), a, b)
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True))
    )
    return [_side_by_side(row, before) for (gain, _), row, before in pairs if gain < 0]


def _side_by_side(row: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    record = with_answer(row["record"], row["record"].get("chosen", []))
    asked = [turn["content"] for turn in record.get("messages", ()) if turn["role"] == "user"]
    return {
        "row": row["row"],
        "prompt": asked[-1] if asked else record["text"],
        "expected": expected(record) if asked else None,
        "score": row["score"],
        "output": row.get("output"),
        "baselineScore": before["score"],
        "baselineOutput": before.get("output"),
    }


def _weighted(rows: Iterable[dict[str, Any]]) -> Weighted:
    return [(row["score"], row["weight"]) for row in rows]
