"""Parquet, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any
from uuid import UUID

from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader
from arro3.io import read_parquet as read_batches

from soupctl_reconcilers.records.columns import recognise
from soupctl_reconcilers.records.errors import ROW_LIMIT, ReadError, SourceRow, too_long
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.formats.pages import pages

_MAX_PAGE, _BATCH_BYTES = 256 << 20, 128 << 20


def read_parquet(file: File) -> Iterator[SourceRow]:
    batches = _open(file)
    names, unused = batches.schema.names, []
    with suppress(ReadError):
        unused = recognise(names, file.spec).unused

    def rows(batch: RecordBatch) -> Iterator[tuple[object, ...]]:
        """An unused column, which may hold embeddings, is not converted once it was noticed."""
        skipped = set(filter(file.remarks.is_settled, unused))
        blank = [None] * batch.num_rows
        return zip(*(blank if n in skipped else _cells(batch[n]) for n in names), strict=True)

    for number, row in enumerate(chain.from_iterable(map(rows, batches)), 1):
        yield number, dict(zip(names, row, strict=True))


def _open(file: File) -> RecordBatchReader:
    """arro3 panics over a damaged footer, so a file that was cut short is kept from it."""
    with file.path.open("rb") as data:
        data.seek(max(file.path.stat().st_size - 4, 0))
        if data.read() != b"PAR1":
            raise EOFError
    largest = 1
    for size, values in pages(file.path):
        if size > max(values, 1) * (ROW_LIMIT + 64):
            raise too_long()
        if (largest := max(largest, size)) > _MAX_PAGE:
            remedy = "write it with smaller pages or row groups"
            raise ReadError(
                f"a page of this file is over the limit of {_MAX_PAGE >> 20} MiB", remedy
            )
    try:  # Each row of a batch may be as large as a page, whose values it can repeat.
        return read_batches(file.path, batch_size=min(512, _BATCH_BYTES // largest or 1))
    except BaseException as error:
        raise (ValueError() if type(error).__name__ == "PanicException" else error) from None


def _cells(column: Array) -> list[object]:
    convert, cells = _converter(column.field), list(column.to_pylist())
    return cells if convert is _untyped else [c if c is None else convert(c) for c in cells]


def _converter(field: Field) -> Callable[[Any], Any]:
    """Parquet gives every object in a column the keys of all the others, set to null."""
    if DataType.is_struct(field.type):
        inner = {each.name: _converter(each) for each in field.type.fields}
        return lambda found: {k: inner[k](v) for k, v in found.items() if v is not None}
    if DataType.is_nested(field.type) and (each := field.type.value_field):
        convert = _converter(each)
        return lambda items: [item if item is None else convert(item) for item in items]
    if field.metadata_str.get("ARROW:extension:name") == "arrow.uuid":
        return lambda found: UUID(bytes=found)
    return (lambda pairs: _untyped(dict(pairs))) if DataType.is_map(field.type) else _untyped


def _untyped(value: Any) -> Any:
    """arro3 does not say what type a map's values have. It gives a map as a list of tuples."""
    if isinstance(value, dict):
        return {key: _untyped(held) for key, held in value.items() if held is not None}
    if isinstance(value, list):
        is_map = bool(value) and isinstance(value[0], tuple)
        return _untyped(dict(value)) if is_map else list(map(_untyped, value))
    return value
