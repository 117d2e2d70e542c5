"""`compare` on a terminal."""

from soupctl.operations.compare import Comparison, Ranked
from soupctl.views.text import duration, paint, plain, table

_HEADING = (
    "ADAPTER",
    "SCORE",
    "95% INTERVAL",
    "AGAINST THE BEST",
    "CHECK",
    "BASE",
    "TRAINING",
    "LICENCES",
)


def render(found: Comparison) -> list[str]:
    better = "lower" if found.lower_is_better else "higher"
    rows = [_row(each, is_best=each is found.ranking[0]) for each in found.ranking]
    notices = [plain(f"{notice.address}: {notice.detail}") for notice in found.notices]
    title = paint(f"{found.check}, where {better} is better", bold=True)
    return [title, "", *table([_HEADING, *rows]), *([""] if notices else []), *notices]


def _row(ranked: Ranked, *, is_best: bool) -> tuple[str, ...]:
    standing = "not comparable"
    if ranked.p_value is not None:
        standing = f"{'tied' if ranked.tied_with_best else 'worse'} (p = {ranked.p_value:.2g})"
    costs = [duration(ranked.seconds)] if ranked.seconds is not None else []
    costs += [f"costs {ranked.cost:.2f}"] if ranked.cost is not None else []
    return (
        ranked.address.name,
        f"{ranked.value:.4g}",
        "{:.4g} to {:.4g}".format(*ranked.interval) if ranked.interval else "",
        "best" if is_best else standing,
        ranked.status,
        ranked.model.name,
        ", ".join(costs),
        ", ".join(ranked.licenses),
    )
