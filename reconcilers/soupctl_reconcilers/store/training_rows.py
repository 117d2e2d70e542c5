"""What all of an adapter's training rows have in common, and so what it expects in use."""

from collections.abc import Iterator
from typing import Any

from soupctl_reconcilers.records.catalogue import in_order
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.store.builds import Build
from soupctl_reconcilers.store.store import BlobError, Store
from soupctl_reconcilers.walk import walk


def shared_prompt(build: Build, store: Store) -> tuple[str | None, list[Any] | None]:
    """The system prompt and the tools. Raises `BlobError` if the rows are not at hand."""
    prompts = ((_system(record), record.get("tools")) for record in _training_rows(build, store))
    system, tools = next(prompts, (None, None))
    for other_system, other_tools in prompts:
        system = system if other_system == system else None
        if tools and other_tools != tools:
            tools = in_order(tools) if in_order(tools) == in_order(other_tools or []) else None
        if not (system or tools):
            break
    return system, tools


def _training_rows(build: Build, store: Store) -> Iterator[Record]:
    """Yield its own rows or, for a merge or an import, those of its parents."""

    def parents(made: Build) -> list[Build]:
        materials = () if made.datasets else made.provenance.materials.values()
        return [each.build for each in materials if each.build]

    for made in walk([build], parents, key=id):
        if not (made.datasets or parents(made)):
            raise BlobError("nothing is known of its rows", "")
        for data in made.datasets.values():
            yield from (row for _, row in read_rows(store.path(data.digest), data, "train"))


def _system(record: Record) -> str | None:
    first = record.get("messages", ())[:1]
    return first[0]["content"] if first and first[0]["role"] == "system" else None
