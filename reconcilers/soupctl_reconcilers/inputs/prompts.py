"""What all of an adapter's training rows have in common, and so what it expects in use."""

from collections.abc import Iterator
from typing import Any

from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.store.builds import Build
from soupctl_reconcilers.store.store import BlobError, Store


def shared_prompt(build: Build, store: Store) -> tuple[str | None, list[Any] | None]:
    """The system prompt and the tools. Raises `BlobError` if the rows are not at hand."""
    prompts = ((_system(record), record.get("tools")) for record in _training_rows(build, store))
    system, tools = next(prompts, (None, None))
    for other_system, other_tools in prompts:
        system, tools = (
            system if other_system == system else None,
            tools if other_tools == tools else None,
        )
        if not (system or tools):
            break
    return system, tools


def datasets_of(build: Build) -> dict[str, DatasetOutputs]:
    materials = build.provenance.materials.values()
    return {
        m.address.name: DatasetOutputs.model_validate(m.outputs)
        for m in materials
        if m.address.kind == "dataset"
    }


def _training_rows(build: Build, store: Store) -> Iterator[Record]:
    """A merge or an import has those of its parents."""
    datasets, parents = (
        datasets_of(build),
        [m.build for m in build.provenance.materials.values() if m.build],
    )
    if not (datasets or parents):
        raise BlobError("nothing is known of its rows", "")
    for data in datasets.values():
        yield from (row for _, row in read_rows(store.path(data.digest), data, "train"))
    for parent in () if datasets else parents:
        yield from _training_rows(parent, store)


def _system(record: Record) -> str | None:
    first = record.get("messages", ())[:1]
    return first[0]["content"] if first and first[0]["role"] == "system" else None
