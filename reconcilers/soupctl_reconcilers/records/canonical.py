"""The one way in which a record is written down. Identities rest on these bytes."""

import json
from typing import cast

import orjson

from soupctl_reconcilers.records.record import Record

# Only tool schemas and arguments hold numbers, and orjson's spelling of those varies with its
# version. The standard library's is fixed by the language, and the two agree on all the rest.
_MAY_HOLD_NUMBERS = b'"tool'
_HELD_OUT = b',"heldOut":"'
_exact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode(record: Record) -> bytes:
    """One line of compact JSON, with keys in the order given. Raises ValueError if it has none."""
    try:
        line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
        if line.find(_MAY_HOLD_NUMBERS) < 0:
            return line
    except orjson.JSONEncodeError:
        pass
    return _exact(record).encode() + b"\n"


def decode(line: bytes) -> Record:
    return cast(Record, json.loads(line) if _MAY_HOLD_NUMBERS in line else orjson.loads(line))


def marked(line: bytes, group: str) -> bytes:
    """Return the line of a record as a snapshot has it once a rule has held it out."""
    return line[:-2] + _HELD_OUT + group.encode() + b'"}\n'


def unmarked(line: bytes) -> tuple[bytes, str | None]:
    """Undo `marked`. The group is None for a line that has no mark."""
    if (at := line.rfind(_HELD_OUT, -48)) < 0 or line.count(b"}", at) > 1:
        return line, None
    return line[:at] + b"}\n", line[at + len(_HELD_OUT) : -3].decode()


def without_kept(line: bytes) -> bytes:
    """The line of a record that has kept columns, which come last, as if it had none."""
    return line[: line.rindex(b',"kept":{')] + b"}\n"
