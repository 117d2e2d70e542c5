"""The pieces that terminal output is made of."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGEST = re.compile(r"sha256:([0-9a-f]{12})[0-9a-f]{52}")
_GAP = "   "
_NARROWEST_COLUMN = 20


def terminal_width() -> int | None:
    """None when results go to a file or a pipe, where nothing is wrapped or cut."""
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else None


def plain(text: object) -> str:
    """Names and values come from strangers' pull requests, and must not drive the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def paint(text: object, colour: str | None = None, *, bold: bool = False) -> str:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return plain(text)
    return typer.style(plain(text), fg=colour, bold=bold or None)


def value(shown: object) -> str:
    """Digests are cut to 12 digits."""
    if isinstance(shown, float):
        return f"{shown:.6g}"
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    return plain(_DIGEST.sub(r"\1", text))


def transition(before: object, after: object) -> str:
    sides = ["(none)" if side is None else value(side) for side in (before, after)]
    if terminal_width():
        sides = [side if len(side) <= 80 else f"{side[:77]}..." for side in sides]
    return " -> ".join(sides)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """On too narrow a terminal the last column wraps. Failing that, each row becomes a block."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [(indent + _GAP.join(map(str.ljust, row, widths))).rstrip() for row in cells]
    room = terminal_width()
    if room is None or all(len(line) <= room for line in lines):
        return lines
    start = len(indent) + sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    if room - start < _NARROWEST_COLUMN:
        return _blocks(cells, indent, room)
    return [
        wrapped
        for line in lines
        for wrapped in _wrap(line[start:], room, line[:start], " " * start)
    ]


def _blocks(cells: list[list[str]], indent: str, room: int) -> list[str]:
    """A first row in capitals is a heading, and labels the cells of the others."""
    headed = len(cells) > 1 and "".join(cells[0]).isupper()
    labels = [f"{cell.lower()}: " if headed and cell else "" for cell in cells[0]]
    lines = []
    for first, *others in cells[headed:]:
        lines += _wrap(first, room, indent, indent)
        for label, cell in zip(labels[1:], others, strict=True):
            lines += _wrap(label + cell, room, indent + "  ", indent + "    ") if cell else []
    return lines


def _wrap(text: str, room: int, first: str, rest: str) -> list[str]:
    """Words stay whole, so that a path or an address can be copied."""
    wrapper = textwrap.TextWrapper(
        room, first, rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.wrap(text) or [first.rstrip()]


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
