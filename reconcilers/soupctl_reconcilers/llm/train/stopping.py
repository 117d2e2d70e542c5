"""Early stopping: which rows are set aside, when their loss is looked at, and when to stop."""

from collections import Counter
from collections.abc import Iterable
from math import ceil

from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.records.prompts import near_copy_key
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.sample import by_prompt

Curve = list[tuple[int, float]]
_LOOKS = 10


def set_aside(datasets: Iterable[Iterable[Row]], share: float) -> tuple[list[list[Row]], list[Row]]:
    """Return each dataset's rows to train on, and all the others.

    Rows with one prompt stay together, and so do near copies, across the datasets too.
    """
    clusters, keyed = dict[bytes, bytes](), list[list[tuple[bytes, Row]]]()
    for rows in datasets:
        keyed.append([])
        for row in rows:
            prompt, copy = by_prompt(row)[0], near_copy_key(row[1])
            own = clusters.get(prompt) or clusters.get(copy) or prompt
            clusters[prompt] = clusters[copy] = own
            keyed[-1].append((own, row))
    sizes = Counter(key for rows in keyed for key, _ in rows)
    aside, taken, wanted = set[bytes](), 0, ceil(share * sizes.total())
    for key in sorted(sizes, key=digest_bytes):
        if taken < wanted and taken + sizes[key] <= min(2 * wanted, sizes.total() - 1):
            aside.add(key)
            taken += sizes[key]
    trained = [[row for key, row in rows if key not in aside] for rows in keyed]
    return trained, [row for rows in keyed for key, row in rows if key in aside]


def interval(steps: int, per_epoch: int) -> int:
    """Look after each epoch, or ten times in a run of fewer."""
    return min(per_epoch, ceil(steps / _LOOKS))


def best_step(curve: Curve) -> int | None:
    return min(curve, key=lambda point: point[1])[0] if curve else None


def has_run_out(patience: int, curve: Curve) -> bool:
    best = best_step(curve) or 0
    return sum(step > best for step, _ in curve) >= patience
