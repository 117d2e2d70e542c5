"""The outputs that production is expected to be like."""

import heapq
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.metrics import TRAITS
from soupctl_reconcilers.grading.turns import Markers, is_trained
from soupctl_reconcilers.outputs import DatasetOutputs, Seal
from soupctl_reconcilers.records.logs import Output, message_text
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store

_MOST_ROWS = 5_000


def of_dataset(dataset: DatasetOutputs, store: Store) -> list[Output]:
    rows = read_rows(store.path(dataset.digest), dataset, "all")
    return _sampled(text for _, record in rows for text in _answer(record))


def of_gate(seal: Seal, store: Store) -> list[Output]:
    """Take it from the check with the most rows, of those that the released adapter answered."""
    recorded = [
        [row["output"] for row in evidence.rows]
        for evidence in _evidence(seal, store)
        if TRAITS[evidence.header["check"]["metric"]].is_like_production
    ]
    if not recorded:
        raise SoupError(
            f"this store has no outputs from the gate of version {seal.version}",
            "share the store that it was built into, or name a `dataset` to compare with",
        )
    largest = max(recorded, key=len)
    return _sampled(largest)


def markers_of(seal: Seal, store: Store) -> Markers:
    """Return the markers that the release's gate learnt, or else the usual ones."""
    learnt = (evidence.header.get("markers") for evidence in _evidence(seal, store))
    return Markers(**next(filter(None, learnt), {}))


def _evidence(seal: Seal, store: Store) -> Iterator[Evidence]:
    for digest in seal.keeps:
        with suppress(BlobError):
            evidence = Evidence.read(store, digest)
            if seal.adapter in evidence.header.get("derivedFrom", ()):
                yield evidence


def _answer(record: Record) -> Iterator[str]:
    turns = [*record.get("messages", ()), *record.get("chosen", ())]
    yield from map(message_text, list(filter(is_trained, turns))[-1:])
    if "text" in record:
        yield record["text"]


def _sampled(texts: Iterable[str]) -> list[Output]:
    lots = random.Random(0)
    return [Output(text) for text in heapq.nsmallest(_MOST_ROWS, texts, lambda _: lots.random())]
