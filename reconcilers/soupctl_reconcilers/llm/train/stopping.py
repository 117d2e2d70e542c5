"""Early stopping: which rows are set aside, when their loss is looked at, and when to stop."""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil

from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.records.prompts import near_copy_key
from soupctl_reconcilers.records.record import Row

Curve = list[tuple[int, float]]
_LOOKS = 10


def set_aside(rows: Iterable[Row], share: float) -> tuple[list[Row], list[Row]]:
    """Return the rows to train on, and the others. Groups and copies are never parted."""
    clusters = defaultdict[str, list[Row]](list)
    for row in (rows := list(rows)):
        group = row[1].get("group")
        clusters[digest_bytes(group.encode() if group else near_copy_key(row[1]))].append(row)
    aside, wanted = set[int](), ceil(share * len(rows))
    for _, cluster in sorted(clusters.items()):
        if len(aside) < wanted and len(aside) + len(cluster) <= min(2 * wanted, len(rows) - 1):
            aside.update(number for number, _ in cluster)
    return [row for row in rows if row[0] not in aside], [row for row in rows if row[0] in aside]


def interval(steps: int, per_epoch: int) -> int:
    """Look after each epoch, or ten times in a run of fewer."""
    return min(per_epoch, ceil(steps / _LOOKS))


def best_step(curve: Curve) -> int | None:
    return min(curve, key=lambda point: point[1])[0] if curve else None


def has_run_out(patience: int, curve: Curve) -> bool:
    best = best_step(curve) or 0
    return sum(step > best for step, _ in curve) >= patience
