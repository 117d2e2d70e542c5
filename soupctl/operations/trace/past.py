"""All that a workspace has ever had, by its store, its lock, and every commit of its lock."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Entry
from soupctl_crds.address import Address
from soupctl_reconcilers.outputs import (
    WEIGHTS,
    AdapterOutputs,
    ChannelOutputs,
    Content,
    DatasetOutputs,
    GateOutputs,
    ModelOutputs,
    ReleaseOutputs,
    Seal,
    parse_outputs,
)
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import BUILDS, UPSTREAM, Build, read_build
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.store import BlobError, Store
from soupctl_reconcilers.walk import walk

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)


@dataclass
class Made:
    """One build of an adapter, or of a generated dataset."""

    identity: str
    digest: str
    weights: str
    """For a dataset, its training rows. Later builds know it by either."""
    made_from: set[str] = field(default_factory=set)
    addresses: set[Address] = field(default_factory=set)
    commit: str | None = None
    """The first whose lock has it."""
    is_opaque: bool = False
    """It is an import of whose rows nothing is known."""


class Past:
    def __init__(self, workspace: Workspace) -> None:
        self.digests: dict[Address, set[str]] = defaultdict(set)
        """Each that a model, a dataset or an adapter has had."""
        self.files: dict[str, set[str]] = defaultdict(set)
        """The models and datasets that a source file was part of."""
        self.datasets: dict[tuple[str, str], DatasetOutputs] = {}
        """By the digests of all rows and of the training rows."""
        self.builds: dict[tuple[str, str], Made] = {}
        self.seals: dict[tuple[str, str], Seal] = {}
        self.held: dict[tuple[Address, str], bool] = {}
        """Each version that a channel or a server has had, and whether it has it now."""
        self.scored: set[tuple[Address, str]] = set()
        """Each gate, with each dataset that it has scored on."""
        self.gaps: list[str] = []
        """Words for each part of the past that could not be read."""
        self._read_locks(workspace)
        self._read_store(workspace.store)

    def addresses_of(self, digest: str) -> list[Address]:
        return sorted(address for address, had in self.digests.items() if digest in had)

    def _read_locks(self, workspace: Workspace) -> None:
        """Parse each entry just once, since most commits change few of them."""
        checkout, previous = workspace.checkout, dict[str, Any]()
        if checkout.is_shallow:
            self.gaps.append("commits that this shallow clone lacks: run `git fetch --unshallow`")
        for commit, data in checkout.every_version(lockfile.NAME):
            try:
                entries = json.loads(data)["resources"]
                for address, entry in entries.items():
                    if previous.get(address) != entry:
                        self._note_entry(Address(address), Entry.model_validate(entry), commit)
                previous = entries
            except _DAMAGE:
                self.gaps.append(f"the lockfile of commit {commit[:12]}, which is damaged")
        for address, locked in lockfile.Lock.read(workspace.root).entries.items():
            try:
                self._note_entry(address, locked, None)
            except _DAMAGE:
                self.gaps.append(f"the lockfile's entry for {address}, which is damaged")
        if not self.digests:
            self.gaps.append("the source files: nothing has been applied yet")

    def _note_entry(self, address: Address, entry: Entry, commit: str | None) -> None:
        match outputs := parse_outputs(address, entry.outputs):
            case GateOutputs(checks=checks):
                self.scored |= {(address, d) for c in checks for d in c.adapter_score.derived_from}
            case ReleaseOutputs(seal=seal):
                self.seals[seal.name, seal.version] = seal
            case ChannelOutputs() | ServerOutputs():
                canary = outputs.canary if isinstance(outputs, ServerOutputs) else None
                for held in filter(None, (outputs.seal, canary)):
                    self.seals[held.name, held.version] = held
                    self.held[address, held.version] = commit is None
            case ModelOutputs() | DatasetOutputs():
                self._note_content(address, outputs)
                for file in outputs.files.values():
                    self.files[file].add(outputs.digest)
            case AdapterOutputs():
                self._note_content(address, outputs)
        if isinstance(outputs, AdapterOutputs | DatasetOutputs) and entry.build.record:
            made = self._note_build(entry.identity, entry.inputs, outputs)
            made.addresses.add(address)
            made.commit = made.commit or commit

    def _note_content(self, address: Address, outputs: Content) -> None:
        self.digests[address].add(outputs.digest)
        if isinstance(outputs, DatasetOutputs):
            self.datasets[outputs.digest, outputs.train.digest] = outputs

    def _note_build(
        self, identity: str, inputs: dict[str, str], outputs: AdapterOutputs | DatasetOutputs
    ) -> Made:
        learnt = outputs.train.digest if isinstance(outputs, DatasetOutputs) else outputs.digest
        weights = outputs.files.get(WEIGHTS, learnt)
        is_opaque = isinstance(outputs, AdapterOutputs) and "source" in inputs
        made = Made(identity, outputs.digest, weights, set(inputs.values()), is_opaque=is_opaque)
        return self.builds.setdefault((identity, outputs.digest), made)

    def _read_store(self, store: Store) -> None:
        builds, versions = list[Build](), Versions(store)
        for record in Inventory(store).members[BUILDS]:
            with suppress(BlobError):
                builds.append(read_build(store, record))
        for seal in versions:
            self.seals[seal.name, seal.version] = seal
            builds += filter(None, [versions.build_of(seal)])
        for build, owner in walk(((each, "") for each in builds), _parents, key=id):
            self._note_record(build, owner)
        for address in versions.channels():
            moves = [entry.pointer.version for entry in versions.journal(address).newest_first()]
            self.held |= {(address, version): version == moves[0] for version in moves if version}

    def _note_record(self, build: Build, owner: str) -> None:
        """`owner` sets another owner's names apart from this workspace's."""
        made = self._note_build(build.identity, build.inputs, build.parsed)
        for role, material in build.provenance.materials.items():
            if not isinstance(outputs := material.parsed, Content):
                continue
            if role != UPSTREAM:
                self._note_content(Address(owner + material.address), outputs)
            if material.build:
                rows = outputs.train if isinstance(outputs, DatasetOutputs) else outputs
                made.made_from.add(rows.digest)
                made.is_opaque = False


def _parents(record: tuple[Build, str]) -> Iterator[tuple[Build, str]]:
    build, owner = record
    for role, material in build.provenance.materials.items():
        if material.build:
            yield material.build, owner or (f"{material.address} > " if role == UPSTREAM else "")
