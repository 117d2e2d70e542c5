"""Finds the held-out rows in a file that a trainer would be given, whatever its format."""

import json
import mmap
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from soupctl_reconcilers.records.media import media_of
from soupctl_reconcilers.records.record import MARK, Record

_SAMPLED, _FEWEST, _SHORTEST = 32, 3, 12
_ESCAPED = re.compile(r"""["'\\\n\r\t]""")


def holding(rows: Iterable[Record], files: Mapping[str, Path]) -> Iterator[str]:
    """Yield the files that have the text of most of the first rows. Compressed ones are missed."""
    texts = {max(_ESCAPED.split(text), key=len) for text in _telling([*islice(rows, _SAMPLED)])}
    spellings = [
        {text.encode(), json.dumps(text)[1:-1].encode()} for text in texts if len(text) >= _SHORTEST
    ]
    for name, path in files.items() if len(spellings) >= _FEWEST else ():
        if path.stat().st_size:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                found = sum(any(data.find(each) >= 0 for each in either) for either in spellings)
            if 2 * found > len(spellings):
                yield name


def _telling(rows: list[Record]) -> Iterator[str]:
    """Rows with media often share their words, and then only an answer tells one from another."""
    said = Counter(turn["content"] for row in rows for turn in row.get("messages", ()))
    for row in rows:
        turns = row.get("messages", ())
        if media_of(row):
            own = (turn["content"] for turn in turns if said[turn["content"]] == 1)
            yield next(own, "").replace(MARK, "\n")
        else:
            yield next((t["content"] for t in turns if t["role"] == "user"), row.get("text", ""))
