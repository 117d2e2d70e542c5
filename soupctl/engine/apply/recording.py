"""Turns a finished build into a lock entry, and entries into writes of the lock."""

import threading
from collections.abc import Mapping
from dataclasses import replace

from soupctl.engine.plan.step import Step
from soupctl.engine.state.lockfile import BuildRef, Entry, Lock, new_entry
from soupctl.executors.provenance import Invocation, keep, stored_outputs
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import identity
from soupctl_reconcilers.contract import Built, Context, Prior
from soupctl_reconcilers.disk.files import remove
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.store.mirror import Mirror


class LockWriter:
    """Gathers entries, since writing the whole lock after each would take quadratic time."""

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._unwritten: dict[Address, Entry | None] = {}
        self._mutex = threading.Lock()

    def add(self, changes: Mapping[Address, Entry | None]) -> None:
        with self._mutex:
            self._unwritten |= changes

    def write(self) -> None:
        with self._mutex:
            if self._unwritten:
                self._lock.update(self._unwritten)
                self._unwritten = {}


def record(step: Step, built: Built, invocation: Invocation | None, context: Context) -> Entry:
    spec, store = step.resource.spec, context.store
    inputs = _final_inputs(step, built, context)
    # A verdict judged in a fresh clone rests on scores that are still in the other store.
    elsewhere = step.locked.entry.build.store if step.locked else ""
    is_here = all(map(store.has, built.outputs.artifacts().values()))
    digest = built.record
    if digest and not builders.is_trusted(digest, identity(spec, inputs), context):
        raise SoupError("no listed builder signed the record that came back", "apply again")
    builders.endorse(built.scored, context)
    if invocation and not digest:
        digest = keep(step.resource, inputs, built, invocation, context)
    if built.checkpoints:
        remove(built.checkpoints)
        Mirror(store, built.checkpoints.name).delete()
    reference = BuildRef(store=store.initialise() if is_here else elsewhere, record=digest)
    return new_entry(spec, identity(spec, inputs), inputs, stored_outputs(built), reference)


def _final_inputs(step: Step, built: Built, context: Context) -> dict[str, str]:
    """A source that had to be fetched or measured can be identified now that it is on record."""
    inputs = step.inputs
    if step.identity is None:
        reconciler = reconciler_of(step.address)
        prior = Prior("", step.resource.spec, {}, built.outputs, here=True)
        resource = replace(step.resource, prior=prior, needed=False, repin=False)
        inputs = reconciler.identify(resource, reconciler.resolve(resource, context))
    known = {role: digest for role, digest in inputs.items() if digest}
    assert len(known) == len(inputs), f"{step.address} was built, yet has no identity"
    return known
