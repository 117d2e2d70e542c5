"""The pieces that terminal output is made of."""

import json
import os
import re
from collections.abc import Iterable, Sequence

import typer

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGEST = re.compile(r"sha256:([0-9a-f]{12})[0-9a-f]{52}")


def plain(text: object) -> str:
    """Names and values come from strangers' pull requests, and must not drive the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def paint(text: object, colour: str | None = None, *, bold: bool = False) -> str:
    if os.environ.get("NO_COLOR"):
        return plain(text)
    return typer.style(plain(text), fg=colour, bold=bold or None)


def value(shown: object) -> str:
    """Digests are cut to 12 digits."""
    if isinstance(shown, float):
        return f"{shown:.6g}"
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    return plain(_DIGEST.sub(r"\1", text))


def transition(before: object, after: object) -> str:
    return " -> ".join("(none)" if side is None else value(side)[:80] for side in (before, after))


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [(indent + "   ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
