"""Plans, drift reports and outcomes as Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterator, Sequence

from soupctl.engine.results import Change, Outcome, Plan, Remark, Report, Scored
from soupctl.views import channels, graphs, grouping, plans
from soupctl.views.grouping import Group
from soupctl.views.text import plain
from soupctl_reconcilers.contract import Holding
from soupctl_reconcilers.outputs.verdicts import bar

LIMIT = 60_000
"""In bytes, with room to spare under GitHub's 65,536 characters for a comment."""
_IN_THE_OPEN = 15
_UNFOLDED = 3
"""Drift, what is blocked and what is waiting."""
_DRAWN = 40
_CELL = 400
_DETAILED = 10
_UNFOLDED_ROWS = 20


def render(report: Report) -> list[str]:
    """Every list is cut to the same length, the longest at which the whole still fits."""
    rows = 1024
    while len("\n".join(lines := list(_document(report, rows))).encode()) > LIMIT and rows > 1:
        rows //= 2
    return lines


def _document(report: Report, rows: int) -> Iterator[str]:
    yield f"**{plans.verdict(report)}**"
    yield from _body(report, rows)
    earlier = report.already_pending if isinstance(report, Plan) else None
    if earlier and earlier.is_noteworthy:
        yield from _folded(
            f"Before this branch: {plans.verdict(earlier)}", list(_body(earlier, rows))
        )


def _body(report: Report, rows: int) -> Iterator[str]:
    errors = [
        _item(e.location or e.address or "", f"{e.message} {e.applies_to}".strip(), e.remedy)
        for e in report.errors
    ]
    yield from _section("Errors", _cut(errors, rows))
    groups = [
        (title, _cut([_remark(group) for group in grouping.remarks(remarks)], rows), len(remarks))
        for title, _, remarks in plans.remark_groups(report)
    ]
    for title, items, _ in groups[:_UNFOLDED]:
        yield from _section(title, items)
    changes = report.resource_changes if isinstance(report, Plan | Outcome) else ()
    yield from _changes(grouping.changes(sorted(changes, key=lambda c: not c.work.makes)), rows)
    yield from _holdings(report.holdings if isinstance(report, Plan) else (), rows)
    if report.checks:
        heading = [
            "| Check | Score | 95% interval | Base | Last release | Status |",
            "|---|--:|--:|--:|--:|---|",
        ]
        scores = sorted(report.checks, key=lambda check: check.status == "passed")
        yield from _table("Gates", heading, list(map(_score, scores)), rows)
        for check in [each for each in scores if each.is_current][: min(rows, _DETAILED)]:
            yield from _details(check)
    if 1 < len(changes) <= _DRAWN:
        drawing = graphs.mermaid(
            {c.address: c.inputs for c in changes}, {c.address: c.work for c in changes}
        )
        yield from _folded("Graph", ["", "```mermaid", *drawing, "```"])
    for title, items, number in groups[_UNFOLDED:]:
        yield from _folded(f"{title} ({number:,})", ["", *items]) if items else ()


def _changes(changes: Sequence[Group[Change]], rows: int) -> Iterator[str]:
    heading = ["", "| Action | Resource | Work | Why |", "|---|---|---|---|"]
    first, rest = changes[: min(rows, _IN_THE_OPEN)], changes[min(rows, _IN_THE_OPEN) :]
    if first:
        yield from (*heading, *map(_change, first))
    if rest:
        yield from _folded(f"{len(rest):,} more", [*heading, *_cut(list(map(_change, rest)), rows)])


def _holdings(holdings: Sequence[Holding], rows: int) -> list[str]:
    columns, held = channels.grid(holdings)
    heading = [f"| Release | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    lines = [
        f"| {release} | {' | '.join(_text(row.get(column, '')) for column in columns)} |"
        for release, row in held.items()
    ]
    return _table("Channels", heading, lines, rows) if lines else []


def _change(group: Group[Change]) -> str:
    change = group.shown
    why = [_text(f"{reason.path} {plans.difference(reason)}") for reason in change.reasons[:8]]
    why += ["and more"] * (len(change.reasons) > len(why))
    work = _text(plans.work(change))
    resource = "<br>".join(map(_text, filter(None, (change.address, group.names))))
    return f"| {change.action} | {resource} | {work} | {'<br>'.join(why)} |"


def _score(check: Scored) -> str:
    interval = "{:.4g} to {:.4g}".format(*check.interval) if check.interval else ""
    release = "" if check.release is None else f"{check.release:.4g}"
    status = check.status if check.is_current else f"{check.status} last time; to be scored"
    name = _text(f"{check.address.short}: {check.name}")
    return f"| {name} | {check.value:.4g} | {interval} | {check.base:.4g} | {release} | {status} |"


def _details(check: Scored) -> list[str]:
    """Tell how it fared against its rival, and draw its weakest groups."""
    if not (check.highlights or check.weakest):
        return []
    name = _text(f"{check.address.short}: {check.name}")
    lines = ["", f"**{name}**", "", *(f"- {_text(line)}" for line in check.highlights)]
    rows = [
        f"| {_text(w.name)} | {bar(w.value)} {w.value:.3g} | {w.rows:,} | {_text(w.mistakes)} |"
        for w in check.weakest
    ]
    return (
        [*lines, "", "| Weakest | Score | Rows | |", "|---|---|--:|---|", *rows] if rows else lines
    )


def _remark(group: Group[Remark]) -> str:
    remark = group.shown
    subject = f"{remark.address} ({group.names})" if group.names else remark.address
    return _item(subject, remark.detail, remark.remedy)


def _item(subject: object, detail: str, remedy: str | None) -> str:
    lead = f"**{_text(subject)}** " if subject else ""
    return f"- {lead}{_text(detail)}" + (f"<br>{_text(remedy)}" if remedy else "")


def _cut(lines: list[str], rows: int) -> list[str]:
    rest = len(lines) - rows
    return lines if rest <= 0 else [*lines[:rows], "", f"And {rest:,} more, which `-o json` lists."]


def _table(title: str, heading: list[str], lines: list[str], rows: int) -> list[str]:
    if len(lines) > _UNFOLDED_ROWS:
        return _folded(f"{title} ({len(lines):,})", ["", *heading, *_cut(lines, rows)])
    return _section(title, [*heading, *_cut(lines, rows)])


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", f"### {title}", "", *lines] if lines else []


def _folded(title: str, lines: list[str]) -> list[str]:
    return ["", f"<details><summary>{title}</summary>", *lines, "", "</details>"]


def _text(text: object) -> str:
    """Inert: no markup, link or mention survives, but for `code` of the plainest characters."""
    whole = plain(text)
    whole = whole if len(whole) <= _CELL else whole[:_CELL] + "…"
    pieces = re.split(r"""(`[\w ./:="'-]+`)""", whole)
    return "".join(piece if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _escaped(text: str) -> str:
    apart = re.sub(r"(?i)[@#]|www(?=\.)|:(?=\S)", lambda found: f"{found[0]}\u200b", text)
    return re.sub(r"[\\`*_\[\]<>|&~$]", lambda found: f"&#{ord(found[0])};", apart).replace(
        "-&#62;", "→"
    )
