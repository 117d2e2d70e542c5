"""How large a Parquet file's pages are once unpacked, which no reader tells beforehand.

The footer and the pages' headers are structs in Thrift's compact protocol, with numbered fields.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

_ROW_GROUPS, _COLUMNS, _METADATA = 4, 1, 3
_CHUNK_SIZE, _FIRST_DATA_PAGE, _DICTIONARY_PAGE = 7, 9, 11
_UNPACKED, _PACKED, _KINDS_OF_PAGE, _VALUES = 2, 3, (5, 7, 8), 1


def pages(path: Path) -> Iterator[tuple[int, int]]:
    """The bytes and the number of values of each."""
    with path.open("rb") as file:
        file.seek(-8, 2)
        file.seek(-8 - struct.unpack("<I", file.read(4))[0], 2)
        for group in _struct(file).get(_ROW_GROUPS, ()):
            for chunk in (column[_METADATA] for column in group[_COLUMNS]):
                start = file.seek(chunk.get(_DICTIONARY_PAGE) or chunk[_FIRST_DATA_PAGE])
                while file.tell() < start + chunk[_CHUNK_SIZE]:
                    header = _struct(file)
                    yield (
                        header[_UNPACKED],
                        sum(header[k][_VALUES] for k in _KINDS_OF_PAGE if k in header),
                    )
                    file.seek(abs(header[_PACKED]), 1)


def _struct(file: BinaryIO) -> dict[int, Any]:
    fields, number = {}, 0
    while head := file.read(1)[0]:
        number = number + (head >> 4) if head >> 4 else _value(file, 4)
        fields[number] = head & 15 == 1 if head & 15 in (1, 2) else _value(file, head & 15)
    return fields


def _value(file: BinaryIO, kind: int) -> Any:
    match kind:
        case 1 | 2 | 3:
            return file.read(1)[0]
        case 4 | 5 | 6:
            return (zigzag := _varint(file)) >> 1 ^ -(zigzag & 1)
        case 7 | 8:
            return file.seek(8 if kind == 7 else _varint(file), 1)
        case 9 | 10:
            head = file.read(1)[0]
            return [
                _value(file, head & 15)
                for _ in range(_varint(file) if head >> 4 == 15 else head >> 4)
            ]
        case 12:
            return _struct(file)
    raise ValueError(kind)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := file.read(1)[0]) & 127) << shift
        if byte < 128:
            return value
    raise ValueError(value)
