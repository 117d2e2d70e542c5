"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator

from pyarrow.parquet import ParquetFile

from soupctl_reconcilers.records.columns import recognise
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.problems import Found


def read_parquet(file: File) -> Iterator[Found]:
    with ParquetFile(file.path, buffer_size=2**20, pre_buffer=False) as parquet:
        layout = recognise(parquet.schema_arrow.names, file.spec)
        used = {*layout.parts.values(), *filter(None, layout.kept.values())}
        batches = parquet.iter_batches(512, columns=sorted(used), use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
        for number, row in enumerate(rows, 1):
            yield number, {column: _without_nulls(value) for column, value in row.items()}


def _without_nulls(value: object) -> object:
    """Parquet gives every object in a column the keys of all the others, set to null."""
    if isinstance(value, dict):
        return {key: _without_nulls(held) for key, held in value.items() if held is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
