"""Whether a lock entry agrees with itself and with the store."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from soupctl.engine.state.lockfile import Entry
from soupctl_crds.address import Address
from soupctl_crds.identity import identity, short
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.contract import (
    RESTORE_LOCK,
    AnyResource,
    Context,
    Finding,
    Node,
    Persistence,
    Prior,
    Purpose,
    State,
)
from soupctl_reconcilers.outputs import Outputs, parse_outputs
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.store import Condition, Store


def read_prior(
    address: Address, entry: Entry, store: Store, likely: ResourceSpec | None = None
) -> Prior[Any, Any] | None:
    """None if the entry is not one that soupctl wrote. If it records `likely`, that is its spec."""
    reconciler = reconciler_of(address)
    try:
        if likely and entry.declared_as(likely) == entry:
            spec = likely
        else:
            spec = entry.parsed_spec(reconciler.schema)
        outputs = parse_outputs(address, entry.outputs)
    except ValidationError:
        return None
    if not entry.is_intact or entry.identity != identity(spec, entry.inputs):
        return None
    usable = entry.identity if entry.build.record not in store.purged else "purged"
    return Prior(
        usable,
        spec,
        entry.inputs,
        outputs,
        store.answers_for(entry.build.store),
        entry.build.record,
    )


def blobs_of(address: Address, entry: Entry) -> dict[str, str]:
    """Everything that the entry keeps in the store, by a name fit for messages."""
    return _blobs(parse_outputs(address, entry.outputs), entry)


def records_of(address: Address, entry: Entry) -> dict[str, str | None]:
    """The records that a builder signs, each with what it is filed under, if the lock says."""
    own = {entry.build.record: entry.identity} if entry.build.record else {}
    return {**parse_outputs(address, entry.outputs).records(), **own}


def _blobs(outputs: Outputs, entry: Entry) -> dict[str, str]:
    artifacts = outputs.artifacts()
    return artifacts | ({"the build record": entry.build.record} if entry.build.record else {})


def was_purged(digest: str, entry: Entry, store: Store) -> bool:
    """A later build may hold a file, such as a config, with the bytes of one that was purged."""
    return digest in store.erased or {digest, entry.build.record or digest} <= store.purged


def inspect(resource: AnyResource, entry: Entry, context: Context) -> Iterator[Finding]:
    node, prior = resource.node, resource.prior
    in_store = node.persistence in (Persistence.STORED, Persistence.REUSABLE)
    if prior is None:
        detail = "its entry in soupctl.lock was edited: it disagrees with its own identity"
        yield Finding(State.DRIFTED, detail, RESTORE_LOCK)
    elif prior.here:
        yield from _inspect_blobs(
            node, entry, prior.outputs, context.store, context.rereads(resource)
        )
    elif in_store and context.purpose is not Purpose.OFFLINE:
        remedy = "share a store, run `apply --repair`, or waive it with `drift --skip KIND`"
        yield Finding(State.NOT_HERE, "not here: it was built into another store", remedy)


def _inspect_blobs(
    node: Node[Any], entry: Entry, outputs: Outputs, store: Store, reread: bool
) -> Iterator[Finding]:
    intact = True
    for name, digest in _blobs(outputs, entry).items():
        condition, found = store.condition(digest, reread=reread)
        if condition is Condition.INTACT:
            continue
        intact = False
        if was_purged(digest, entry, store):
            yield Finding(State.NOTICE, f"{name} was purged from the store")
            continue
        sight = f"expected {short(digest)}, found {short(found) if found else 'nothing'}"
        detail = f"{name} is {condition} in the store: {sight}"
        remedy = (
            f"`soupctl apply --repair`, or failing that `soupctl apply --replace {node.address}`"
        )
        yield Finding(State.DRIFTED, detail, remedy, repairable=True)
    if intact and node.is_reusable and not _matches_record(entry, store):
        detail = "its entry in soupctl.lock was edited: it disagrees with the store's record"
        yield Finding(State.DRIFTED, detail, RESTORE_LOCK)


def _matches_record(entry: Entry, store: Store) -> bool:
    record = json.loads(store.read(entry.build.record)) if entry.build.record else {}
    return all(record.get(key) == getattr(entry, key) for key in ("identity", "inputs", "outputs"))
