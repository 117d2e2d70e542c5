"""Loads `manifests/`, reporting every problem in one go."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from soupctl.engine.config.validation import validated
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, FieldPath, Location, SoupError, suggest
from soupctl_crds.fields import references
from soupctl_crds.identity import digest_bytes
from soupctl_crds.manifest import API_VERSION, Envelope, Spec
from soupctl_crds.workspace import WorkspaceSpec
from soupctl_reconcilers.contract.resource import SpecT
from soupctl_reconcilers.registry import KINDS, reconciler_for
from soupctl_reconcilers.store.cache import Cache

if TYPE_CHECKING:
    from soupctl.engine.config.yaml import YamlFile

MAX_BYTES = 1 << 20
_NAME = ("metadata", "name")
_KINDS = (*map(str.title, KINDS), WorkspaceSpec.kind)


class _Schemas(Mapping[str, type[Spec]]):
    """By kind, as manifests spell it. Looking one up imports that kind alone."""

    def __iter__(self) -> Iterator[str]:
        return iter(_KINDS)

    def __len__(self) -> int:
        return len(_KINDS)

    def __getitem__(self, kind: str) -> type[Spec]:
        if kind not in _KINDS:
            raise KeyError(kind)
        return WorkspaceSpec if kind == WorkspaceSpec.kind else reconciler_for(kind.lower()).schema


SCHEMAS = _Schemas()


@dataclass(frozen=True)
class Source:
    """One file. It is parsed only if the cache does not know it, or to place an error."""

    name: str
    data: bytes

    @cached_property
    def yaml(self) -> "YamlFile":
        from soupctl.engine.config.yaml import YamlFile

        return YamlFile(self.name, self.data)


class Position(NamedTuple):
    source: Source
    document: int

    def of(self, path: FieldPath) -> Location:
        return self.source.yaml.locate(self.document, path)


class Manifest(NamedTuple):
    address: Address
    labels: dict[str, str]
    spec: Spec
    position: Position | None
    """None for one that exists without being written."""


class BrokenManifestError(Exception):
    """A manifest that another relies on is missing or invalid. That is reported already."""


class Manifests:
    """The valid manifests of a workspace by address, and the problems with the rest."""

    def __init__(self, root: Path, cache: Cache) -> None:
        self.valid: dict[Address, Manifest] = {}
        self.problems: list[Diagnostic] = []
        self._positions: dict[Address, Position] = {}
        self._references: list[tuple[Address, FieldPath, Address]] = []
        self._referrers: dict[Address, list[Address]] = defaultdict(list)
        self._unread = False
        for path in _manifest_files(root / "manifests"):
            self._load_file(root, path, cache)
        self._resolve_references()
        self.settings = self._take_settings()

    def spec(self, address: Address, schema: type[SpecT]) -> SpecT:
        if address not in self.valid or not isinstance(spec := self.valid[address].spec, schema):
            raise BrokenManifestError
        return spec

    def referrers(self, address: Address) -> list[Address]:
        return [referrer for referrer in self._referrers[address] if referrer in self.valid]

    def place(self, found: Diagnostic, address: Address) -> Diagnostic:
        """The diagnostic with its address and, unless it has a location, its manifest's."""
        position = self._positions.get(address.manifest)
        location = found.location or (position.of(found.field or _NAME) if position else None)
        return replace(found, location=location, address=address)

    def _load_file(self, root: Path, path: Path, cache: Cache) -> None:
        try:
            source = _read(path, path.relative_to(root).as_posix())
            key = ("yaml", digest_bytes(source.data))
            if (values := cache.recall(*key)) is None:
                values = [document.value for document in source.yaml.documents]
                self.problems.extend(source.yaml.problems)
                if not source.yaml.problems:
                    cache.remember(*key, value=values)
        except SoupError as error:
            self.problems.extend(error.diagnostics)
            self._unread = True
            return
        for index, value in enumerate(values):
            self._load(value, Position(source, index))

    def _load(self, written: Any, position: Position) -> None:
        if not isinstance(written, dict) or not {"kind", "apiVersion"} & written.keys():
            remedy = f"start it with `apiVersion: {API_VERSION}` and a `kind`, or move it elsewhere"
            self.problems.append(Diagnostic("this is not a manifest", remedy, position.of(())))
            return
        found: list[Diagnostic] = []
        envelope = spec = None
        try:
            envelope = validated(Envelope, {k: v for k, v in written.items() if k != "spec"}, ())
        except SoupError as error:
            found += error.diagnostics
        kind, metadata, body = written.get("kind"), written.get("metadata"), written.get("spec")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        address = Address(f"{kind}/{name}".lower()) if isinstance(name, str) and kind else None
        if schema := SCHEMAS.get(str(kind)):
            try:
                spec = validated(schema, {} if body is None else body, ("spec",))
            except SoupError as error:
                found += error.diagnostics
        elif isinstance(kind, str):
            found.append(
                Diagnostic(f"unknown kind `{kind}`", suggest(kind, SCHEMAS), field=("kind",))
            )
        self._unread |= not (schema and address)
        if address in self._positions:
            first = self._positions[address].of(_NAME)
            message = f"{address} is declared twice; the first is at {first}"
            found.append(Diagnostic(message, "rename one", field=_NAME))
        elif schema and address:
            self._positions[address] = position
            self._references += [(address, *named) for named in references(schema, body)]
            if envelope and spec:
                self.valid[address] = Manifest(address, envelope.metadata.labels, spec, position)
        self.problems += [replace(d, location=position.of(d.field), address=address) for d in found]

    def _resolve_references(self) -> None:
        for address, path, target in self._references:
            if address not in self._referrers[target][-1:]:
                self._referrers[target].append(address)
            if target in self._positions or target in self.valid:
                continue
            kind, name, schema = target.kind, target.short, reconciler_for(target.kind).schema
            if name in schema.implicit:
                self.valid[target] = Manifest(target, {}, schema(), None)
                continue
            names = [a.short for a in self._positions if a.kind == kind]
            names += schema.implicit
            remedy = suggest(name, names) if names else f"declare it with `kind: {kind.title()}`"
            if self._unread and not remedy.startswith("did you mean"):
                remedy += ", unless it is in a manifest that could not be read"
            missing = Diagnostic(f"there is no {kind} named `{name}`", remedy, field=path)
            self.problems.append(self.place(missing, address))

    def _take_settings(self) -> WorkspaceSpec:
        specs = {a: m.spec for a, m in self.valid.items() if isinstance(m.spec, WorkspaceSpec)}
        for index, address in enumerate(specs):
            del self.valid[address]
            if index:
                second = Diagnostic("there is more than one Workspace", "keep one", field=("kind",))
                self.problems.append(self.place(second, address))
        return next(iter(specs.values()), None) or WorkspaceSpec()


def _manifest_files(folder: Path) -> Iterator[Path]:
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


def _read(path: Path, name: str) -> Source:
    if not path.is_file():
        raise SoupError("this is not a readable file", "remove it", location=Location(name))
    if path.stat().st_size > MAX_BYTES:
        message = "this manifest file is over the limit of 1 MiB"
        raise SoupError(message, "split it", location=Location(name))
    return Source(name, path.read_bytes())
