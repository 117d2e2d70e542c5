"""What `maxDropFromRelease` compares with: the last release, and never the candidate itself.

Until the candidate is released, that is whatever the lock says is published. From then on it stays
what it was, so that neither publishing nor a rollback reopens the gate.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_json, hex_of
from soupctl_reconcilers.contract import Context, Resource, Site
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ReleaseOutputs, Seal
from soupctl_reconcilers.outputs.gate import Baseline, GateOutputs
from soupctl_reconcilers.store.builds import RELEASED, read_build
from soupctl_reconcilers.store.files import hash_file
from soupctl_reconcilers.store.store import BlobError, Store

Gate = Resource[GateSpec, GateOutputs]
ROLE = "release"
_FIRST = digest_json(None)


def find(gate: Gate, store: Store) -> Baseline | None:
    if ROLE not in gate.node.peers:
        return None
    published, candidate = _published(gate), gate.known("adapter", AdapterOutputs)
    seal = published.seal if published else None
    if candidate and seal and seal.adapter == candidate.digest:
        seal = None
    if candidate and ((published and not seal) or _was_released(gate, store)):
        prior = gate.prior
        if prior and prior.inputs["adapter"] == candidate.digest and prior.outputs.baseline:
            return prior.outputs.baseline
        if remembered := store.named(_name(gate, candidate)):
            with suppress(BlobError):
                seal = _read_seal(store, remembered)
    return _describe(seal, gate, store) if seal else None


def remember(gate: Gate, baseline: Baseline | None, store: Store) -> None:
    """For a rollback that finds the lock moved on."""
    published, candidate = _published(gate), gate.input("adapter", AdapterOutputs)
    if ROLE in gate.node.peers and baseline is None:
        store.name(_name(gate, candidate), _FIRST)
    elif baseline and published and published.seal.adapter == baseline.adapter:
        store.name(_name(gate, candidate), store.put(published.seal.encoded()))


def checkout(gate: Gate, baseline: Baseline, model: str, context: Context) -> Path:
    """Its weights: from the store, or else from a folder that it was published to."""
    published, store = _published(gate), context.store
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


def _published(gate: Gate) -> ReleaseOutputs | None:
    found = gate.peers.get(ROLE)
    return found if isinstance(found, ReleaseOutputs) else None


def _was_released(gate: Gate, store: Store) -> bool:
    adapter = gate.upstream["adapter"]
    if not (adapter.identity and adapter.build):
        return False
    return store.is_listed(RELEASED, adapter.identity, adapter.build)


def _name(gate: Gate, candidate: AdapterOutputs) -> str:
    return f"baselines/{gate.node.peers[ROLE].name}/{hex_of(candidate.digest)}"


def _read_seal(store: Store, digest: str) -> Seal | None:
    return None if digest == _FIRST else Seal.model_validate_json(store.read(digest))


def _describe(seal: Seal, gate: Gate, store: Store) -> Baseline:
    return Baseline(
        release=seal.name,
        version=seal.version,
        adapter=seal.adapter,
        config=seal.files[CONFIG],
        weights=seal.files[WEIGHTS],
        model=_base_of(seal, gate, store),
    )


def _base_of(seal: Seal, gate: Gate, store: Store) -> str | None:
    if prior := gate.prior:
        if prior.inputs["adapter"] == seal.adapter:
            return prior.inputs["model"]
        known = prior.outputs.baseline
        if known and known.model and known.adapter == seal.adapter:
            return known.model
    for digest in seal.keeps:
        with suppress(BlobError, ValidationError):
            return str(read_build(store, digest).provenance.materials["model"].outputs["digest"])
    return None
