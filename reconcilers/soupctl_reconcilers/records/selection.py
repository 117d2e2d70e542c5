"""Which of a source's rows a dataset has: `where` and `take`."""

import heapq
import re
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from difflib import get_close_matches
from hashlib import sha256
from math import ceil
from pathlib import Path
from typing import Any
from unicodedata import normalize

from soupctl_crds.rows import DATE, NUMBER
from soupctl_reconcilers.records.canonical import decode, encode
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.snapshot import Batch, batched

_CODE = re.compile(r"0\d")


def condition_test(column: str, condition: Any) -> Callable[[str], bool]:
    """It takes a cell as text, so that it gives the same answer in every format."""
    if not isinstance(condition, dict):
        wanted = _comparables(condition)
        return lambda cell: _comparable(cell) in wanted
    unwanted = _comparables(condition.get("not", []))
    bounds = [condition.get("min"), condition.get("max")]
    by_date = any(bound and DATE.fullmatch(bound) for bound in bounds)
    low, high = (bound and _ordered(bound, by_date, column) for bound in bounds)

    def test(cell: str) -> bool:
        if unwanted and _comparable(cell) in unwanted:
            return False
        if not any(bounds) or not cell.strip():
            return not any(bounds)
        value = _ordered(cell.strip(), by_date, column)
        return (low is None or value >= low) and (high is None or value <= high)

    return test


def misspelt(column: str, condition: Any, cells: Collection[str]) -> Iterator[str]:
    """Notices of the values that no cell has, though some cell comes close."""
    named = condition.get("not", []) if isinstance(condition, dict) else condition
    met = set(map(_comparable, cells))
    folded = [cell.strip().casefold() for cell in cells]
    for value in [named] if isinstance(named, str) else named:
        is_idle = _comparable(value) not in met and not NUMBER.fullmatch(value)
        if is_idle and get_close_matches(value.casefold(), folded, 1, cutoff=0.75):
            yield f"`{value}` in `where.{column}` matches no row: check its spelling and case"


def take(batches: Iterable[Batch], amount: int | str, spool: Path) -> Iterator[Batch]:
    """The rows with the lowest hashes, in their own order. It holds 8 bytes for each row.

    So a larger sample holds every smaller one, and one new row displaces at most one other.
    """
    ranks = array("Q")
    with spool.open("w+b") as file:
        for batch in batches:
            ranks.extend(map(_rank, batch.records))
            file.writelines(batch.lines)
        size = amount if isinstance(amount, int) else ceil(Decimal(amount[:-1]) * len(ranks) / 100)
        chosen = set(heapq.nsmallest(size, range(len(ranks)), key=ranks.__getitem__))
        file.seek(0)
        yield from batched((decode(line), line) for at, line in enumerate(file) if at in chosen)


def _rank(record: Record) -> int:
    """Another system prompt or another kept column draws the same sample."""
    bare = record.copy()
    bare.pop("kept", None)
    if "messages" in bare:
        bare["messages"] = [turn for turn in bare["messages"] if turn["role"] != "system"]
    return int.from_bytes(sha256(encode(bare)).digest()[:8])


def _comparables(values: str | list[str]) -> set[object]:
    return set(map(_comparable, [values] if isinstance(values, str) else values))


def _comparable(text: str) -> object:
    """`4.0` is `4` and `TRUE` is `true`, but `007` is not `7`."""
    text = normalize("NFC", text.strip())
    if NUMBER.fullmatch(text) and not _CODE.match(text):
        return Decimal(text)
    return text.lower() if text.lower() in ("true", "false") else text


def _ordered(text: str, by_date: bool, column: str) -> Any:
    if found := DATE.match(text) if by_date else NUMBER.fullmatch(text):
        return found[0] if by_date else Decimal(text)
    kind = "a date such as 2024-01-31" if by_date else "a number such as 1234.5"
    raise ReadError(
        f"`{column}` is not {kind}, which `min` and `max` need",
        "mend it, or leave that value out with `not`",
    )
