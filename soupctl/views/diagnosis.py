"""What `blame` and `bisect` found, as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from soupctl.views.text import plain

if TYPE_CHECKING:
    from soupctl.operations.bisect import Bisection
    from soupctl.operations.blame import Blamed


def blamed(rows: "list[Blamed]") -> Iterator[str]:
    if not rows:
        yield "It gave no wrong answers."
    for each in rows:
        place = f"{each.file}:{each.line}" if each.file else f"dataset/{each.dataset}"
        yield plain(f"{place} (row {each.row:,}), score {each.score:.3g}")
        yield f"  {_brief(each.prompt)} -> {_brief(each.answer)}"
        for failure in each.failures:
            said, wanted = _brief(failure["output"]), _brief(failure["expected"])
            yield f"    explains: {_brief(failure['prompt'])} -> {said}, not {wanted}"


def bisection(found: "Bisection") -> Iterator[str]:
    yield from (f"{_commit(s['commit'])}  {s['value']:.4g}  {s['status']}" for s in found.scored)
    yield from (f"{_commit(s['commit'])}  skipped: {s['why']}" for s in found.skipped)
    yield ""
    if found.commit is None:
        yield "The latest build passes."
        return
    yield plain(
        f"The first bad build is that of {_commit(found.commit)} {found.subject or ''}".strip()
    )
    yield from (plain(f"  {change}") for change in found.changes)
    if found.last_good is None:
        yield "No earlier build could be scored, so it may never have passed."


def _commit(label: str) -> str:
    return label if " " in label else label[:12]


def _brief(text: str) -> str:
    words = " ".join(text.split())
    return plain(words if len(words) <= 80 else f"{words[:77]}...")
