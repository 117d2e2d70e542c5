"""JSON Lines, a JSON array, or objects one after another, all read as a stream."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

import orjson

from soupctl_reconcilers.records.errors import ROW_LIMIT, Cells, ReadError, SourceRow, too_long
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.values import EXACT_JSON

_SPANS_LINES = re.compile(r"\s*(\[|\{[^\n]*[^}\s][ \t]*\n(?!\{)|\{\s*\n)")
_GAP = re.compile(r"[\s,\ufeff]*")


def read_json(file: File) -> Iterator[SourceRow]:
    start = file.start()
    if (first := _skip_gap(start, 0)) < len(start) and start[first] not in "[{":
        remedy = "remove any title, comment or Markdown fence, or set `format`"
        raise ReadError("this line is not JSON", remedy, start.count("\n", 0, first) + 1)
    if _SPANS_LINES.match(start):
        with file.text() as text:
            yield from _Stream(text).rows()
        return
    for number, line in enumerate(file.lines(), 1):
        try:
            row = orjson.loads(line)
        except orjson.JSONDecodeError:
            row = None
        # orjson is the faster, but forgets how a number was spelt and rounds a very long one.
        if type(row) is dict and _holds_no_fraction(row):
            yield number, row
        else:
            yield from ((number, row) for row in _exactly(line))


def _holds_no_fraction(row: dict[str, object]) -> bool:
    """True of flat rows and of plain turns. It does not look further into anything else."""
    for value in row.values():
        if type(value) is list:
            for turn in value:
                if type(turn) is not dict:
                    return False
                for part in turn.values():
                    if type(part) is not str:
                        return False
        elif type(value) in (float, dict):
            return False
    return True


def _exactly(line: str) -> Iterator[Cells | ReadError]:
    position = _skip_gap(line, 0)
    while position < len(line):
        try:
            value, end = EXACT_JSON.raw_decode(line, position)
        except (ValueError, RecursionError) as error:
            yield _malformed(error)
            return
        yield _row(value)
        position = _skip_gap(line, end) if isinstance(value, dict) else len(line)


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _row(value: object) -> Cells | ReadError:
    if isinstance(value, dict):
        return value
    return ReadError("this row is not a JSON object", 'write each row as `{"NAME": ..., ...}`')


def _malformed(error: ValueError | RecursionError, line: int | None = None) -> ReadError:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        remedy = "look there for a comment, or a stray or missing quote, comma or bracket"
        return ReadError(f"this is not JSON: {cause[:1].lower()}{cause[1:]}", remedy, line)
    return ReadError("this row is nested too deeply, or has an endless number", "remove it", line)


class _Stream:
    """Values parsed from a window that moves along the text."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._window = ""
        self._position = 0
        self._line = 1

    def rows(self) -> Iterator[SourceRow]:
        in_array = False
        while next_character := self._peek():
            if next_character == ("]" if in_array else "["):
                in_array = not in_array
                self._position += 1
            else:
                yield self._line, _row(self._value())
        if in_array:
            remedy = "it may have been cut short: export it again"
            raise ReadError("the file ends before its closing `]`", remedy, self._line)

    def _peek(self) -> str:
        while True:
            self._move_to(_skip_gap(self._window, self._position))
            if self._position < len(self._window) or not self._widen():
                return self._window[self._position : self._position + 1]

    def _value(self) -> object:
        while True:
            try:
                value, end = EXACT_JSON.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16
                if cut_off and len(self._window) - self._position > ROW_LIMIT:
                    raise too_long(self._line) from None
                if not (cut_off and self._widen()):
                    self._move_to(error.pos)
                    raise _malformed(error, self._line) from None
            except (ValueError, RecursionError) as error:
                raise _malformed(error, self._line) from None
            else:
                self._move_to(end)
                return value

    def _move_to(self, position: int) -> None:
        self._line += self._window.count("\n", self._position, position)
        self._position = position

    def _widen(self) -> bool:
        if more := self._text.read(max(2**20, len(self._window) - self._position)):
            self._window, self._position = self._window[self._position :] + more, 0
        return bool(more)
