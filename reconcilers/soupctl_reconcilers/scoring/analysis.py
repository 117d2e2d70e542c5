"""What takes the evidence and no model: paired comparisons, slices, and rows that got worse."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_reconcilers.grading.turns import Markers, is_trained
from soupctl_reconcilers.outputs.gate import Comparison, Estimate, Readings, Recall, Score
from soupctl_reconcilers.records.media import in_words
from soupctl_reconcilers.records.prompts import near_copy_key
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.scoring import macro_f1
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import expected, with_answer
from soupctl_reconcilers.scoring.statistics import Scale, Weighted, compare, estimate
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
        who: versus_rows(check, *_new_to_both(ours, rows[who], who))
        for who in scores
        if who != "adapter"
    }
    groups = slices(check, (row["record"] for row in ours))
    is_macro_f1 = METRICS[check.metric].is_macro_f1
    return Readings(
        adapter_score=scores["adapter"],
        base_score=scores["base"],
        versus_base=versus["base"],
        release_score=scores.get("release"),
        versus_release=versus.get("release"),
        commonest_score=scores.get("commonest answer"),
        versus_commonest=versus.get("commonest answer"),
        rival_score=scores.get("rival"),
        versus_rival=versus.get("rival"),
        versus_shuffled=_versus_shuffled(check, ours),
        slice_by=check.slice_by,
        slices={n: summarise(check, [ours[i] for i in at]) for n, at in groups.items()} or None,
        accuracy=mean(check, ours) if is_macro_f1 else None,
        classes=classes_of(ours) if is_macro_f1 else None,
    )


def summarise(check: Check, rows: Rows) -> Estimate:
    if METRICS[check.metric].is_macro_f1:
        return estimate(macro_f1.pseudo_values(_labelled(rows)), Scale.SHARE, _clusters(rows))
    return mean(check, rows)


def mean(check: Check, rows: Rows) -> Estimate:
    return estimate(_weighted(rows), METRICS[check.metric].scale, _clusters(rows))


def versus_rows(check: Check, ours: Rows, theirs: Rows) -> Comparison:
    if [row["weight"] for row in ours] != [row["weight"] for row in theirs]:
        raise SoupError(
            f"their bases count tokens differently, so `{check.metric}` is no measure",
            "remove `maxDropFromRelease` from this check until the next release is out",
        )
    metric, clusters = METRICS[check.metric], _clusters(ours)
    if not metric.is_macro_f1:
        return compare(_weighted(ours), _weighted(theirs), metric.scale, clusters)
    a, b = _labelled(ours), _labelled(theirs)
    p_value = macro_f1.swap_test(a, b, clusters)
    found = compare(
        macro_f1.pseudo_values(a), macro_f1.pseudo_values(b), metric.scale, clusters, p_value
    )
    gaps = [own["score"] - other["score"] for own, other in zip(ours, theirs, strict=True)]
    return found.model_copy(update={"higher": gaps.count(1), "lower": gaps.count(-1)})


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


def failures(check: Check, score: Score, store: Store) -> list[dict[str, Any]]:
    """Return the rows that fall short of the best score, the worst first.

    A loss, or a scorer that goes beyond 0 and 1, calls no row wrong.
    """
    if not (check.range == (0, 1) or score.binary or score.shares):
        return []
    best, rows = max(check.direction, 0), Evidence.read(store, score.evidence).rows
    wrong = sorted((r for r in rows if r["score"] != best), key=lambda r: -abs(best - r["score"]))
    return [{"check": check.name, **_quoted(row)} for row in wrong]


def classes_of(rows: Rows) -> dict[str, Recall]:
    by_label, given = defaultdict(list), Counter(row["given"] for row in rows)
    for row in rows:
        by_label[row["label"]].append(row)
    classes = {}
    for label, own in sorted(by_label.items()):
        answers = Counter(row["given"] for row in own if row["given"] in by_label)
        hits = answers.pop(label, 0)
        precision = hits / given[label] if given[label] else None
        classes[label] = Recall(
            **dict(estimate(_weighted(own), Scale.SHARE, _clusters(own))),
            precision=precision,
            taken_for=answers,
        )
    return classes


def _versus_shuffled(check: Check, ours: Rows) -> Comparison | None:
    """Stock phrases and guesses do as well under any prompt, so this is what reading it gained."""
    metric = METRICS[check.metric]
    if not metric.shuffle or len(ours) < 2:
        return None
    if metric.is_macro_f1:
        given, wanted = ([row[key] for row in ours] for key in ("given", "label"))
    else:
        records = (with_answer(row["record"], row["record"].get("chosen", [])) for row in ours)
        given = [row["output"] for row in ours]
        wanted = [Markers().text_of(expected(record)) for record in records]
    shuffled = [(mark, 1) for mark in metric.shuffle(given, wanted)]
    return compare(_weighted(ours), shuffled, metric.scale, _clusters(ours))


def _side_by_side(row: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return _quoted(row) | {"baselineScore": before["score"], "baselineOutput": before.get("output")}


def _quoted(row: dict[str, Any]) -> dict[str, Any]:
    record = with_answer(row["record"], row["record"].get("chosen", []))
    asked = [in_words(turn) for turn in record.get("messages", ()) if turn["role"] == "user"]
    return {
        "row": row["row"],
        "prompt": asked[-1] if asked else record["text"],
        "expected": _wanted(record) if asked else None,
        "score": row["score"],
        "output": row.get("output"),
    }


def _wanted(record: Record) -> str:
    """Return its last answer or, where it calls tools, each answer with its calls."""
    answers = list(filter(is_trained, record["messages"]))
    if not any("tool_calls" in turn for turn in answers):
        return expected(record)
    parts = (
        [t["content"], *(json.dumps(c["function"]) for c in t.get("tool_calls", ()))]
        for t in answers
    )
    return "\n".join(text for each in parts for text in each if text)


def _new_to_both(ours: Rows, theirs: Rows, who: str) -> tuple[Rows, Rows]:
    """After a new split, the last release has seen some of the holdout, and would win on those."""
    unfair = ("seen", "unfinished") if who == "rival" else ("seen",)
    pairs = [pair for pair in zip(ours, theirs, strict=True) if not any(map(pair[1].get, unfair))]
    if len(pairs) < min(FEWEST_HELD_OUT, len(ours) / 2):
        raise SoupError(
            f"the {who} was trained on {len(ours) - len(pairs):,} of these {len(ours):,} rows",
            "score on a `dataset` that neither has seen"
            if who == "rival"
            else "remove `maxDropFromRelease` from this check until the next release is out",
        )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _clusters(rows: Rows) -> list[Hashable]:
    """The rows of one group, and copies of one row, tend to be right or wrong together."""
    return [row["record"].get("group") or near_copy_key(row["record"]) for row in rows]


def _labelled(rows: Rows) -> macro_f1.Labelled:
    return [(row["label"], row["given"]) for row in rows]


def _weighted(rows: Iterable[dict[str, Any]]) -> Weighted:
    return [(row["score"], row["weight"]) for row in rows]
