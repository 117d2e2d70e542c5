"""Plans, drift reports and outcomes on a terminal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from soupctl.engine.results import (
    Action,
    Change,
    DriftReport,
    Outcome,
    Plan,
    Reason,
    Remark,
    Report,
)
from soupctl.views import grouping
from soupctl.views.text import paint, plain, table, transition
from soupctl_crds.diagnostics import count
from soupctl_reconcilers.contract import Work

SIGNS = {
    Action.CREATE: ("+", "green"),
    Action.UPDATE: ("~", "yellow"),
    Action.REPLACE: ("~", "yellow"),
    Action.MOVE: (">", "cyan"),
    Action.DELETE: ("-", "red"),
}


def render(report: Report, above: Report | None = None) -> list[str]:
    """`above` has just been shown, so what it found blocked or unchecked is not said again."""
    said = {*above.blocked, *above.unchecked} if above else set()
    changes = report.resource_changes if isinstance(report, Plan) else ()
    sections = [
        list(_changes(changes)),
        *(
            list(_remarks(title, colour, tuple(r for r in remarks if r not in said)))
            for title, colour, remarks in remark_groups(report)
        ),
        _earlier(report.already_pending) if isinstance(report, Plan) else [],
        [paint(verdict(report), bold=True)],
    ]
    return [line for section in sections if section for line in (*section, "")][:-1]


def remark_groups(report: Report) -> list[tuple[str, str | None, tuple[Remark, ...]]]:
    return [
        ("Drift", "red", report.resource_drift),
        ("Blocked", "red", report.blocked),
        ("Waiting", "yellow", report.waiting),
        ("Not checked", "yellow", report.unchecked),
        ("Notices", None, report.notices),
    ]


def verdict(report: Report) -> str:
    """One line that sums up any report."""
    if drifted := {remark.address for remark in report.resource_drift}:
        refused = (
            ""
            if isinstance(report, DriftReport)
            else " Until that is mended, only recalls and rollbacks are applied."
        )
        return f"Drift in {count(len(drifted), 'resource')}.{refused}"
    if isinstance(report, DriftReport):
        if unchecked := report.doubted:
            return f"No drift found, but {count(len(unchecked), 'resource')} could not be checked."
        return f"No drift: {count(report.up_to_date, 'resource')} checked."
    blocked = len({remark.address for remark in report.blocked})
    rest = [f"{blocked:,} blocked"] * bool(blocked)
    rest += [f"{len(report.waiting):,} waiting"] * bool(report.waiting)
    rest += [count(len(report.errors), "error")] * bool(report.errors)
    changes = report.resource_changes if isinstance(report, Plan | Outcome) else ()
    if isinstance(report, Outcome) and report.repaired:
        rest.insert(0, f"{len(report.repaired):,} repaired")
    settled = f"{report.up_to_date:,} up to date"
    if not changes:
        return f"{'Cancelled' if report.errors else 'No changes'}. {', '.join([*rest, settled])}."
    done = Counter(change.action for change in changes)
    added, deleted = done[Action.CREATE], done[Action.DELETE]
    changed = len(changes) - added - deleted
    trained = sum(change.work is Work.TRAIN for change in changes)
    if isinstance(report, Outcome):
        head = f"Applied: {added:,} added, {changed:,} changed, {deleted:,} deleted."
        return f"{head} {', '.join([f'{trained:,} trained', *rest])}."
    head = f"Plan: {added:,} to add, {changed:,} to change, {deleted:,} to delete."
    return f"{head} {', '.join([f'{trained:,} to train', *rest, settled])}."


def work(change: Change) -> str:
    if change.action is Action.DELETE and change.work is Work.NONE:
        return f"forget it; {change.summary or 'its bytes stay in the store'}"
    doing = f"{change.work}: {change.summary}" if change.summary else str(change.work)
    if change.work in (Work.RECORD, Work.NONE):
        doing = change.summary or ("" if change.previous_address else "record")
    moved = f"moved from {change.previous_address}" if change.previous_address else ""
    return "; ".join(filter(None, (moved, doing)))


def difference(reason: Reason) -> str:
    if reason.path == "--replace":
        return "asked for"
    if not reason.path.startswith("spec."):
        return "changed" if reason.after else "known after apply"
    return transition(reason.before, reason.after)


def _earlier(plan: Plan | None) -> list[str]:
    if not (plan and plan.is_noteworthy):
        return []
    lines = render(replace(plan, unchecked=(), notices=()))[:-2]
    lines += [f"error: {plain(error.message)}" for error in plan.errors]
    return [paint("Before this branch:", bold=True), *(f"  {line}".rstrip() for line in lines)]


def _changes(changes: tuple[Change, ...]) -> Iterator[str]:
    groups = grouping.changes(changes)
    width = max((len(group.shown.address) for group in groups), default=0)
    for group in groups:
        change = group.shown
        sign, colour = SIGNS[change.action]
        yield f"{paint(f'{sign} {change.address:{width}}', colour)}   {plain(work(change))}"
        reasons = (reason for reason in change.reasons if not reason.path.startswith("inputs."))
        yield from table(((reason.path, difference(reason)) for reason in reasons), "    ")
        yield from [f"    {group.names}"] if group.names else ()


def _remarks(title: str, colour: str | None, remarks: tuple[Remark, ...]) -> Iterator[str]:
    if remarks:
        yield paint(f"{title}:", colour, bold=True)
    for (address, remedy, names), groups in groupby(
        grouping.remarks(remarks),
        lambda group: (group.shown.address, group.shown.remedy, group.names),
    ):
        yield from (f"  {plain(address)}: {plain(group.shown.detail)}" for group in groups)
        yield from (f"    {plain(line)}" for line in (names, remedy) if line)
