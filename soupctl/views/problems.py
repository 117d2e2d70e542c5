"""Errors, each with its place and its remedy."""

from collections.abc import Iterable, Iterator

from soupctl.views.text import paint, plain
from soupctl_crds.diagnostics import Diagnostic


def render(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return [line for found in diagnostics for line in (*_one(found), "")][:-1]


def _one(found: Diagnostic) -> Iterator[str]:
    yield f"{paint('error:', 'red', bold=True)} {plain(found.message)}"
    where, address = found.location, found.address
    if where or address:
        yield "  " + plain(f"{where} ({address})" if where and address else where or address)
    if where and where.excerpt:
        yield f"  {where.line} | {plain(where.excerpt)}"
    if found.inputs:
        yield f"  {plain(found.applies_to)}"
    if found.remedy:
        yield f"  {plain(found.remedy)}"
