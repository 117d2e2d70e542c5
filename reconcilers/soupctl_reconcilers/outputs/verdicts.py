"""A check's result in the words that `show`, the report, the card and a pull request share."""

from collections.abc import Iterator

from soupctl_crds.diagnostics import count
from soupctl_reconcilers.outputs.gate import CheckResult, Comparison, Estimate, Recall

_BAR = 10


def name_of(check: CheckResult, who: str) -> str:
    """Return what to call one of `check.scores`."""
    return f"rival {check.rival.name}" if who == "rival" and check.rival else who


def outcome(check: CheckResult, versus: Comparison) -> str:
    """Say how the adapter fared, and for a tie what would settle it."""
    if versus.is_a_tie:
        rows = versus.rows_to_settle
        return f"a tie, which about {rows:,} rows would settle" if rows else "a tie"
    return "better" if check.direction * versus.value > 0 else "worse"


def rival_usage(check: CheckResult) -> str | None:
    if not (check.rival and check.rival_score and (each := check.rival_score.requests)):
        return None
    took = f"a request takes {each.median_seconds:.2g} s, or {each.p95_seconds:.2g} s at the p95"
    if each.input_tokens is None or each.output_tokens is None:
        return f"{took}; it counts no tokens, so its cost is not known"
    tokens = f"{took}, with {each.input_tokens:,.0f} tokens in and {each.output_tokens:,.0f} out"
    return tokens if check.rival.cost is None else f"{tokens}; 1,000 cost {check.rival.cost:,.4g}"


def weakest_first(check: CheckResult) -> list[tuple[str, Estimate]]:
    """Return its slices, classes and figures, from the worst to the best."""
    way = check.direction
    return sorted(check.groups.items(), key=lambda pair: (way * pair[1].value, -pair[1].rows))


def mistakes(group: Estimate) -> str:
    """Say what the rows of a class were taken for. Any other group has nothing to say."""
    if not isinstance(group, Recall):
        return ""
    told = [f"{rows:,} taken for {label}" for label, rows in group.confusions[:3]]
    return ", ".join(
        [*told, *([f"{group.unlabelled:,} given no label"] if group.unlabelled else [])]
    )


def precision(group: Estimate) -> str:
    found = group.precision if isinstance(group, Recall) else None
    return "" if found is None else f"{found:.3g}"


def bar(share: float) -> str:
    """Draw a share in text, which every forge and terminal shows."""
    full = round(_BAR * share)
    return "█" * full + "░" * (_BAR - full) if 0 <= share <= 1 else ""


def highlights(check: CheckResult) -> Iterator[str]:
    """Yield a line for each thing that its score alone does not tell."""
    if check.accuracy:
        classes = f"{len(check.classes or ()):,} classes"
        yield f"its score is macro-F1 over {classes}, and its accuracy {check.accuracy.value:.4g}"
    if check.rival_score and (versus := check.versus_rival):
        against = f"against {name_of(check, 'rival')}'s {check.rival_score.value:.4g}"
        yield f"{versus.value:+.3g} {against} is {outcome(check, versus)}"
    if usage := rival_usage(check):
        yield f"of the rival, {usage}"
    groups = weakest_first(check)
    if len({group.value for _, group in groups}) > 1:
        name, group = groups[0]
        figure = f"{'recall ' if isinstance(group, Recall) else ''}{group.value:.3g}"
        told = "; ".join(filter(None, [f"{figure} on {count(group.rows, 'row')}", mistakes(group)]))
        yield f"the weakest is {name} ({told})"
