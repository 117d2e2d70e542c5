"""Loads `manifests/`, reporting every problem in one go."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from soupctl.engine.config.sources import NAME, Position, manifest_files, read_source
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, FieldPath, SoupError, nearest, suggest
from soupctl_crds.fields import references
from soupctl_crds.identity import digest_bytes
from soupctl_crds.manifest import API_VERSION, Envelope, ResourceSpec, Spec
from soupctl_crds.manifest_set import ManifestSetSpec
from soupctl_crds.scalars import packed, unpacked
from soupctl_crds.validation import validated
from soupctl_crds.workspace import WorkspaceSpec
from soupctl_reconcilers.contract.resource import BrokenManifestError, SpecT
from soupctl_reconcilers.registry import KINDS, reconciler_for
from soupctl_reconcilers.store.cache import Cache

_SETTINGS: dict[str, type[Spec]] = {s.kind: s for s in (ManifestSetSpec, WorkspaceSpec)}
"""The kinds that are no resources, and so have no reconciler and no entry in the lock."""
_MOST_RESOURCES = 100_000
_KINDS = (*map(str.title, KINDS), *_SETTINGS)


class _Schemas(Mapping[str, type[Spec]]):
    """By kind, as manifests spell it. Looking one up imports that kind alone."""

    def __iter__(self) -> Iterator[str]:
        return iter(_KINDS)

    def __len__(self) -> int:
        return len(_KINDS)

    def __getitem__(self, kind: str) -> type[Spec]:
        if kind not in _KINDS:
            raise KeyError(kind)
        return _SETTINGS.get(kind) or reconciler_for(kind.lower()).schema


SCHEMAS = _Schemas()


class Manifest(NamedTuple):
    address: Address
    labels: dict[str, str]
    spec: Spec
    position: Position | None
    """None for one that exists without being written."""


class Manifests:
    """The valid manifests of a workspace by address, and the problems with the rest."""

    def __init__(self, root: Path, cache: Cache) -> None:
        self.valid: dict[Address, Manifest] = {}
        self.sets: dict[Address, list[Address]] = {}
        """What each ManifestSet yields."""
        self.problems: list[Diagnostic] = []
        self.broken: set[Address] = set()
        """The manifests, and the single resources, that have a problem."""
        self.has_settings = True
        """False if the Workspace may be among them, and so the store is not known."""
        self._labels: dict[Address, dict[str, str]] = {}
        self._unfilled: dict[Address, tuple[ManifestSetSpec, Position]] = {}
        self._positions: dict[Address, Position] = {}
        self._references: list[tuple[Address, FieldPath, Address]] = []
        self._referrers: dict[Address, list[Address]] = defaultdict(list)
        self._by_schema: dict[type, dict[Address, Any]] = {}
        self._unread = False
        for path in manifest_files(root / "manifests"):
            self._load_file(root, path, cache)
        self._load_sets()
        self.is_whole = not self.problems
        self._resolve_references()
        self.settings = self._take_settings()

    def __contains__(self, address: Address) -> bool:
        return address in self.valid

    def spec(self, address: Address, schema: type[SpecT]) -> SpecT:
        if address not in self.valid or not isinstance(spec := self.valid[address].spec, schema):
            raise BrokenManifestError
        return spec

    def specs(self, schema: type[SpecT]) -> Mapping[Address, SpecT]:
        if schema not in self._by_schema:
            found = {a: m.spec for a, m in self.valid.items() if isinstance(m.spec, schema)}
            self._by_schema[schema] = found
        return self._by_schema[schema]

    def referrers(self, address: Address, schema: type[SpecT]) -> dict[Address, SpecT]:
        specs = self.specs(schema)
        return {each: specs[each] for each in self._referrers[address] if each in specs}

    def labelled(self, schema: type[ResourceSpec], labels: Mapping[str, str]) -> list[Address]:
        found = [a for a in self.specs(schema) if labels.items() <= self.valid[a].labels.items()]
        if not found and self.problems:
            raise BrokenManifestError
        return found

    @contextmanager
    def apart(self, address: Address) -> Iterator[None]:
        try:
            yield
        except SoupError as error:
            self.problems += [self.place(found, address.manifest) for found in error.diagnostics]
            self.broken.add(address)
        except BrokenManifestError:
            self.broken.add(address)

    def labels_of(self, address: Address) -> dict[str, str]:
        """Return its manifest's labels, as far as they could be read."""
        found = self.valid.get(address.manifest)
        return found.labels if found else self._labels.get(address.manifest, {})

    def members(self, address: Address, locked: Iterable[Address]) -> list[Address]:
        """Return what a set yields, and the entries that it must have yielded before an edit."""
        from soupctl.engine.config.sets import could_yield

        spec, _ = self._unfilled[address]
        gone = {each.manifest for each in locked} - self._positions.keys()
        return [*self.sets[address], *(each for each in sorted(gone) if could_yield(spec, each))]

    def place(self, found: Diagnostic, address: Address) -> Diagnostic:
        """The diagnostic with its address and, unless it has a location, its manifest's."""
        position = self._positions.get(address.manifest)
        return replace(position.place(found) if position else found, address=address)

    def _load_file(self, root: Path, path: Path, cache: Cache) -> None:
        try:
            source = read_source(path, path.relative_to(root).as_posix())
            key = ("yaml", digest_bytes(source.data))
            if (values := unpacked(cache.recall(*key))) is None:
                values = [document.value for document in source.yaml.documents]
                self.problems.extend(source.yaml.problems)
                if source.yaml.problems:
                    self.has_settings &= not _may_declare_settings(path)
                else:
                    cache.remember(*key, value=packed(values))
        except SoupError as error:
            self.problems.extend(error.diagnostics)
            self._unread = True
            self.has_settings &= not _may_declare_settings(path)
            return
        for index, value in enumerate(values):
            self._load(value, Position(source, index))

    def _load(self, written: Any, position: Position) -> Address | None:
        if not isinstance(written, dict) or not {"kind", "apiVersion"} & written.keys():
            remedy = f"start it with `apiVersion: {API_VERSION}` and a `kind`, or move it elsewhere"
            self.problems.append(Diagnostic("this is not a manifest", remedy, position.of(())))
            return None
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
            found.append(_declared_twice(address, self._positions[address], position))
        elif schema and address:
            self._positions[address] = position
            self._references += [(address, *named) for named in references(schema, body)]
            if envelope and isinstance(spec, ManifestSetSpec):
                self._unfilled[address] = spec, position
            elif envelope and spec:
                self.valid[address] = Manifest(address, envelope.metadata.labels, spec, position)
        self._unread |= schema is ManifestSetSpec and bool(found)
        self.problems += [replace(position.place(each), address=address) for each in found]
        if address and envelope:
            self._labels[address] = envelope.metadata.labels
        if address and found:
            self.broken.add(address)
        self.has_settings &= not (found and nearest(str(kind), [WorkspaceSpec.kind]))
        return address

    def _load_sets(self) -> None:
        """Fill the sets in, once it is known that together they are within the limit."""
        total = len(self.valid)
        for address, (spec, _) in self._unfilled.items():
            if (total := total + spec.combinations * len(spec.resources)) > _MOST_RESOURCES:
                message = f"the workspace has more than the limit of {_MOST_RESOURCES:,} resources"
                raise SoupError.of([self.place(Diagnostic(message, "split it"), address)])
        for address, (spec, position) in self._unfilled.items():
            before = len(self.problems)
            self._load_set(address, spec, self._labels[address], position)
            if len(self.problems) > before:
                self.broken.add(address)

    def _load_set(
        self, address: Address, spec: ManifestSetSpec, labels: dict[str, str], position: Position
    ) -> None:
        from soupctl.engine.config.sets import instances

        members, seen = self.sets.setdefault(address, []), dict[object, Any]()
        try:
            for each in instances(spec):
                at = position._replace(combination=each.combination)
                self.problems += [replace(at.place(d), address=address) for d in each.problems]
                self._unread |= bool(each.problems)
                # What does not vary with the matrix, such as an input's dataset, is declared once.
                key = each.template, each.combination.input
                if each.problems or each.manifest == seen.get(key):
                    continue
                seen[key], at = each.manifest, at._replace(template=each.template)
                if str(kind := each.manifest.get("kind")) in _SETTINGS:
                    nested = Diagnostic(
                        f"a set cannot yield a {kind}", "move it out", field=("kind",)
                    )
                    self.problems.append(replace(at.place(nested), address=address))
                elif (member := self._load(each.manifest, at)) and (made := self.valid.get(member)):
                    self.valid[member] = made._replace(labels=labels | made.labels)
                    members.append(member)
        except SoupError as error:
            self.problems += [self.place(found, address) for found in error.diagnostics]
            self._unread = True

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
            if self._unread and not nearest(name, names):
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
                self.has_settings = False
        return next(iter(specs.values()), None) or WorkspaceSpec()


def _may_declare_settings(unreadable: Path) -> bool:
    with unreadable.open("rb") as file:
        text = file.read(1 << 20).replace(b"\0", b"")  # It may be UTF-16.
    return bool(re.search(rf"kind\W+{WorkspaceSpec.kind}".encode(), text, re.IGNORECASE))


def _declared_twice(address: Address, first: Position, second: Position) -> Diagnostic:
    if first.combination and first[:3] == second[:3]:
        remedy = "give them different values, or put `${id}` in the name"
        message = f"two inputs yield `{address}`; the first is `{first.combination}`"
        return Diagnostic(message, remedy, field=NAME)
    message = f"{address} is declared twice; the first is at {first.of(NAME)}"
    return Diagnostic(message, "rename one", field=NAME)
