"""The sheet that `try --least-sure` writes. Its cells stay text, and read back as they were."""

import re

HEADER = ["prompt", "completion", "confidence"]
_FORMULA = re.compile(r"'* *[-=+@\t\r]")


def as_text(cell: str) -> str:
    """A spreadsheet would run it otherwise."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def as_written(cell: object) -> object:
    return cell.removeprefix("'") if isinstance(cell, str) and _FORMULA.match(cell) else cell
