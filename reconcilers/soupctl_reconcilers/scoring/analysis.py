"""What takes the evidence and no model: paired comparisons, slices, and rows that got worse."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.outputs.gate import Comparison, Estimate, Readings, Score
from soupctl_reconcilers.records.prompts import near_copy_key
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import expected, with_answer
from soupctl_reconcilers.scoring.statistics import Weighted, compare, estimate
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import Store

FEWEST_HELD_OUT = 10
MAX_SLICES = 100
MAX_SLICE_NAME = 80
Rows = Sequence[dict[str, Any]]
"""As evidence has them."""


def analyse(check: Check, store: Store, scores: Mapping[str, Score | None]) -> Readings:
    """`scores` are named as in `Readings.scores`."""
    known = {who: score for who, score in scores.items() if score}
    rows = {who: Evidence.read(store, score.evidence).rows for who, score in known.items()}
    return readings_of(check, known, rows)


def readings_of(check: Check, scores: Mapping[str, Score], rows: Mapping[str, Rows]) -> Readings:
    ours = rows["adapter"]
    versus = {
        who: versus_rows(check, *_new_to_both(ours, rows[who]))
        for who in scores
        if who != "adapter"
    }
    groups = slices(check, (row["record"] for row in ours))
    return Readings(
        adapter_score=scores["adapter"],
        base_score=scores["base"],
        versus_base=versus["base"],
        release_score=scores.get("release"),
        versus_release=versus.get("release"),
        commonest_score=scores.get("commonest answer"),
        versus_commonest=versus.get("commonest answer"),
        versus_shuffled=_versus_shuffled(check, ours),
        slice_by=check.slice_by,
        slices={n: summarise(check, [ours[i] for i in at]) for n, at in groups.items()} or None,
    )


def summarise(check: Check, rows: Rows) -> Estimate:
    return estimate(_weighted(rows), METRICS[check.metric].scale, _clusters(rows))


def versus_rows(check: Check, ours: Rows, theirs: Rows) -> Comparison:
    if [row["weight"] for row in ours] != [row["weight"] for row in theirs]:
        raise SoupError(
            f"their bases count tokens differently, so `{check.metric}` is no measure",
            "remove `maxDropFromRelease` from this check until the next release is out",
        )
    return compare(_weighted(ours), _weighted(theirs), METRICS[check.metric].scale, _clusters(ours))


def slices(check: Check, records: Iterable[Record]) -> dict[str, list[int]]:
    """Return the positions of each slice's rows. Names are published, so free text is refused."""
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
        ((check.direction * (a["score"] - b["score"]), index), a, b)
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True))
    )
    return [_side_by_side(row, before) for (gain, _), row, before in pairs if gain < 0]


def _versus_shuffled(check: Check, ours: Rows) -> Comparison | None:
    """Stock phrases score as well under any prompt, so this is what reading the prompt gained."""
    if not (shuffle := METRICS[check.metric].shuffle) or len(ours) < 2:
        return None
    records = (with_answer(row["record"], row["record"].get("chosen", [])) for row in ours)
    wanted = [Markers().text_of(expected(record)) for record in records]
    marks = shuffle([row["output"] for row in ours], wanted)
    return versus_rows(check, ours, [r | {"score": m} for r, m in zip(ours, marks, strict=True)])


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


def _new_to_both(ours: Rows, theirs: Rows) -> tuple[Rows, Rows]:
    """After a new split, the last release has seen some of the holdout, and would win on those."""
    pairs = [pair for pair in zip(ours, theirs, strict=True) if not pair[1].get("seen")]
    if len(pairs) < min(FEWEST_HELD_OUT, len(ours) / 2):
        raise SoupError(
            f"the release was trained on {len(ours) - len(pairs):,} of these {len(ours):,} rows",
            "remove `maxDropFromRelease` from this check until the next release is out",
        )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _clusters(rows: Rows) -> list[Hashable]:
    """The rows of one group, and copies of one row, tend to be right or wrong together."""
    return [row["record"].get("group") or near_copy_key(row["record"]) for row in rows]


def _weighted(rows: Iterable[dict[str, Any]]) -> Weighted:
    return [(row["score"], row["weight"]) for row in rows]
