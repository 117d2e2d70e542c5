"""Tells from a server's own answers which weights are behind a name.

The record is of that server's first-token log-probabilities, so a quantized base raises no alarm.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from statistics import fmean

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.metrics import TRAITS
from soupctl_reconcilers.kinds.server.replicas.replica import Replica
from soupctl_reconcilers.outputs import Data, GateOutputs, Seal
from soupctl_reconcilers.records.media import media_of
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.responders import served
from soupctl_reconcilers.scoring import first_tokens
from soupctl_reconcilers.scoring.metrics.metric import with_answer
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store

_TOP = 5
_LEAST_EFFECT = 1e-3
_SHARE_OF_EFFECT, _TIMES_NOISE = 0.05, 2.5
_SAMPLE, _NEARLY_ALL, _TOKENS = 16, 0.75, 8

_UNDECODED = "\N{REPLACEMENT CHARACTER}"

Reading = list[dict[str, float]]


class Fingerprint(Data):
    reading: Reading
    base: Reading
    tolerance: float

    def fault(self, found: Reading) -> str | None:
        if (apart := distance(self.reading, found)) <= self.tolerance:
            return None
        who = (
            "the base model"
            if any(self.base) and distance(self.base, found) <= self.tolerance
            else "other weights"
        )
        return f"answers as {who} would (distance {apart:.3g}, limit {self.tolerance:.3g})"


def distance(recorded: Reading, found: Reading) -> float:
    """The mean over the likeliest tokens. One that is absent counts as the least one found."""
    return fmean(
        abs(wanted[token] - got.get(token, min((got or wanted).values())))
        for wanted, got in zip(recorded, found, strict=True)
        for token in sorted(wanted, key=wanted.__getitem__)[-_TOP:]
    )


def read(replica: Replica, model: str, seal: Seal, at_once: int = 1) -> Reading:
    serving = replica.directory.serving(seal)
    prompts = first_tokens.prompts(as_chat=bool(serving.get("chatTemplate", True)))
    options = served.decoding(replica.directory.spec.type, serving) | dict(replica.options)
    with replica.asking(model, options) as endpoint, ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(endpoint.first_token, prompts))


def require_some(replica: Replica, reading: Reading) -> None:
    if not any(reading):
        raise replica.error("gives no log-probabilities", "allow `top_logprobs` up to 10")


def first_fingerprint(replica: Replica, name: str, seal: Seal, base: Reading) -> Fingerprint:
    """Return how the name answers. Raise if that is as the base does."""
    model = replica.model(name)
    require_some(replica, reading := read(replica, model, seal))
    # Requests that share a batch are summed in another order, as they will be under load.
    noise = max(distance(reading, read(replica, model, seal, at_once)) for at_once in (3, 6))
    if (effect := distance(reading, base)) < max(_LEAST_EFFECT, 2 * noise):
        message = f"{replica.url} answers to {name} as its base model does"
        raise SoupError(message, "check that it has LoRA enabled, and the right base")
    tolerance = min(max(_SHARE_OF_EFFECT * effect, _TIMES_NOISE * noise), effect / 2)
    return Fingerprint(reading=reading, base=base, tolerance=tolerance)


def answers_as_gated(
    replica: Replica, name: str, seal: Seal, found: Fingerprint, store: Store
) -> bool:
    """Raise if it answers otherwise than in its gates. Return False if they left nothing to go by.

    Only the beginnings are compared: under quantization, long answers part ways by and by.
    """
    evidence = list(_evidence(replica.directory.gates(seal), store))
    at_hand = (
        each
        for each in _gated_answers(evidence)
        if all(store.is_at_hand(medium["digest"]) for medium in media_of(each[0][1]))
    )
    if rows := list(islice(at_hand, _SAMPLE)):
        options = served.fields(replica.directory.spec.type, replica.directory.serving(seal))
        with replica.asking(replica.model(name), options) as endpoint:
            given = replace(endpoint, blobs=store.path).answers([row for row, _ in rows], _TOKENS)
        pairs = zip(given, rows, strict=True)
        alike = [_begins_with(gated, said.text) for said, (_, gated) in pairs]
    else:
        recorded = next(filter(None, (each.header.get(first_tokens.KEY) for each in evidence)), ())
        alike = list(map(first_tokens.begins_alike, recorded, found.reading))
    if sum(alike) < _NEARLY_ALL * len(alike):
        message = f"{replica.url}: {name} gives only {sum(alike)} of {len(alike)} answers as gated"
        raise SoupError(message, "check its base model and its chat template")
    return bool(alike)


def _begins_with(gated: str, said: str) -> bool:
    """Under a schema, each server has its own rules for white space."""
    return bool(said) and "".join(gated.split()).startswith("".join(said.split()))


def _evidence(gates: Iterable[GateOutputs], store: Store) -> Iterator[Evidence]:
    for check in (check for gate in gates for check in gate.checks):
        with suppress(BlobError):  # It is in another store, or was purged.
            yield Evidence.read(store, check.adapter_score.evidence)


def _gated_answers(evidence: Iterable[Evidence]) -> Iterator[tuple[Row, str]]:
    """Yield plain conversations with their plain answers, and never a row that was trained on."""
    unseen = (e for e in evidence if not TRAITS[e.header["check"]["metric"]].scores_training_rows)
    for row in (row for each in unseen for row in each.rows):
        record, answer = row["record"], str(row.get("output", "")).strip()
        is_plain = not ({"reasoning", "unfinished"} & row.keys() or "tools" in record)
        is_plain &= "stopped" in row  # Else the output was chosen from a list, not generated.
        if is_plain and "messages" in record and answer and _UNDECODED not in answer:
            yield (row["row"], with_answer(record, record.get("chosen", []))), answer
