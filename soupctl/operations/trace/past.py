"""All that a workspace has ever had, by its store, its lock, and every commit of its lock."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state import lockfile
from soupctl_crds.address import Address
from soupctl_reconcilers.artifacts import seals
from soupctl_reconcilers.artifacts.channels.journal import Journal
from soupctl_reconcilers.outputs import WEIGHTS, DatasetOutputs, Seal
from soupctl_reconcilers.store.builds import BUILDS, UPSTREAM, Build, read_build
from soupctl_reconcilers.store.inventory import Inventory
from soupctl_reconcilers.store.store import JOURNAL, BlobError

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
        self._read_store(workspace)

    def addresses_of(self, digest: str) -> list[Address]:
        return sorted(address for address, had in self.digests.items() if digest in had)

    def _read_locks(self, workspace: Workspace) -> None:
        """As plain JSON, and each entry just once, since most commits change few of them."""
        checkout, previous = workspace.checkout, dict[str, Any]()
        if checkout.is_shallow:
            self.gaps.append("commits that this shallow clone lacks: run `git fetch --unshallow`")
        for commit, data in checkout.every_version(lockfile.NAME):
            try:
                entries = json.loads(data)["resources"]
                for address, entry in entries.items():
                    if previous.get(address) != entry:
                        self._note_entry(Address(address), entry, commit)
                previous = entries
            except _DAMAGE:
                self.gaps.append(f"the lock of commit {commit[:12]}, which is damaged")
        for address, locked in lockfile.Lock.read(workspace.root).entries.items():
            try:
                self._note_entry(address, dict(locked), None)
            except _DAMAGE:
                self.gaps.append(f"the lock's entry for {address}, which is damaged")
        if not self.digests:
            self.gaps.append("the source files: nothing has been applied yet")

    def _note_entry(self, address: Address, entry: dict[str, Any], commit: str | None) -> None:
        outputs = entry["outputs"]
        self._note_outputs(address, outputs)
        if address.kind == "adapter" or "prompts" in entry["inputs"]:
            made = self._note_build(entry["identity"], entry["inputs"], outputs)
            made.addresses.add(address)
            made.commit = made.commit or commit
        elif address.kind == "gate":
            scores = (check["adapterScore"] for check in outputs["checks"])
            self.scored |= {(address, d) for score in scores for d in score.get("derivedFrom", ())}
        elif "seal" in outputs:
            seal = Seal.model_validate(outputs["seal"])
            self.seals[seal.name, seal.version] = seal
            if address.kind != "release":
                self.held[address, seal.version] = commit is None
            if "canary" in outputs:
                self.held[address, outputs["canary"]["version"]] = commit is None

    def _note_outputs(self, address: Address, outputs: dict[str, Any]) -> None:
        if address.kind in ("model", "dataset", "adapter"):
            self.digests[address].add(outputs["digest"])
        if address.kind in ("model", "dataset"):
            for file in outputs["files"].values():
                self.files[file].add(outputs["digest"])
        if address.kind == "dataset":
            data = DatasetOutputs.model_validate(outputs)
            self.datasets[data.digest, data.train.digest] = data

    def _note_build(self, identity: str, inputs: dict[str, str], outputs: dict[str, Any]) -> Made:
        digest, weights = (
            outputs["digest"],
            outputs["files"].get(WEIGHTS, outputs.get("train", outputs)["digest"]),
        )
        is_opaque = "source" in inputs
        made = Made(identity, digest, weights, set(inputs.values()), is_opaque=is_opaque)
        return self.builds.setdefault((identity, digest), made)

    def _read_store(self, workspace: Workspace) -> None:
        store = workspace.store
        for record in Inventory(store).members[BUILDS]:
            with suppress(BlobError):
                self._note_record(read_build(store, record), "")
        for seal in seals.every(store):
            self.seals[seal.name, seal.version] = seal
            if build := seals.build_of(store, seal):
                self._note_record(build, "")
        journals = {entry.key.rpartition("/")[0] for entry in store.backend.list(JOURNAL)}
        for address in (Address(key.removeprefix(f"{JOURNAL}/")) for key in journals):
            moves = [entry.pointer.version for entry in Journal(store, address).newest_first()]
            self.held |= {(address, version): version == moves[0] for version in moves if version}

    def _note_record(self, build: Build, owner: str) -> None:
        """`owner` sets another owner's names apart from this workspace's."""
        made = self._note_build(build.identity, build.inputs, build.outputs)
        for role, material in build.provenance.materials.items():
            within = owner or (f"{material.address} > " if role == UPSTREAM else "")
            if material.address.kind == "dataset":
                data = DatasetOutputs.model_validate(material.outputs)
                self.datasets[data.digest, data.train.digest] = data
            if "digest" in material.outputs and role != UPSTREAM:
                self.digests[Address(within + material.address)].add(material.outputs["digest"])
            if material.build:
                made.made_from.add(material.build.outputs.get("train", material.outputs)["digest"])
                made.is_opaque = False
                self._note_record(material.build, within)
