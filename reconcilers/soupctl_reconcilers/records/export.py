"""Records in the layouts that trl reads, for `soupctl export` and for outside trainers."""

import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

from soupctl_reconcilers.records.record import Message, Record


def write(
    records: Iterable[Record], file: IO[bytes], more: Mapping[str, Any] | None = None
) -> None:
    """Write JSON Lines, with `more` in each. Kept columns are no part of what is trained."""
    for record in records:
        file.write(
            json.dumps({**_row(record), **(more or {})}, ensure_ascii=False).encode() + b"\n"
        )


def _row(record: Record) -> dict[str, Any]:
    if "text" in record:
        return {"text": record["text"]}
    turns, tools = (
        _turns(record["messages"]),
        {"tools": record["tools"]} if "tools" in record else {},
    )
    if "chosen" in record:
        sides = {"chosen": _turns(record["chosen"]), "rejected": _turns(record["rejected"])}
        return {"prompt": turns, **sides, **tools}
    if "label" in record:
        return {"prompt": turns[:-1], "completion": turns[-1:], "label": record["label"], **tools}
    return {"messages": turns, **tools}


def _turns(turns: list[Message]) -> list[dict[str, Any]]:
    """A turn that is only context gets `weight: 0`, as OpenAI's files have it."""
    return [
        {k: v for k, v in turn.items() if k != "masked"}
        | ({"weight": 0} if "masked" in turn else {})
        for turn in turns
    ]
