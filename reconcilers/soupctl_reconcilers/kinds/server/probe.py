"""Tells from a server's own answers which weights are behind a name.

The record is of that server's first-token log-probabilities, so a quantized base raises no alarm.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from statistics import fmean
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.metrics import TRAITS
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.server.replicas.replica import Replica
from soupctl_reconcilers.outputs import Data, GateOutputs, Seal
from soupctl_reconcilers.records.record import Record, Row
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.scoring.metrics.metric import with_answer
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError

_PROMPTS = (
    "Hello, can you help me?",
    "My order has not arrived.",
    "What is 17 times 3?",
    "I was charged twice.",
    "Translate into French: good morning",
    "The app crashes when I log in.",
    "Name three rivers.",
    "zebra 42 violet",
)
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
    serving = _serving(replica, seal)
    prompts = [
        Record(messages=[{"role": "user", "content": text}])
        if serving.get("chatTemplate", True)
        else Record(text=text)
        for text in _PROMPTS
    ]
    options = {**_options(serving), **replica.options}
    with replica.asking(model, options) as endpoint, ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(endpoint.first_token, prompts))


def require_some(replica: Replica, reading: Reading) -> None:
    if not any(reading):
        raise replica.error("gives no log-probabilities", "allow `top_logprobs` up to 10")


def first_fingerprint(replica: Replica, name: str, seal: Seal, context: Context) -> Fingerprint:
    """Fails unless what answers differs from the base, and answers as the gates saw it do."""
    model = replica.model(name)
    reading = read(replica, model, seal)
    require_some(replica, reading)
    with replica.bare() as bare:
        base = read(replica, bare, seal)
    # Requests that share a batch are summed in another order, as they will be under load.
    noise = max(distance(reading, read(replica, model, seal, at_once)) for at_once in (3, 6))
    if (effect := distance(reading, base)) < max(_LEAST_EFFECT, 2 * noise):
        message = f"{replica.url} answers to {name} as its base model does"
        raise SoupError(message, "check that it has LoRA enabled, and the right base")
    _require_the_gates_answers(replica, name, seal, context)
    tolerance = min(max(_SHARE_OF_EFFECT * effect, _TIMES_NOISE * noise), effect / 2)
    return Fingerprint(reading=reading, base=base, tolerance=tolerance)


def _require_the_gates_answers(replica: Replica, name: str, seal: Seal, context: Context) -> None:
    """Only their beginnings: under quantization, long answers part ways by and by."""
    try:
        rows = list(islice(_gated_answers(replica, seal, context), _SAMPLE))
    except BlobError:
        context.progress.note("its gates' answers are not in this store, and were not compared")
        return
    if not rows:
        context.progress.note("its gates recorded no plain answers, so none were compared")
    with replica.asking(replica.model(name), _options(_serving(replica, seal))) as endpoint:
        given = [answer.text for answer in endpoint.answers([row for row, _ in rows], _TOKENS)]
    same = sum(
        bool(text) and gated.startswith(text) for text, (_, gated) in zip(given, rows, strict=True)
    )
    if same < _NEARLY_ALL * len(rows):
        message = f"{replica.url}: {name} gives only {same} of {len(rows)} answers as gated"
        raise SoupError(message, "check its base model and its chat template")


def _gated_answers(replica: Replica, seal: Seal, context: Context) -> Iterator[tuple[Row, str]]:
    """Plain conversations with their plain answers, and never a row that was trained on."""
    attested = layout.claimed((replica.directory.folder(seal) / layout.GATES).read_bytes())
    checks = (
        c
        for gate in attested["predicate"]["gates"]
        for c in GateOutputs.model_validate(gate).checks
    )
    for check in (check for check in checks if not TRAITS[check.metric].scores_training_rows):
        for row in Evidence.read(context.store, check.adapter_score.evidence).rows:
            record, answer = row["record"], str(row.get("output", "")).strip()
            is_plain = not ({"reasoning", "unfinished"} & row.keys() or "tools" in record)
            is_plain &= "stopped" in row  # Else the output was chosen from a list, not generated.
            if is_plain and "messages" in record and answer and _UNDECODED not in answer:
                yield (row["row"], with_answer(record, record.get("chosen", []))), answer


def _serving(replica: Replica, seal: Seal) -> dict[str, Any]:
    file = replica.directory.folder(seal) / layout.SERVING
    return dict(json.loads(file.read_bytes())) if layout.SERVING in seal.files else {}


def _options(serving: dict[str, Any]) -> dict[str, Any]:
    arguments = serving.get("templateArgs")
    return {"chat_template_kwargs": arguments} if arguments else {}
