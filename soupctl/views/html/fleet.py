"""The report's first screen: what needs a look, and each release against where it is held."""

from collections import defaultdict
from collections.abc import Mapping

from soupctl.operations.report import ResourceReport
from soupctl.views import channels
from soupctl.views.html.markup import TONES, Markup, badge, table, tag
from soupctl_crds.address import Address
from soupctl_reconcilers.outputs import ReleaseOutputs, WithdrawalOutputs, type_at

Resources = Mapping[Address, ResourceReport]
_SHOWN = 8


def attention(resources: Resources) -> list[Markup]:
    """The worst first. What is merely pending is counted above, and marked below."""
    found = [
        r.status
        for r in resources.values()
        if TONES.get(r.status.state) == "bad" or r.status.state == "waiting"
    ]
    found.sort(key=lambda status: status.state == "waiting")
    rows = [(tag("a", s.address, href=f"#{s.address}"), badge(s.state), s.detail) for s in found]
    heading = ("Resource", "State", "")
    rest = tag(
        "details", tag("summary", f"{len(rows) - _SHOWN:,} more"), table(heading, rows[_SHOWN:])
    )
    shown = [
        tag("h2", "Needs a look"),
        table(heading, rows[:_SHOWN]),
        *[rest] * (len(rows) > _SHOWN),
    ]
    return shown if rows else []


def releases(resources: Resources) -> list[Markup]:
    """Those that are not settled everywhere come first."""
    columns, held = channels.grid(r.status.holding for r in resources.values() if r.status.holding)
    withdrawn = defaultdict(list)
    for address in (a for a in resources if type_at(a) is WithdrawalOutputs):
        withdrawn[address.name].append(address.key)

    def cell(address: Address, version: str | None, since: str | None = None) -> object:
        state = resources[address].status.state
        shown = tag(
            "a", version or "nothing", href=f"#{address}", title=f"since {since}" if since else ""
        )
        return shown, " ", badge(state) if state != "ready" else None

    def row(release: Address) -> tuple[bool, list[object]]:
        holdings = [held.get(release.name, {}).get(column) for column in columns]
        addresses = [release, *(holding.address for holding in holdings if holding)]
        version = resources[release].shown.get("seal", {}).get("version")
        cells = [cell(h.address, h.version, h.since) if h else None for h in holdings]
        gone = [(badge("withdrawn", each), " ") for each in withdrawn.get(release.name, ())]
        is_settled = not gone and all(
            resources[address].status.state == "ready" for address in addresses
        )
        return is_settled, [release.name, cell(release, version), *cells, *[gone] * bool(withdrawn)]

    rows = sorted(
        (row(a) for a in resources if type_at(a) is ReleaseOutputs), key=lambda pair: pair[0]
    )
    heading = ("Release", "Published", *columns, *["Withdrawn"] * bool(withdrawn))
    return [tag("h2", "Fleet"), table(heading, (cells for _, cells in rows))] if rows else []
