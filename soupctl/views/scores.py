"""A gate's table, the rows that got worse, and a monitor's signals, on a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from soupctl.views.text import paint, plain, table
from soupctl_crds.diagnostics import count

if TYPE_CHECKING:
    from soupctl_reconcilers.outputs.gate import CheckResult, Estimate

_ROWS_SHOWN = 10
_WIDTH = 160


def checks(results: list[dict[str, Any]]) -> list[str]:
    from soupctl_reconcilers.outputs import CheckResult

    parsed = [CheckResult.model_validate(result) for result in results]
    heading = ("CHECK", "ROWS", "SCORE", "95% INTERVAL", "METRIC", "REQUIRED", "STATUS")
    remarks = [plain(f"{check.name}: {remark}") for check in parsed for remark in _remarks(check)]
    rows = table([heading, *(row for check in parsed for row in _rows(check))])
    return [*rows, "", *remarks] if remarks else rows


def regressions(found: list[dict[str, Any]]) -> list[str]:
    lines = []
    for each in found:
        rows = each["rows"]
        title = f"{each['check']}: worse than {each['baseline']} on {count(len(rows), 'row')}"
        lines += ["", paint(title, bold=True)]
        lines += table((cells for row in rows[:_ROWS_SHOWN] for cells in _pair(row)), "  ")
        if len(rows) > _ROWS_SHOWN:
            lines.append(f"  and {len(rows) - _ROWS_SHOWN:,} more, which `-o json` lists")
    return lines[1:]


def signals(found: list[dict[str, Any]]) -> list[str]:
    rows = [
        (
            *(each["name"], f"{each['distance']:.3g}", f"{each['threshold']:.3g}"),
            *("alarm" if each["alarm"] else "fine", each["detail"]),
        )
        for each in found
    ]
    return table([("SIGNAL", "DISTANCE", "THRESHOLD", "STATE", ""), *rows])


def _rows(check: "CheckResult") -> Iterator[tuple[str, ...]]:
    yield check.name, *_figures(check.adapter_score), check.metric, check.required, check.status
    for name, group in check.groups.items():
        yield f"  {name}", *_figures(group), "", "", ""
    for who, score, versus in (
        ("base", check.base_score, check.versus_base),
        ("release", check.release_score, check.versus_release),
        ("commonest answer", check.commonest_score, check.versus_commonest),
    ):
        if score and versus:
            yield f"  the {who}", *_figures(score), "", "", ""
            yield "    difference", *_figures(versus, "+"), f"p = {versus.p_value:.2g}", "", ""


def _figures(found: "Estimate", sign: str = "") -> tuple[str, str, str]:
    ends = " to ".join(f"{end:{sign}.4g}" for end in found.interval or ())
    return f"{found.rows:,}", f"{found.value:{sign}.4g}", ends or "none"


def _remarks(check: "CheckResult") -> Iterator[str]:
    is_partial = "maxDropFromRelease" in check.thresholds and not check.release_score
    unfinished = any(score.unfinished for score in check.scores.values())
    if check.status != "passed" or is_partial or unfinished:
        yield check.detail
    if check.sample.overlap:
        yield f"{count(check.sample.overlap, 'row')} left out, which the adapter has seen"
    if clusters := check.adapter_score.clusters:
        yield f"its intervals go by {count(clusters, 'group')} of rows that belong together"


def _pair(row: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    yield f"row {row['row']}", "prompt", _cut(row["prompt"])
    if row["expected"]:
        yield "", "expected", _cut(row["expected"])
    yield "", f"baseline {row['baselineScore']:.4g}", _cut(row["baselineOutput"] or "")
    yield "", f"adapter {row['score']:.4g}", _cut(row["output"] or "")


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."
