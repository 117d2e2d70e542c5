"""What `maxDropFromRelease` compares with: the last release, or what a channel holds.

Until the candidate is released, that is whatever the lock says, and never the candidate itself.
From then on it stays what it was, so that no publishing, promotion or rollback reopens the gate.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_json, hex_of
from soupctl_reconcilers.contract import Context, Resource, Site
from soupctl_reconcilers.outputs import (
    CONFIG,
    WEIGHTS,
    AdapterOutputs,
    ChannelOutputs,
    ReleaseOutputs,
    Seal,
)
from soupctl_reconcilers.outputs.gate import Baseline, GateOutputs
from soupctl_reconcilers.store.builds import RELEASED, read_build
from soupctl_reconcilers.store.files import hash_file
from soupctl_reconcilers.store.store import BlobError, Store

Gate = Resource[GateSpec, GateOutputs]
ROLE = "release"
_FIRST = digest_json(None)


def peers(spec: GateSpec, release: Address) -> dict[str, Address]:
    channels = {_role(c): Address.of("channel", c, release.name) for c in spec.baselines if c}
    return {ROLE: release} | channels if spec.baselines else {}


def find(gate: Gate, channel: str | None, store: Store) -> Baseline | None:
    """A version whose weights were erased can be given no score, and so is no baseline."""
    if ROLE not in gate.node.peers:
        return None
    seal, candidate = _seal(gate, channel), gate.known("adapter", AdapterOutputs)
    if candidate and _is_released(gate, candidate, store):
        prior = gate.prior
        is_judged = prior and prior.inputs["adapter"] == candidate.digest
        if prior and is_judged and (locked := prior.outputs.baseline_in(channel)):
            return locked
        if remembered := store.named(_name(gate, channel, candidate)):
            with suppress(BlobError):
                return _describe(_read_seal(store, remembered), gate, store)
    if seal and (seal.weights in store.erased or (candidate and seal.adapter == candidate.digest)):
        return None
    return _describe(seal, gate, store)


def remember(gate: Gate, channel: str | None, baseline: Baseline | None, store: Store) -> None:
    """For a rollback that finds the lock moved on."""
    seal, candidate = _seal(gate, channel), gate.input("adapter", AdapterOutputs)
    if ROLE in gate.node.peers and baseline is None:
        store.name(_name(gate, channel, candidate), _FIRST)
    elif baseline and seal and seal.adapter == baseline.adapter:
        store.name(_name(gate, channel, candidate), store.put(seal.encoded()))


def checkout(gate: Gate, baseline: Baseline, model: str, context: Context) -> Path:
    """Its weights: from the store, or else from a folder that it was published to."""
    published, store = _published(gate, None), context.store
    if baseline.model != model:
        raise SoupError(
            f"release {baseline.version} has no score on these rows, and cannot be given one: "
            + ("it has another base" if baseline.model else "its base is not on record here"),
            "remove `maxDropFromRelease` from this check until the next release is out",
        )
    files = {CONFIG: baseline.config, WEIGHTS: baseline.weights}
    for name, digest in files.items():
        for destination in published.destinations if published else ():
            copy = context.root / destination / baseline.release / baseline.version / name
            if not store.is_at_hand(digest) and copy.is_file() and hash_file(copy) == digest:
                context.cache.put(copy.read_bytes())
    if not all(map(store.is_at_hand, files.values())):
        raise SoupError(
            f"release {baseline.version} is to be compared with, and no copy of it is at hand",
            "copy the store that it was built into with `soupctl store copy`"
            if context.site is Site.WORKER
            else "share a store, or fetch it into a folder that it is published to",
        )
    return store.checkout(files)


def _role(channel: str | None) -> str:
    return f"channel/{channel}" if channel else ROLE


def _published(gate: Gate, channel: str | None) -> ReleaseOutputs | ChannelOutputs | None:
    found = gate.peers.get(_role(channel))
    return found if isinstance(found, ReleaseOutputs | ChannelOutputs) else None


def _seal(gate: Gate, channel: str | None) -> Seal | None:
    return published.seal if (published := _published(gate, channel)) else None


def _is_released(gate: Gate, candidate: AdapterOutputs, store: Store) -> bool:
    seals = (_seal(gate, channel) for channel in (None, *gate.spec.baselines))
    if any(seal and seal.adapter == candidate.digest for seal in seals):
        return True
    identity, build = gate.upstream["adapter"].identity, gate.upstream["adapter"].build
    return bool(identity and build and store.is_listed(RELEASED, identity, build))


def _name(gate: Gate, channel: str | None, candidate: AdapterOutputs) -> str:
    return f"baselines/{gate.node.peers[_role(channel)].short}/{hex_of(candidate.digest)}"


def _read_seal(store: Store, digest: str) -> Seal | None:
    return None if digest == _FIRST else Seal.model_validate_json(store.read(digest))


def _describe(seal: Seal | None, gate: Gate, store: Store) -> Baseline | None:
    if seal is None:
        return None
    return Baseline(
        release=seal.name,
        version=seal.version,
        adapter=seal.adapter,
        config=seal.adapter_files[CONFIG],
        weights=seal.weights,
        model=_base_of(seal, gate, store),
    )


def _base_of(seal: Seal, gate: Gate, store: Store) -> str | None:
    if prior := gate.prior:
        if prior.inputs["adapter"] == seal.adapter:
            return prior.inputs["model"]
        for known in map(prior.outputs.baseline_in, gate.spec.baselines):
            if known and known.model and known.adapter == seal.adapter:
                return known.model
    for digest in seal.keeps:
        with suppress(BlobError, ValidationError):
            return str(read_build(store, digest).provenance.materials["model"].outputs["digest"])
    return None
