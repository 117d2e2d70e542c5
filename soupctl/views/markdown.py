"""Plans, drift reports and outcomes as Markdown, for a pull request or a job's summary."""

from collections.abc import Iterator, Sequence

from soupctl.engine.results import Change, Outcome, Plan, Report
from soupctl.views import plans
from soupctl.views.text import plain

_ACTIVE = frozenset("\\`*_[]<>|&~@#!$:")


def render(report: Report) -> list[str]:
    lines = [f"**{plans.verdict(report)}**"]
    if changes := report.resource_changes if isinstance(report, Plan | Outcome) else ():
        lines += ["", "| | Resource | Work | Why |", "|---|---|---|---|", *map(_row, changes)]
    for title, _, remarks in plans.remark_groups(report):
        items = [(remark.address, remark.detail, remark.remedy) for remark in remarks]
        lines += _section(title, items)
    lines += _section(
        "Errors", [(e.location or e.address or "", e.message, e.remedy) for e in report.errors]
    )
    return lines


def _row(change: Change) -> str:
    why = "<br>".join(
        _text(f"{reason.path} {plans.difference(reason)}") for reason in change.reasons
    )
    return f"| {change.action} | {_text(change.address)} | {_text(plans.work(change))} | {why} |"


def _section(title: str, items: Sequence[tuple[object, str, str | None]]) -> Iterator[str]:
    if items:
        yield from ("", f"### {title}", "")
    for subject, detail, remedy in items:
        yield f"- **{_text(subject)}** {_text(detail)}" + (f"<br>{_text(remedy)}" if remedy else "")


def _text(text: object) -> str:
    return "".join(f"\\{letter}" if letter in _ACTIVE else letter for letter in plain(text))
