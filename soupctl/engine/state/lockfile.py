"""`soupctl.lock`: one entry for each address, with nothing global, so that branches merge."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Location, SoupError
from soupctl_crds.fields import Tier, declared
from soupctl_crds.identity import digest_bytes
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.contract import RESTORE_LOCK
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.outputs import Data, Outputs, parse_outputs, type_at
from soupctl_reconcilers.registry import KINDS

_MAX_BYTES = 128 << 20
NAME = "soupctl.lock"
FORMAT_VERSION = 1
CONFLICT_MARKER = re.compile(r"^<{7}( |\r?$)", re.MULTILINE)


class Repin(Data):
    """What `lock --update` accepted, and why."""

    old: str
    new: str
    reason: str


class BuildRef(Data):
    store: str
    """The id of the store that holds the entry's artifacts."""
    record: str | None = None
    """The digest of the build's record in that store, for a kind that keeps one."""
    checksum: str = ""
    """Shows an entry that was edited or merged by hand, even where the store is not at hand."""
    update: Repin | None = None


class Entry(Data):
    identity: str
    spec: dict[str, Any]
    inputs: dict[str, str]
    outputs: dict[str, Any]
    build: BuildRef
    lifecycle: dict[str, Any] = {}

    @property
    def protected(self) -> bool:
        return bool(self.lifecycle.get("preventDestroy"))

    def checksum(self) -> str:
        covered = [self.identity, self.inputs, self.outputs, self.build.record]
        return digest_bytes(json.dumps(covered, sort_keys=True).encode())

    @property
    def is_intact(self) -> bool:
        return self.build.checksum == self.checksum()

    def parsed_spec(self, schema: type[ResourceSpec]) -> ResourceSpec:
        return schema.model_validate(self.spec | {"lifecycle": self.lifecycle})

    def declared_as(self, spec: ResourceSpec) -> "Entry":
        lifecycle = spec.lifecycle.model_dump(by_alias=True, exclude_defaults=True)
        return self.model_copy(update={"spec": recorded_spec(spec), "lifecycle": lifecycle})

    def with_build(self, **changes: Any) -> "Entry":
        entry = self.model_copy(update={"build": self.build.model_copy(update=changes)})
        build = entry.build.model_copy(update={"checksum": entry.checksum()})
        return entry.model_copy(update={"build": build})


Entries = dict[Address, Entry]
OutputsT = TypeVar("OutputsT", bound=Outputs)


def recorded(entries: Entries, wanted: type[OutputsT]) -> dict[Address, OutputsT]:
    """Return the outputs of one type, without those of entries that were edited by hand."""
    return {
        address: outputs
        for address, entry in entries.items()
        if issubclass(type_at(address), wanted)
        and entry.is_intact
        and isinstance(outputs := parse_outputs(address, entry.outputs), wanted)
    }


def new_entry(
    spec: ResourceSpec,
    identity: str,
    inputs: Mapping[str, str],
    outputs: dict[str, Any],
    build: BuildRef,
) -> Entry:
    entry = Entry(identity=identity, spec={}, inputs=dict(inputs), outputs=outputs, build=build)
    return entry.declared_as(spec).with_build()


def recorded_spec(spec: ResourceSpec) -> dict[str, Any]:
    """The spec without its defaults, and without settings that only say how to run it."""
    how_to_run = {
        field.attribute
        for field in declared(type(spec)).values()
        if field.tag.tier is Tier.PROVENANCE and not field.tag.refers_to
    }
    left_out = {"lifecycle", *how_to_run}
    return spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=left_out)


@dataclass
class Lock:
    path: Path
    entries: Entries = field(default_factory=dict)
    _rendered: dict[Address, tuple[Entry, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, root: Path) -> "Lock":
        path = root / NAME
        return cls(path, parse(bounded.read_bytes(path, _MAX_BYTES)) if path.exists() else {})

    def update(self, changes: Mapping[Address, Entry | None]) -> None:
        """Writes the changes out at once. None forgets an entry."""
        entries = {a: entry for a, entry in (self.entries | dict(changes)).items() if entry}
        if entries != self.entries:
            self.write(entries)

    def write(self, entries: Entries) -> None:
        write_atomically(self.path, self.encode(entries))
        self.entries = entries

    def encode(self, entries: Entries) -> bytes:
        body = ",\n".join(self._render(address, entries[address]) for address in sorted(entries))
        resources = f"{{\n{body}\n  }}" if entries else "{}"
        text = f'{{\n  "format_version": {FORMAT_VERSION},\n  "resources": {resources}\n}}\n'
        return text.encode()

    def _render(self, address: Address, entry: Entry) -> str:
        """Remembered, because the lock is written again after every resource."""
        if address not in self._rendered or self._rendered[address][0] is not entry:
            text = json.dumps(
                {address: entry.plain()}, indent=2, sort_keys=True, ensure_ascii=False
            )
            self._rendered[address] = entry, "  " + text[2:-2].replace("\n", "\n  ")
        return self._rendered[address][1]


def merge(base: Entries, preferred: Entries, other: Entries) -> Entries:
    """Whole entries, each from the side that changed it."""
    addresses = preferred.keys() | other.keys()
    chosen = {
        a: (other if preferred.get(a) == base.get(a) else preferred).get(a) for a in addresses
    }
    return {address: entry for address, entry in chosen.items() if entry}


def parse(data: bytes) -> Entries:
    try:
        document = json.loads(data)
        json.dumps(document, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
        version, resources = document["format_version"], document.get("resources")
        if int(version) > FORMAT_VERSION:
            message = f"the lockfile has format {version}, which is newer than this soupctl"
            raise SoupError(message, "upgrade soupctl", location=Location(NAME))
        entries = {Address(a): Entry.model_validate(entry) for a, entry in resources.items()}
    except (
        ValidationError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        text = data.decode(errors="replace")
        if marker := CONFLICT_MARKER.search(text):
            where = Location(NAME, text.count("\n", 0, marker.start()) + 1)
            remedy = "resolve any conflicts in the manifests, then run `soupctl lock`"
            raise SoupError("the lockfile has a merge conflict", remedy, location=where) from None
        where = Location(NAME, getattr(error, "lineno", None))
        raise SoupError("the lockfile is damaged", RESTORE_LOCK, location=where) from None
    for address in entries:
        if address.kind not in KINDS:
            message = f"the lockfile holds {address}, of a kind that this soupctl does not know"
            raise SoupError(message, "upgrade soupctl", location=Location(NAME))
    return entries
