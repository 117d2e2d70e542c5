"""Puts back bytes with a recorded digest. It never accepts other bytes in their place."""

from collections.abc import Iterable
from contextlib import suppress

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.step import Step
from soupctl.engine.state.integrity import blobs_of, read_prior, was_purged
from soupctl.engine.state.lockfile import Entry, Lock
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.contract.protocols import Repairing
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.builds import BUILDS
from soupctl_reconcilers.store.store import BlobError, Condition


class Repairer:
    def __init__(self, workspace: Workspace, lock: Lock, context: Context) -> None:
        self.workspace, self.lock, self.context = workspace, lock, context
        self._vouched: dict[str, str] | None = None

    def repair(self, steps: Iterable[Step]) -> None:
        """Mends what it can. Whatever it cannot is still drift in the next plan."""
        for step in steps:
            assert step.locked is not None
            assert step.resource.prior is not None
            self._restore(step.address, step.locked.entry)
            node, outputs = step.resource.node, step.resource.prior.outputs
            if isinstance(kind := reconciler_of(step.address), Repairing):
                with suppress(BlobError):
                    kind.repair(node, outputs, self.context)

    def take_over(self, address: Address, entry: Entry) -> Entry:
        """Brings a build of another store into this one, on the word of a signed release."""
        store, record = self.context.store, entry.build.record or ""
        if not store.has(record):
            entry = entry.with_build(record=(record := self._recover().get(record, "")))
        if not (record and self._restore(address, entry)):
            raise SoupError(
                "it was built into another store, and no verified release of it is at hand",
                f"fetch its release or share a store; or build it anew with `--replace {address}`, "
                "under a new version if it was released",
            )
        store.append(BUILDS, entry.identity, record)
        return entry.with_build(store=store.initialise())

    def _restore(self, address: Address, entry: Entry) -> bool:
        store, whole = self.context.store, True
        for digest in blobs_of(address, entry).values():
            intact = store.condition(digest, reread=True)[0] is Condition.INTACT
            if intact or was_purged(digest, entry, store):
                continue
            self._recover()
            try:
                store.put_file(store.path(digest, reread=True))
            except BlobError:
                whole = False
        return whole

    def _recover(self) -> dict[str, str]:
        """Fills the cache, where the store looks too. Returns the records that are vouched for."""
        if self._vouched is None:
            self._vouched = {}
            for node in self.workspace.graph:
                entry, kind = self.lock.entries.get(node.address), reconciler_of(node.address)
                if not (entry and isinstance(kind, Repairing)):
                    continue
                if prior := read_prior(node.address, entry, self.context.store):
                    self._vouched.update(kind.recover(node, prior.outputs, self.context))
        return self._vouched
