"""A gate's table, the rows that are wrong or got worse, and a monitor's signals, on a terminal."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from soupctl.views.text import paint, plain, table
from soupctl_crds.diagnostics import count

if TYPE_CHECKING:
    from soupctl_reconcilers.outputs.gate import CheckResult, Estimate

_ROWS_SHOWN, _GROUPS_SHOWN = 10, 20
_WIDTH = 160


def checks(results: list[dict[str, Any]]) -> list[str]:
    from soupctl_reconcilers.outputs import CheckResult

    parsed = [CheckResult.model_validate(result) for result in results]
    heading = ("CHECK", "ROWS", "SCORE", "95% INTERVAL", "METRIC", "REQUIRED", "STATUS")
    lines = table([heading, *(row for check in parsed for row in _rows(check))])
    for check in parsed:
        lines += ["", *_groups(check)] if check.groups else []
    remarks = [plain(f"{check.name}: {remark}") for check in parsed for remark in _remarks(check)]
    return [*lines, "", *remarks] if remarks else lines


def failures(rows: list[dict[str, Any]]) -> list[str]:
    """List them once for all the checks that have the same."""
    checks = defaultdict[tuple[tuple[str, str, str], ...], list[str]](list)
    for check, wrong in groupby(rows, itemgetter("check")):
        checks[tuple(cells for row in wrong for cells in _quoted(row))].append(check)
    lines = []
    for cells, names in checks.items():
        wrong_rows = count(sum(bool(number) for number, _, _ in cells), "row")
        lines += ["", paint(f"{', '.join(names)}: {wrong_rows} wrong", bold=True)]
        lines += table(cells, "  ")
    return lines[1:] or ["No check calls any row wrong."]


def prompts(found: dict[str, str]) -> list[str]:
    lines = []
    for check, prompt in found.items():
        lines += ["", paint(f"{check}: the best prompt that was found for the rival", bold=True)]
        lines += [plain(f"  {line}") for line in (prompt or "(none)").splitlines()]
    return lines[1:]


def regressions(found: list[dict[str, Any]]) -> list[str]:
    lines = []
    for each in found:
        rows = each["rows"]
        title = f"{each['check']}: worse than {each['baseline']} on {count(len(rows), 'row')}"
        lines += ["", paint(title, bold=True)]
        lines += table((cells for row in rows[:_ROWS_SHOWN] for cells in _quoted(row)), "  ")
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
    from soupctl_reconcilers.outputs import verdicts

    yield check.name, *_figures(check.adapter_score), check.metric, check.required, check.status
    for who, (score, versus) in check.comparisons.items():
        yield f"  the {verdicts.name_of(check, who)}", *_figures(score), "", "", ""
        odds = f"p = {versus.p_value:.2g}"
        yield "    difference", *_figures(versus, "+"), odds, verdicts.outcome(check, versus), ""


def _groups(check: "CheckResult") -> list[str]:
    """Draw its slices, classes and figures, the weakest first."""
    from soupctl_reconcilers.outputs import verdicts

    groups = verdicts.weakest_first(check)
    more = ("PRECISION", "MISTAKES") if check.classes else ("", "")
    heading = (
        check.name,
        "ROWS",
        "RECALL" if check.classes else "SCORE",
        "95% INTERVAL",
        "",
        *more,
    )
    rows = [
        (
            f"  {name}",
            *_figures(g),
            verdicts.bar(g.value),
            verdicts.precision(g),
            verdicts.mistakes(g),
        )
        for name, g in groups[:_GROUPS_SHOWN]
    ]
    rest = len(groups) - len(rows)
    return [
        *table([heading, *rows]),
        *([f"  and {rest:,} better ones, which `-o json` lists"] if rest else []),
    ]


def _figures(found: "Estimate", sign: str = "") -> tuple[str, str, str]:
    ends = " to ".join(f"{end:{sign}.4g}" for end in found.interval or ())
    return f"{found.rows:,}", f"{found.value:{sign}.4g}", ends or "none"


def _remarks(check: "CheckResult") -> Iterator[str]:
    from soupctl_reconcilers.outputs import verdicts

    is_partial = "maxDropFromRelease" in check.thresholds and not check.release_score
    unfinished = any(score.unfinished for score in check.scores.values())
    if check.status != "passed" or is_partial or unfinished:
        yield check.detail
    yield from verdicts.highlights(check)
    if check.sample.overlap:
        yield f"{count(check.sample.overlap, 'row')} left out, which the adapter has seen"
    if clusters := check.adapter_score.clusters:
        yield f"its intervals go by {count(clusters, 'group')} of rows that belong together"


def _quoted(row: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    yield f"row {row['row']}", "prompt", _cut(row["prompt"])
    if row["expected"]:
        yield "", "expected", _cut(row["expected"])
    if "baselineScore" in row:
        yield "", f"baseline {row['baselineScore']:.4g}", _cut(row["baselineOutput"] or "")
    yield "", f"adapter {row['score']:.4g}", _cut(row["output"] or "")


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."
