"""For a plan: how many requests a gate's rivals will be sent, and where."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from soupctl_crds.diagnostics import count
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.kinds.gate import prompt_search
from soupctl_reconcilers.kinds.gate.lookup import Measurement
from soupctl_reconcilers.kinds.gate.rivals import Prompted
from soupctl_reconcilers.kinds.gate.sealed import Gate
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Task
from soupctl_reconcilers.store.store import BlobError


@dataclass
class Due:
    """The requests for one endpoint. Checks that ask the same share them."""

    named: set[str] = field(default_factory=set)
    at_most: int = 0
    """Those whose prompts a search is still to decide."""
    has_unknown_rows: bool = False
    sees_training_rows: bool = False

    @property
    def requests(self) -> int:
        return len(self.named) + self.at_most

    def __str__(self) -> str:
        known = f"{'up to ' if self.at_most else ''}{count(self.requests, 'request')}"
        unknown = f"{known}, and one for each row," if self.requests else "a request for each row"
        return unknown if self.has_unknown_rows else known


def to_be_sent(gate: Gate, due: Iterable[Measurement], context: Context) -> dict[str, Due]:
    """Return them by the words for each endpoint."""
    places = defaultdict[str, Due](Due)
    for each in due:
        if not (spec := each.check.rival):
            continue
        rival, task = _at_hand(gate, each, context) or (None, None)
        ready = prompt_search.found(rival, task) if rival and task else None
        for ref in (ref for ref in spec.models if ref.url and (ref is spec or not ready)):
            place = places[f"{ref.name} at {ref.url}"]
            place.sees_training_rows |= bool(spec.examples or (spec.optimize and not ready))
            if spec.optimize and not ready:
                place.at_most += prompt_search.most_requests(spec.optimize, ref is spec)
            if ref is spec and ready and task:
                place.named |= ready.unasked(task)
            elif ref is spec and task:
                place.at_most += len(list(METRICS[each.check.metric].questions(task)))
            elif ref is spec:
                place.has_unknown_rows = True
    return places


def in_words(places: dict[str, Due]) -> Iterator[str]:
    for place, due in places.items():
        shown = due.sees_training_rows and (due.requests or due.has_unknown_rows)
        yield f"{due} to {place}{', which is shown training rows' if shown else ''}"


def _at_hand(gate: Gate, due: Measurement, context: Context) -> tuple[Prompted, Task] | None:
    with suppress(BlobError):
        if due.pool and context.purpose is not Purpose.OFFLINE:
            task = Task(due.check, due.pool.rows(context), None, due.file, context.progress)
            return Prompted.of(gate, due.pool, context), task
    return None
