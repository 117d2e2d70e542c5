"""What `trace` found, as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from soupctl_crds.identity import short

if TYPE_CHECKING:
    from soupctl.operations.trace.reach import Trace


def render(found: "Trace") -> Iterator[str]:
    states = {
        (w["name"], w["version"]): " (erased)" if w["erased"] else " (withdrawn)"
        for w in found.withdrawn
    }
    sections = {
        "Rows": [
            f"{r['dataset']} at {short(r['snapshot'])}, row {r['row']:,}: {r['use']}"
            for r in found.rows
        ],
        "Builds": [
            f"{', '.join(b['addresses']) or 'in no lock'} {short(b['digest'])}"
            + (f", from commit {b['commit'][:12]}" if b["commit"] else "")
            for b in found.builds
        ],
        "Releases": [
            f"{r['name']} {r['version']}{states.get((r['name'], r['version']), '')}"
            for r in found.releases
        ],
        **{
            f"{kind.title()}s": [
                f"{h[kind]} {'has' if h['now'] else 'had'} {h['name']} {h['version']}"
                for h in holders
            ]
            for kind, holders in (("channel", found.channels), ("server", found.servers))
        },
        "Gates that scored on it": list(map(str, found.gates)),
    }
    if not any(sections.values()):
        yield (
            "It is in none of what could be searched."
            if found.unsearched
            else "It has reached nothing."
        )
    for title, lines in {**sections, "Could not search": found.unsearched}.items():
        yield from [f"{title}:", *(f"  {line}" for line in lines)] if lines else ()
