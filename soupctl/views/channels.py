"""What channels hold, have held, and are to hold."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from soupctl.views.text import plain, table, transition
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import Holding

if TYPE_CHECKING:
    from soupctl.operations.history import Stay
    from soupctl.operations.promote import Promotion


def grid(holdings: Iterable[Holding]) -> tuple[list[Address], dict[str, dict[Address, Holding]]]:
    """A column for each channel and server, and a row for each release."""
    rows: dict[str, dict[Address, Holding]] = {}
    for holding in sorted(holdings, key=lambda holding: holding.address.key):
        rows.setdefault(holding.address.key, {})[holding.address.manifest] = holding
    return sorted({column for row in rows.values() for column in row}), rows


def stays(journal: "list[Stay]") -> list[str]:
    rows = [
        (s.version or "nothing", s.sequence, s.since, s.until or "", ", ".join(s.approvers))
        for s in journal
    ]
    approved = "APPROVED BY" if any(stay.approvers for stay in journal) else ""
    return (
        ["", *table([("VERSION", "SEQUENCE", "SINCE", "UNTIL", approved), *rows])] if rows else []
    )


def promotion(done: "Promotion") -> list[str]:
    if not done.changes:
        return [f"{done.channel} names all that {done.source} holds, by soupctl.lock."]
    rows = table(
        (change.release, transition(change.before, change.after)) for change in done.changes
    )
    return [*rows, "", plain(f"Edited {done.file}. {done.channel} moves when that is applied.")]
