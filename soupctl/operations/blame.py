"""`blame`: the training rows most behind a check's wrong answers.

As in TracIn, a row is behind a failure as far as a step on it would favour the wrong answer over
the right one. As in RelatIF, that goes by the cosine of their gradients: by their product, rows
that are merely hard would lead. It is weighted by the adapter's doubt of the row's answer, since a
correct row that resembles a failure has a like gradient, and leaves little doubt.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state.lockfile import Lock, recorded
from soupctl.operations.built import BuiltAdapter, here
from soupctl.operations.load import load
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.events import Listener
from soupctl_reconcilers.outputs import GateOutputs
from soupctl_reconcilers.records.attachments import Attachments
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.media import in_words
from soupctl_reconcilers.records.reader import Reader
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.sources.resolver import Resolver
from soupctl_reconcilers.store.evidence import Evidence

_MOST_FAILURES, _AT_ONCE, _EXPLAINED = 512, 128, 3
_RIGHT_OR_WRONG = ("exactMatch", "classification", "contains", "numeric", "tokenF1")


@dataclass
class Blamed:
    dataset: str
    row: int
    score: float
    loss: float
    prompt: str
    answer: str
    failures: list[dict[str, Any]]
    file: str | None = None
    line: int | None = None


def blame(
    directory: Path, gate: Address, check: str | None, top: int, listener: Listener | None
) -> list[Blamed]:
    workspace = load(directory)
    context = here(workspace, gate, listener)
    failures = _failures(gate, check, context)
    adapter = BuiltAdapter.named(gate.key.partition("/")[0], context)
    if (method := AdapterSpec.model_validate(adapter.build.spec).method) != "sft":
        raise SoupError(
            f"`blame` cannot explain an adapter made by `{method}`", "it follows the loss of `sft`"
        )
    if not failures:
        return []
    ranked = heapq.nlargest(top, scored(adapter, failures, context), key=lambda pair: pair[0].score)
    _locate(ranked, workspace, context)
    return [blamed for blamed, _ in ranked]


def scored(
    adapter: BuiltAdapter, failures: list[dict[str, Any]], context: Context
) -> Iterator[tuple[Blamed, Record]]:
    """Every training row. Its score goes by the few failures that it explains best."""
    import numpy as np

    from soupctl_reconcilers.llm.inference.influence import Gradients, unit

    datasets, done = adapter.build.datasets, 0
    total = sum(data.train.rows for data in datasets.values()) + len(failures)
    gradients, directions = Gradients(adapter.base, adapter.folder), []
    for at in range(0, len(failures), _AT_ONCE):
        some = failures[at : at + _AT_ONCE]
        wrong, right = ([_answered(f, f[key]) for f in some] for key in ("output", "expected"))
        directions.append(gradients.directions(wrong, right))
        context.progress.advance("blame", done := done + len(some), total)
    towards = np.concatenate(directions)
    for name, data in datasets.items():
        rows = read_rows(context.store.path(data.digest), data, "train")
        while batch := list(islice(rows, _AT_ONCE)):
            sketches, losses = gradients.of(batch)
            for (number, record), loss, cosines in zip(
                batch, losses, unit(sketches) @ towards.T, strict=True
            ):
                best = np.argsort(-cosines)[:_EXPLAINED]
                explained = [_shown(failures[i]) for i in best if cosines[i] > 0]
                prompt, answer = _last(record, "user"), _last(record, "assistant")
                yield (
                    Blamed(
                        name,
                        number,
                        float(cosines[best].mean()) * math.sqrt(1 - math.exp(-loss)),
                        loss,
                        prompt,
                        answer,
                        explained,
                    ),
                    record,
                )
            context.progress.advance("blame", done := done + len(batch), total)


def _failures(gate: Address, name: str | None, context: Context) -> list[dict[str, Any]]:
    """Return a spread of the wrong answers. Without a name, those of failed checks go first."""
    gates = recorded(Lock.read(context.root).entries, GateOutputs)
    if gate not in gates:
        raise SoupError(
            f"{gate} has not been scored", suggest(gate, gates) if gates else "run `soupctl apply`"
        )
    checks = gates[gate].checks
    if name and name not in (names := [check.name for check in checks]):
        raise SoupError(f"{gate} has no check `{name}`", suggest(name, names))
    usable = [c for c in checks if name in (None, c.name) and c.metric in _RIGHT_OR_WRONG]
    if not usable:
        remedy = f"it needs a check by one of {', '.join(_RIGHT_OR_WRONG)}"
        raise SoupError("`blame` cannot explain a check that has no wrong answers to show", remedy)
    distinct = {  # Checks that share rows have the same wrong answers.
        (encode(row["record"]), row["output"]): row
        for check in [c for c in usable if c.status != "passed"] or usable
        for row in Evidence.read(context.store, check.adapter_score.evidence).rows
        if row["score"] < 1 and row.get("output", "").strip() and _last(row["record"], "assistant")
    }
    found = [row | {"expected": _last(row["record"], "assistant")} for row in distinct.values()]
    return found[:: -(-len(found) // _MOST_FAILURES) or 1]


def _answered(failure: dict[str, Any], answer: str) -> Row:
    turns = failure["record"]["messages"]
    last = max(at for at, turn in enumerate(turns) if turn["role"] == "assistant")
    context = [
        turn | {"masked": True} if turn["role"] == "assistant" else turn for turn in turns[:last]
    ]
    return failure["row"], failure["record"] | {
        "messages": [*context, Message(role="assistant", content=answer.strip())]
    }


def _shown(failure: dict[str, Any]) -> dict[str, Any]:
    return {
        "prompt": _last(failure["record"], "user"),
        **{key: failure[key] for key in ("row", "expected", "output")},
    }


def _last(record: Record, role: str) -> str:
    return next(
        (in_words(turn) for turn in reversed(record.get("messages", [])) if turn["role"] == role),
        "",
    )


def _locate(ranked: list[tuple[Blamed, Record]], workspace: Workspace, context: Context) -> None:
    """In the sources as they are now. A row that has left them has no place."""
    for name in {blamed.dataset for blamed, _ in ranked}:
        if (address := Address.of("dataset", name)) not in workspace.manifests:
            continue
        spec, waiting = (
            workspace.manifests.spec(address, DatasetSpec),
            defaultdict[bytes, list[Blamed]](list),
        )
        for blamed, record in sorted(ranked, key=lambda pair: pair[0].row):
            waiting[encode(record)] += [blamed] * (blamed.dataset == name)
        with suppress(SoupError):
            sources = Resolver(context.root, context.cache).find(spec, {})
            for place, record in Reader(spec, Attachments(context.root)).places(sources.paths):
                if alike := waiting.get(encode(record)):
                    found = alike.pop(0)
                    found.file, found.line = place.file, place.line
