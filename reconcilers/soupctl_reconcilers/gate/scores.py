"""Scores in the store, listed by what was measured and kept apart from any threshold."""

import json
from collections.abc import Iterator, Sequence
from math import fsum, isfinite
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_crds.identity import canonical, digest_json, meaning_of
from soupctl_reconcilers.builds import SCORES
from soupctl_reconcilers.gate.metrics import METRICS, RowScore
from soupctl_reconcilers.outputs import Score
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.store.store import BlobError, Condition, Store


def measurement_key(check: Check, rows: str, model: str, adapter: str | None) -> str:
    how = meaning_of(check.model_copy(update={"max_rows": None}))  # `rows` stands for that.
    return digest_json([how, METRICS[check.metric].version, rows, model, adapter])


def stored(store: Store, key: str) -> Iterator[Score]:
    """Those whose evidence is intact, the earliest first."""
    for digest in store.listed(SCORES, key):
        try:
            score = Score.model_validate_json(store.read(digest))
        except BlobError:
            continue
        if store.condition(score.evidence)[0] is Condition.INTACT:
            yield score


def is_stored(store: Store, key: str, score: Score) -> bool:
    return store.is_listed(SCORES, key, digest_json(score.plain()))


def record(
    store: Store,
    key: str,
    check: Check,
    rows: Sequence[Row],
    scores: Sequence[RowScore],
    circumstances: dict[str, Any],
) -> Score:
    value = fsum(row.score * row.weight for row in scores) / fsum(row.weight for row in scores)
    if not isfinite(value):
        message = f"check `{check.name}` gave {value}, which is no score"
        raise SoupError(message, "train with a lower `learningRate`, or `precision: fp32`")
    header = {"format_version": 1, "check": meaning_of(check), "decoding": "greedy"}
    lines = [
        {
            "row": number,
            "record": record,
            "score": row.score,
            "weight": row.weight,
            **(row.shown or {}),
        }
        for (number, record), row in zip(rows, scores, strict=True)
    ]
    evidence = "".join(json.dumps(line) + "\n" for line in (header | circumstances, *lines))
    score = Score(value=value, evidence=store.put(evidence.encode()), **circumstances)
    store.append(SCORES, key, store.put(canonical(score.plain())))
    return score
