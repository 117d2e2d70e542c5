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
from typing import Any, Literal, NamedTuple

from soupctl_crds.diagnostics import Diagnostic, SoupError, count
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import Outputs
from soupctl_reconcilers.outputs.monitor import MonitorOutputs
from soupctl_reconcilers.releases.versions import Candidate, Versions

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
    """Bound the candidate's mean less the baseline's."""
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


def why_worse(name: str, version: str, locked: Outputs | None, context: Context) -> str | None:
    """Return the verdict that stands against a version for good, whatever it is now beside."""
    for baseline, candidate in locked.worse or () if isinstance(locked, MonitorOutputs) else ():
        if candidate == version:
            return f"{candidate} was found worse than {baseline}"
    versions = Versions(context.store)
    return versions.why_worse(versions.find(name, version) or Candidate(name, version))


def judge(
    spec: MonitorSpec,
    name: str,
    versions: tuple[str, str],
    locked: Outputs | None,
    context: Context,
) -> Analysis:
    """Return the verdict of the logs. A row that cannot be read never speaks for the candidate."""
    assert spec.compare is not None
    if standing := why_worse(name, versions[1], locked, context):
        return Analysis("worse", standing)
    try:
        sums, faults, unread = _read(spec, context)
    except SoupError as error:
        return Analysis("undecided", str(error), problems=list(error.diagnostics))
    baseline, candidate = arms = [sums.get(f"{name}@{v}", (0, 0, 0)) for v in versions]
    verdict = verdict_of(bounds := interval(*arms), spec.compare.margin)
    told = [
        f"{v} has {n:,.0f} scores" + (f" with mean {total / n:.3f}" if n else "")
        for v, (n, total, _) in zip(versions, arms, strict=True)
    ]
    problems = [Diagnostic(fault, "log scores from 0 to 1") for fault in faults]
    if unread.rows and verdict in ("better", "noWorse"):  # Each may be one of its zeros.
        at_worst = interval(baseline, (candidate[0] + unread.rows, *candidate[1:]))
        if (verdict := verdict_of(at_worst, spec.compare.margin)) in ("worse", "undecided"):
            rows = f"{count(unread.rows, 'row')} that could change the verdict cannot be read"
            problems.append(Diagnostic(f"{unread.first}: {rows}", "mend what writes the log"))
            verdict = "undecided"
    verdict = "undecided" if faults and verdict != "worse" else verdict
    return Analysis(verdict, " and ".join(told), bounds, problems)


def _variance_of_mean(rows: float, total: float, squares: float) -> float:
    """Add two scores of 0 and two of 1, so that a run of like scores is no certainty."""
    return ((squares + 2) / (rows + 4) - ((total + 2) / (rows + 4)) ** 2) / rows


class _Unread(NamedTuple):
    rows: int = 0
    first: str = ""


def _read(spec: MonitorSpec, context: Context) -> tuple[dict[str, Sums], list[str], _Unread]:
    """Read the logs once for all the releases that are judged by them."""
    from soupctl_reconcilers.traffic import logs

    assert spec.compare is not None
    files, path = logs.files(spec, context), spec.compare.score
    state = [[name, context.cache.digest(file)] for name, file in files.items()]
    key = ("canary sums", spec.source, path)
    known = context.cache.recall(*key)
    if not known or known[0] != state:
        context.cache.remember(*key, value=(known := [state, *_add_up(files, path)]))
    return known[1], known[2], _Unread(*known[3])


def _add_up(files: dict[str, Path], path: str) -> tuple[dict[str, list[float]], list[str], _Unread]:
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    seen, faults, unread = set[str](), list[str](), _Unread()
    for place, row in _rows(files):
        if row is None:
            unread = _Unread(unread.rows + 1, unread.first or str(place))
        for request, model, value in _scores(row or {}, path):
            if (score := _number(value)) is None:
                faults = [*faults, f"{place}: `{path}` is not a score from 0 to 1"][:_NAMED]
            elif request is None or request not in seen:
                seen.add(request or "")
                arm = sums[model.rpartition("/")[2].rpartition(":")[2]]  # Less a gateway's prefix.
                arm[:] = arm[0] + 1, arm[1] + score, arm[2] + score**2
    return dict(sums), faults, unread


def _rows(files: dict[str, Path]) -> Iterator[tuple[object, dict[str, Any] | None]]:
    """Yield None for a row that cannot be read, but for the half line that ends a live log."""
    from soupctl_reconcilers.traffic import logs

    for file in files.items():
        torn = None
        for place, row in logs.rows(*file):
            if torn:
                yield torn, None
            if isinstance(row, dict):
                yield place, row
            torn = None if isinstance(row, dict) else place


def _scores(row: dict[str, Any], path: str) -> Iterator[tuple[str | None, str, Any]]:
    """Yield each request's id, model and score. Most rows have no feedback, and do not count."""
    from soupctl_reconcilers.records.errors import ReadError
    from soupctl_reconcilers.records.logs import at_path, is_log, model_of, outputs_in, request_id

    parts: list[tuple[dict[str, Any], str | None]] = [(row, None)]
    if is_log(row) and at_path(row, path) is None:
        with suppress(ReadError):
            parts = [(output.row, output.span) for output in outputs_in(row, None)]
    for fields, span in parts:
        if (value := at_path(fields, path)) not in (None, "") and (
            model := model_of(fields) or at_path(fields, "response.model")
        ):
            yield request_id(fields) or span, str(model), value


def _number(value: Any) -> float | None:
    try:
        return float(value) if 0 <= float(value) <= 1 else None
    except (ValueError, TypeError, OverflowError):
        return None
