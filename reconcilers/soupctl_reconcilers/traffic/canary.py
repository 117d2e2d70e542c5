"""Whether a candidate scores worse in production than its baseline, however often that is asked.

The interval is the normal-mixture asymptotic confidence sequence of Waudby-Smith and others, in
"Time-uniform central limit theory" (2024). It goes by sums alone, so late rows change nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import log, sqrt
from pathlib import Path
from typing import Any, Literal

from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import Outputs
from soupctl_reconcilers.outputs.monitor import MonitorOutputs

Verdict = Literal["better", "noWorse", "worse", "undecided"]
Sums = Sequence[float]
"""An arm's number of scores, their sum, and the sum of their squares."""

_ALPHA = 0.05
_TIGHTEST_AT = 300
_LEAST_ROWS = 30
_NAMED = 3


@dataclass(frozen=True)
class Analysis:
    verdict: Verdict
    detail: str
    interval: tuple[float, float] | None = None
    problems: list[Diagnostic] = field(default_factory=list)


def interval(baseline: Sums, candidate: Sums) -> tuple[float, float] | None:
    """For the candidate's mean less the baseline's."""
    if min(baseline[0], candidate[0]) < _LEAST_ROWS:
        return None
    difference = candidate[1] / candidate[0] - baseline[1] / baseline[0]
    spread = 8 / _TIGHTEST_AT / (1 / baseline[0] + 1 / candidate[0])
    widening = (1 + 1 / spread) * 2 * log(sqrt(spread + 1) / _ALPHA)
    radius = sqrt((_variance_of_mean(*baseline) + _variance_of_mean(*candidate)) * widening)
    return difference - radius, difference + radius


def verdict_of(bounds: tuple[float, float] | None, margin: float) -> Verdict:
    if bounds and bounds[0] > -margin:
        return "better" if bounds[0] > 0 else "noWorse"
    return "worse" if bounds and bounds[1] < 0 else "undecided"


def judge(
    spec: MonitorSpec,
    name: str,
    versions: tuple[str, str],
    locked: Outputs | None,
    context: Context,
) -> Analysis:
    """`worse` stands for good. Logs that cannot all be read let nothing in."""
    assert spec.compare is not None
    baseline, candidate = versions
    is_locked = isinstance(locked, MonitorOutputs) and versions in (locked.worse or ())
    if is_locked or context.store.named(mark(name, versions)):
        return Analysis("worse", f"{candidate} was found worse than {baseline}")
    try:
        sums, faults = _read(spec, context)
    except SoupError as error:
        return Analysis("undecided", str(error), problems=list(error.diagnostics))
    arms = [sums.get(f"{name}@{version}", (0, 0, 0)) for version in versions]
    verdict = verdict_of(bounds := interval(*arms), spec.compare.margin)
    told = [
        f"{v} has {n:,.0f} scores" + (f" with mean {total / n:.3f}" if n else "")
        for v, (n, total, _) in zip(versions, arms, strict=True)
    ]
    problems = [Diagnostic(fault, "log scores from 0 to 1") for fault in faults]
    return Analysis(
        "undecided" if faults and verdict != "worse" else verdict,
        " and ".join(told),
        bounds,
        problems,
    )


def mark(name: str, versions: tuple[str, str]) -> str:
    """The store's name for that verdict, which no revert of the lock takes back."""
    return f"worse/{name}/{'/'.join(versions)}"


def _variance_of_mean(rows: float, total: float, squares: float) -> float:
    """As if it had two more scores of 0 and of 1, so that a run of like scores is no certainty."""
    return ((squares + 2) / (rows + 4) - ((total + 2) / (rows + 4)) ** 2) / rows


def _read(spec: MonitorSpec, context: Context) -> tuple[dict[str, Sums], list[str]]:
    """Once for all the releases that are judged by these files."""
    from soupctl_reconcilers.traffic import logs

    assert spec.compare is not None
    files, path = logs.files(spec, context), spec.compare.score
    state = [
        (name, digest)
        for name, digest in zip(files, map(context.cache.digest, files.values()), strict=True)
    ]
    key = ("canary scores", spec.source, path)
    known = context.cache.recall(*key)
    if not known or known[0] != list(map(list, state)):
        context.cache.remember(*key, value=(known := [state, *_add_up(files, path)]))
    return known[1], known[2]


def _add_up(files: dict[str, Path], path: str) -> tuple[dict[str, list[float]], list[str]]:
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    seen, faults = set[str](), list[str]()
    for place, request, model, value in _scores(files, path):
        if (score := _number(value)) is None:
            faults += [f"{place}: `{path}` is not a score from 0 to 1"] * (len(faults) < _NAMED)
        elif request is None or request not in seen:
            seen.add(request or "")
            arm = sums[model.rpartition("/")[2].rpartition(":")[2]]  # Without a gateway's prefix.
            arm[:] = arm[0] + 1, arm[1] + score, arm[2] + score**2
    return dict(sums), faults


def _scores(files: dict[str, Path], path: str) -> Iterator[tuple[object, str | None, str, Any]]:
    """A live log often ends in half a line, and most rows have no feedback: neither counts."""
    from soupctl_reconcilers.records.errors import ReadError
    from soupctl_reconcilers.records.logs import at_path, is_log, model_of, outputs_in, request_id
    from soupctl_reconcilers.traffic import logs

    for place, row in (each for file in files.items() for each in logs.rows(*file)):
        if isinstance(row, ReadError):
            continue
        parts: list[tuple[dict[str, Any], str | None]] = [(row, None)]
        if is_log(row) and at_path(row, path) is None:
            with suppress(ReadError):
                parts = [(output.row, output.span) for output in outputs_in(row, None)]
        for fields, span in parts:
            if (value := at_path(fields, path)) not in (None, "") and (
                model := model_of(fields) or at_path(fields, "response.model")
            ):
                yield place, request_id(fields) or span, str(model), value


def _number(value: Any) -> float | None:
    try:
        return float(value) if 0 <= float(value) <= 1 else None
    except (ValueError, TypeError, OverflowError):
        return None
