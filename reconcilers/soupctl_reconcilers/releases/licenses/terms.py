"""Whether one licence, or an expression of several, permits what is intended."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from soupctl_crds.diagnostics import FieldPath, SoupError, some
from soupctl_crds.release import LicenseLists, Use
from soupctl_reconcilers.releases.licenses.table import (
    Terms,
    key_of,
    misspelt,
    named_within,
    terms_of,
)

UNKNOWN = "its licence is unknown"
ANY_USE = Use.model_construct(commercial=True, redistributed=True)


def require_exact_denials(lists: LicenseLists, at: FieldPath) -> None:
    """`deny: GPL` would let every GPL through."""
    for index, name in enumerate(lists.deny):
        if meant := named_within(name):
            raise SoupError(
                f"`{name}` is not one licence, so it would deny nothing",
                f"list each by itself, as in `[{some(meant)}]`",
                field=(*at, "deny", index),
            )


def misspellings(lists: LicenseLists, declared: Iterable[str | None]) -> Iterator[str]:
    """A name that something declares is a custom licence, however like another it looks."""
    parts = (re.split(r"(?i)[()]|\s(?:and|or)\s", license or "") for license in declared)
    in_use = {key_of(part.strip()) for each in parts for part in each}
    for field, names in (("allow", lists.allow or ()), ("deny", lists.deny)):
        for name in names:
            if key_of(name) not in in_use and (meant := misspelt(name)):
                yield f"`{name}` in `licenses.{field}` matches nothing: did you mean `{meant}`?"


def objections(license: str | None, lists: LicenseLists, use: Use | None) -> list[str]:
    return _evaluate(license, lambda name: list(_objections(name, lists, use)))


def limits(license: str | None) -> list[str]:
    """Return what some use would run into. With no declared use, these are only notices."""
    return _evaluate(license, lambda name: list(_limits(terms_of(name), ANY_USE)))


def _evaluate(license: str | None, judge: Callable[[str], list[str]]) -> list[str]:
    """All of `A AND B` count, and the easier of `A OR B`."""
    text = license or "unknown"
    if not re.search(r"\s(AND|OR)\s", text, re.IGNORECASE):
        return judge(text)
    from license_expression import AND, OR, ExpressionError, Licensing

    def walk(node: Any) -> list[str]:
        if isinstance(node, OR):
            return min(map(walk, node.args), key=len)
        if isinstance(node, AND):
            return [found for part in node.args for found in walk(part)]
        return judge(str(node))

    try:
        return walk(Licensing().parse(text))
    except (ExpressionError, IndexError, RecursionError):
        return judge(text)


def _objections(name: str, lists: LicenseLists, use: Use | None) -> Iterator[str]:
    key, terms = key_of(name), terms_of(name)
    shown = terms.name if terms else name
    allowed = key in map(key_of, lists.allow or ())
    if key == "unknown":
        yield UNKNOWN
    elif key in map(key_of, lists.deny):
        yield f"{shown} is in `licenses.deny`"
    elif lists.allow and not allowed:
        yield f"{shown} is not in `licenses.allow`"
    elif not (terms or allowed):
        yield f"the terms of {shown} are not known, and it is not in `licenses.allow`"
    elif use:
        yield from _limits(terms, use)


def _limits(terms: Terms | None, use: Use) -> Iterator[str]:
    if terms is None:
        return
    found = []
    if terms.non_commercial and use.commercial:
        found.append("forbids commercial use")
    if terms.share_alike and use.redistributed:
        found.append("is share-alike, so what is redistributed may have to carry it too")
    if terms.no_derivatives and use.redistributed:
        found.append("forbids redistributing what is derived")
    if (most := terms.max_monthly_users) and (
        use.monthly_users is None or use.monthly_users > most
    ):
        declared = "not set" if use.monthly_users is None else f"{use.monthly_users:,}"
        found.append(f"holds up to {most:,} monthly users, and `use.monthlyUsers` is {declared}")
    yield from (f"{terms.name} {limit} ({terms.source})" for limit in found)
