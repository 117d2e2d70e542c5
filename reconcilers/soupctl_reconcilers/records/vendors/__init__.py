"""Layouts that wrap a conversation in a vendor's own envelope.

Each is a function from such a row to a plain one, and a row of `VENDORS`. It passes on the columns
that it does not know, so that they are read or noticed like any others.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from soupctl_reconcilers.records.errors import Cells
from soupctl_reconcilers.records.vendors import batch, bedrock, gemini, glaive, openai, xlam


class Vendor(NamedTuple):
    columns: set[str]
    unwrap: Callable[[Cells], Cells | None]
    """None for a row that is plain already."""
    looks_plain: bool = False
    """Its columns make a layout as they are, and only their values show the envelope."""


VENDORS = (
    Vendor({"input", "preferred_output"}, openai.preference, looks_plain=True),
    Vendor({"messages"}, bedrock.converse, looks_plain=True),
    Vendor({"contents"}, gemini.contents),
    Vendor({"query", "answers", "tools"}, xlam.calls),
    Vendor({"chat"}, glaive.chat),
    *(Vendor({request}, batch.exchange) for request in batch.REQUESTS),
)


def vendors_of(names: Collection[str], *, is_plain: bool) -> list[Vendor]:
    """`is_plain` says whether the names make a layout by themselves."""
    return [v for v in VENDORS if v.columns.issubset(names) and (v.looks_plain or not is_plain)]


def unwrapper(row: Cells, *, is_plain: bool) -> Callable[[Cells], Cells | None] | None:
    """A column may be called `body` or `chat` and be no envelope, so the values decide."""
    vendors = vendors_of(row, is_plain=is_plain)
    return next((vendor.unwrap for vendor in vendors if vendor.unwrap(row) is not None), None)
