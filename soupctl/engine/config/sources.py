"""The files under `manifests/`, and places in them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from soupctl_crds.diagnostics import Diagnostic, FieldPath, Location, SoupError

if TYPE_CHECKING:
    from soupctl.engine.config.sets import Combination
    from soupctl_crds.yaml import YamlFile

MAX_BYTES = 1 << 20
NAME = ("metadata", "name")


@dataclass(frozen=True)
class Source:
    """One file. It is parsed only if the cache does not know it, or to place an error."""

    name: str
    data: bytes

    @cached_property
    def yaml(self) -> "YamlFile":
        from soupctl_crds.yaml import YamlFile

        return YamlFile(self.name, self.data)


class Position(NamedTuple):
    """Where a manifest is written: as a document, or as a template in one."""

    source: Source
    document: int
    template: FieldPath = ()
    combination: "Combination | None" = None

    def of(self, path: FieldPath) -> Location:
        return self.source.yaml.locate(self.document, (*self.template, *path))

    def place(self, found: Diagnostic) -> Diagnostic:
        if found.location:
            return found
        inputs = (str(self.combination),) if self.combination else ()
        return replace(found, location=self.of(found.field or NAME), inputs=inputs)


def manifest_files(folder: Path) -> Iterator[Path]:
    """Hidden files are left out: they are editors' swap files and macOS's `._` twins."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        inside = Path(parent).resolve()
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and not inside.is_relative_to(Path(parent, name).resolve())
        )
        for name in sorted(names):
            if name[0] != "." and name.lower().endswith((".yaml", ".yml")):
                yield Path(parent, name)


def read_source(path: Path, name: str) -> Source:
    if not path.is_file():
        raise SoupError("this is not a readable file", "remove it", location=Location(name))
    if path.stat().st_size > MAX_BYTES:
        message = "this manifest file is over the limit of 1 MiB"
        raise SoupError(message, "split it", location=Location(name))
    return Source(name, path.read_bytes())
