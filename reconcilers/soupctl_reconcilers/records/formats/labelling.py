"""The sheet that `try --least-sure` writes. Its cells stay text, and read back as they were."""

import re

HEADER = ["prompt", "completion", "confidence"]
_FORMULA = r"""(?='*[ "]*[-=+@])|\A(?='*[ ]*[\t\r])"""
_FIELD = r"(?:\A|(?<=[;\t\r\n]))"
"""Where a spreadsheet may take a cell to begin, if it expects another separator."""


def as_text(cell: str) -> str:
    """Return the cell with an apostrophe wherever a spreadsheet could run what follows."""
    return re.sub(f"{_FIELD}(?:{_FORMULA})", "'", cell)


def as_written(cell: object) -> object:
    return re.sub(f"{_FIELD}(?:{_FORMULA})'", "", cell) if isinstance(cell, str) else cell
