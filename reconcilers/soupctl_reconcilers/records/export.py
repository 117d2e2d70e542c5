"""Records in the layouts that trl reads, for `soupctl export` and for outside trainers."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from soupctl_crds.identity import hex_of
from soupctl_reconcilers.records.media import COLUMNS, Blobs, format_of, media_of, parts
from soupctl_reconcilers.records.record import Medium, Message, Record


def write(
    records: Iterable[Record],
    file: IO[bytes],
    blobs: Blobs,
    folder: Path,
    more: Mapping[str, Any] | None = None,
) -> None:
    """Write JSON Lines, with `more` in each. Kept columns are no part of what is trained.

    Any media go into `folder`, which is to stand beside the file.
    """
    for record in records:
        row = _row(record)
        for medium in media_of(record):
            row.setdefault(COLUMNS[medium["type"]], []).append(_copy(medium, blobs, folder))
        file.write(json.dumps({**row, **(more or {})}, ensure_ascii=False).encode() + b"\n")


def _copy(medium: Medium, blobs: Blobs, folder: Path) -> str:
    data = blobs(medium["digest"]).read_bytes()
    found = format_of(data)
    folder.mkdir(exist_ok=True)
    (folder / (name := f"{hex_of(medium['digest'])}.{found and found.name}")).write_bytes(data)
    return f"{folder.name}/{name}"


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
        {k: v for k, v in turn.items() if k not in ("masked", "media")}
        | ({"content": list(parts(turn, lambda m: {"type": m["type"]}))} if "media" in turn else {})
        | ({"weight": 0} if "masked" in turn else {})
        for turn in turns
    ]
