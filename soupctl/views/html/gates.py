"""A gate's card in the report: its scores, its rivals, its weak groups and its confusions."""

from typing import Any

from soupctl.views.html import charts
from soupctl.views.html.markup import Markup, badge, table, tag
from soupctl_crds.diagnostics import count
from soupctl_reconcilers.outputs import CheckResult, verdicts

_ROWS_SHOWN = 25
_DRAWN = 15


def card(shown: dict[str, Any]) -> object:
    checks = [CheckResult.model_validate(each) for each in shown.get("checks", ())]
    heading = ("Check", "Score", "95% intervals", "Required", "")
    return (
        table(heading, map(_row, checks)) if checks else None,
        [_details(check) for check in checks],
        [_regressions(each) for each in shown.get("regressions", ())],
    )


def _row(check: CheckResult) -> tuple[object, ...]:
    scores = {who: (score.value, score.interval) for who, score in check.scores.items()}
    bounds = [check.thresholds[name] for name in ("min", "max") if name in check.thresholds]
    span = "{:.3g} to {:.3g}".format(*check.interval) if check.interval else None
    about = f"{check.metric}, {count(check.sample.rows, 'row')}"
    return (
        [check.name, tag("div", about, class_="faint")],
        [tag("b", f"{check.value:.4g}"), tag("div", span, class_="faint")],
        charts.intervals(scores, bounds),
        check.required,
        badge(check.status),
    )


def _details(check: CheckResult) -> object:
    told = [tag("li", line[0].upper() + line[1:], ".") for line in verdicts.highlights(check)]
    groups, figures = verdicts.weakest_first(check), list[Markup]()
    of_all = f"the weakest {_DRAWN} of {len(groups):,}" if len(groups) > _DRAWN else "weakest first"
    if groups:
        drawn = {name: (each.value, each.interval) for name, each in groups[:_DRAWN]}
        bounds = [check.thresholds[name] for name in ("worstSlice",) if name in check.thresholds]
        what = "Recall by class" if check.classes else "Score by group"
        chart = charts.intervals(drawn, bounds, names=230, colours=1)
        figures.append(tag("figure", chart, tag("figcaption", f"{what}, {of_all}")))
    if check.classes:
        figures.append(_confusions(check))
    if not (told or figures):
        return None
    return tag("h4", check.name), tag("ul", told), tag("div", figures, class_="columns")


def _confusions(check: CheckResult) -> Markup:
    """Draw the weakest classes, each followed by the one that it is most often taken for."""
    classes = check.classes or {}
    weakest = (name for name, _ in verdicts.weakest_first(check) if name in classes)
    pairs = ([name, *(label for label, _ in classes[name].confusions[:1])] for name in weakest)
    names = list(dict.fromkeys(name for pair in pairs for name in pair))[:_DRAWN]
    counts = {}
    for name in names:
        each = classes[name]
        given = each.taken_for | {name: round(each.value * each.rows)}
        named = [given.get(label, 0) for label in names]
        counts[name] = [*named, each.rows - sum(named)]
    caption = "Rows by expected class (down) and given class (across)"
    return tag("figure", charts.matrix(counts), tag("figcaption", caption))


def _regressions(found: dict[str, Any]) -> Markup:
    def answer(row: dict[str, Any], output: str, score: str) -> str:
        return f"{row[score]:.4g}" if row[output] is None else str(row[output])[:600]

    rows = [
        (
            row["row"],
            row["prompt"][:600],
            (row["expected"] or "")[:600],
            answer(row, "baselineOutput", "baselineScore"),
            answer(row, "output", "score"),
        )
        for row in found["rows"][:_ROWS_SHOWN]
    ]
    title = f"{found['check']}: worse than {found['baseline']} on {count(found['count'], 'row')}"
    if not rows:
        return tag("p", f"{title}, which `report --rows` quotes", class_="faint")
    title += f", of which these are the {len(rows)} worst" * (len(rows) < len(found["rows"]))
    return tag(
        "details",
        tag("summary", title),
        table(("Row", "Prompt", "Expected", "Before", "Now"), rows),
    )
