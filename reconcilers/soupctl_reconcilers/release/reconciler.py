"""Seals a version once, and afterwards only copies it and points `current` at it."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_bytes, digest_json, short
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers import lineage
from soupctl_reconcilers.builds import read_build
from soupctl_reconcilers.contract import (
    RESTORE_LOCK,
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    Resource,
    State,
    Work,
    grouped,
)
from soupctl_reconcilers.outputs import AdapterOutputs, ReleaseOutputs, Seal
from soupctl_reconcilers.release import sealing, watch
from soupctl_reconcilers.release.dossier import gather
from soupctl_reconcilers.release.folders import Shelf
from soupctl_reconcilers.store.files import hash_file, sweep

Release = Resource[ReleaseSpec, ReleaseOutputs]
_PUBLIC_KEY = ("spec", "sign", "publicKey")
_RAISE = "raise the version"


@dataclass(frozen=True)
class Facts:
    public_key: str
    version: str | None = None
    seal: Seal | None = None
    """This version as it was sealed before, whatever adapter that holds."""
    occupied: tuple[str, ...] = ()
    """Folders that bear this version's name and hold something else."""
    to_copy: tuple[str, ...] = ()
    to_promote: tuple[str, ...] = ()
    dirty: bool = False


class ReleaseReconciler(Reconciler[ReleaseSpec, Facts, ReleaseOutputs]):
    schema = ReleaseSpec
    outputs = ReleaseOutputs

    def expand(
        self, address: str, spec: ReleaseSpec, catalog: Catalog
    ) -> Iterable[Node[ReleaseSpec]]:
        adapter = catalog.spec(f"adapter/{spec.adapter}", AdapterSpec)
        if bool(adapter.gates) == spec.ungated:
            problem = "has gates" if adapter.gates else "has no gates"
            remedy = (
                "remove `ungated`"
                if adapter.gates
                else "give it `gates`, or set `ungated: true` here"
            )
            raise SoupError(f"adapter/{spec.adapter} {problem}", remedy, field=("spec", "ungated"))
        checks = (
            c for gate in adapter.gates for c in catalog.spec(f"gate/{gate}", GateSpec).checks
        )
        inputs = {
            "adapter": f"adapter/{spec.adapter}",
            "model": adapter.inputs["model"],
            **grouped("gate", (f"gate/{gate}/{spec.adapter}" for gate in adapter.gates)),
            **grouped("trained", lineage.training_data(catalog, f"adapter/{spec.adapter}")),
            **grouped("dataset", (f"dataset/{check.dataset}" for check in checks if check.dataset)),
        }
        return [Node(address, spec, inputs, ("adapter",) if spec.require_clean_tree else ())]

    def validate(self, spec: ReleaseSpec, root: Path) -> None:
        _public_key(spec, root)

    def resolve(self, resource: Release, context: Context) -> Facts:
        spec, adapter = resource.spec, resource.known("adapter", AdapterOutputs)
        version = spec.version or (short(adapter.digest) if adapter else None)
        facts = Facts(_public_key(spec, context.root), version, dirty=_is_dirty(resource, context))
        if version is None:
            return facts
        locked = resource.prior.outputs if resource.prior else None
        if locked and (locked.seal.name, locked.seal.version) != (resource.node.name, version):
            locked = None
        seal = sealing.sealed(context.store, resource.node.name, version)
        seal = seal or (locked.seal if locked else None)
        recorded = locked.destinations if locked else []
        if context.purpose is Purpose.OFFLINE:
            return replace(
                facts, seal=seal, to_copy=tuple(d for d in spec.publish if d not in recorded)
            )
        shelves = _shelves(resource.node.name, spec.publish, context)
        present = [shelf for shelf in shelves if shelf.has(version)]
        adopted = (watch.signed_seal(shelf, version, facts.public_key) for shelf in present)
        seal = seal or next(filter(None, adopted), None)
        new = [shelf for shelf in shelves if shelf.destination not in recorded]
        again = [s for s in shelves if resource.replace and seal and s.faults(seal, context.cache)]
        return replace(
            facts,
            seal=seal,
            occupied=tuple(
                shelf.label(version)
                for shelf in present
                if shelf in new and (seal is None or shelf.faults(seal, context.cache))
            ),
            to_copy=tuple(
                s.destination for s in shelves if s in again or (s in new and s not in present)
            ),
            to_promote=tuple(s.destination for s in present if s.current() != version),
        )

    def identify(self, resource: Release, facts: Facts) -> Mapping[str, str | None]:
        adapter = resource.known("adapter", AdapterOutputs)
        named = digest_json([resource.node.name, facts.version]) if facts.version else None
        return {"adapter": adapter.digest if adapter else None, "version": named}

    def observe(self, resource: Release, facts: Facts, context: Context) -> Iterable[Finding]:
        prior = resource.prior
        assert prior is not None
        if context.purpose is Purpose.OFFLINE:
            yield Finding(State.UNCHECKED, "its destinations were not looked at")
            return
        locked, store = prior.outputs.seal, context.store
        # Machines that share no store may each have sealed it. Then each goes by its own.
        seal = sealing.sealed(store, locked.name, locked.version) or locked
        if seal != locked and prior.here:
            detail = f"soupctl.lock disagrees with the store on what version {seal.version} holds"
            yield Finding(State.DRIFTED, detail, RESTORE_LOCK)
            return
        others = {facts.version} if facts.version else set()
        if context.purpose is Purpose.DRIFT:
            others.update(sealing.sealed_versions(store, seal.name))
        put_here = prior.here and store.location.startswith(".soupctl/")
        wanted = [place for place in prior.outputs.destinations if place in resource.spec.publish]
        for shelf in _shelves(seal.name, wanted, context):
            yield from watch.inspect_shelf(shelf, seal, others, context, put_here=put_here)

    def check(self, resource: Release, facts: Facts, identity: str | None) -> Proposal:
        spec, seal = resource.spec, facts.seal
        summary = (
            f"{facts.version or 'a new version'} to {', '.join(facts.to_copy or spec.publish)}"
        )
        proposal = Proposal(
            Work.PUBLISH, summary, rests_on={"public key": digest_bytes(facts.public_key.encode())}
        )
        if refusals := tuple(_refusals(resource, facts)):
            will_train = resource.upstream["adapter"].outputs is None
            return replace(proposal, refusals=refusals, holds=("adapter",) if will_train else ())
        if seal is None:
            return replace(proposal, needs=("adapter", *resource.roles("gate")))
        outputs = _outputs(seal, spec)
        if facts.to_copy or identity is None or resource.replace:
            return proposal
        if facts.to_promote:
            return Proposal(
                Work.PROMOTE, f"{seal.version} in {', '.join(facts.to_promote)}", outputs
            )
        if resource.prior and resource.is_current(identity) and resource.prior.outputs == outputs:
            return Proposal()
        return Proposal(Work.RECORD, f"{seal.version} is published already", outputs)

    def preflight(self, resource: Release, facts: Facts, context: Context) -> None:
        if facts.seal is None:
            from soupctl_reconcilers.release import keys

            try:
                keys.find_private(keys.parse_public(facts.public_key.encode(), "it"), context.root)
            except SoupError as error:
                raise error.at(_PUBLIC_KEY) from None
        for shelf in _shelves(resource.node.name, resource.spec.publish, context):
            _require_writable(shelf)

    def build(self, resource: Release, facts: Facts, context: Context) -> Built:
        assert facts.version is not None
        store, spec = context.store, resource.spec
        seal = facts.seal or sealing.seal(
            gather(resource, facts.version, store), facts.public_key, context.root, store
        )
        shelves = _shelves(seal.name, spec.publish, context)
        if facts.seal and (facts.to_copy or resource.replace):
            self._take_in(spec, seal, context)
        if resource.replace:
            store.put(seal.encoded())
            for digest in seal.files.values():
                store.put_file(store.path(digest))
        for shelf in shelves:
            sweep(shelf.path)
            if shelf.destination in facts.to_copy:
                shelf.put(seal, store)
                context.cache.remember("published", str(shelf.path), seal.version, value=True)
            if shelf.has(seal.version):
                shelf.promote(seal.version)
        return Built(_outputs(seal, spec))

    def _take_in(self, spec: ReleaseSpec, seal: Seal, context: Context) -> None:
        """Makes sure that an earlier seal's files are at hand, if only in the cache."""
        if not all(map(context.store.is_at_hand, seal.files.values())):
            self.salvage(spec, _outputs(seal, spec), context)
        if not all(map(context.store.is_at_hand, seal.files.values())):
            raise SoupError(
                f"no intact copy of version {seal.version} is at hand, and none is sealed twice",
                f"fetch one into a destination, or {_RAISE}",
                field=("spec", "version"),
            )

    def salvage(
        self, spec: ReleaseSpec, outputs: ReleaseOutputs, context: Context
    ) -> Iterable[str]:
        from soupctl_reconcilers.release.verification import seal_of

        seal, cache, vouched = outputs.seal, context.cache, []
        cache.put(seal.encoded())
        for shelf in _shelves(seal.name, {*outputs.destinations, *spec.publish}, context):
            for name, digest in seal.files.items():
                path = shelf.path / seal.version / name
                if path.is_file() and hash_file(path) == digest:
                    with cache.scratch() as staged:
                        cache.keep(shutil.copyfile(path, staged), digest)
            # The manifest's key decides, and not the lock's: the lock is not trusted on its own.
            if signed := seal_of(shelf.path / seal.version, _public_key(spec, context.root)):
                vouched.append(cache.put(signed[1]))
        return vouched

    def repair(self, outputs: ReleaseOutputs, context: Context) -> None:
        locked, store = outputs.seal, context.store
        versions = sealing.sealed_versions(store, locked.name)
        others = [sealing.sealed(store, locked.name, v) for v in versions if v != locked.version]
        for shelf in _shelves(locked.name, outputs.destinations, context):
            for seal in (locked, *(s for s in others if s and shelf.has(s.version))):
                if shelf.faults(seal, context.cache, reread=True):
                    shelf.put(seal, store)
            shelf.promote(locked.version)

    def describe(self, resource: Release, facts: Facts, context: Context) -> dict[str, Any]:
        if resource.prior is None:
            return {}
        seal = resource.prior.outputs.seal
        shelves = _shelves(seal.name, resource.prior.outputs.destinations, context)
        paths = [str(shelf.path / seal.version) for shelf in shelves if shelf.has(seal.version)]
        return {"version": seal.version} | ({"path": paths[0]} if paths else {})


def _refusals(resource: Release, facts: Facts) -> Iterator[str]:
    adapter, seal = resource.upstream["adapter"], facts.seal
    digest = adapter.outputs.digest if isinstance(adapter.outputs, AdapterOutputs) else None
    if seal and digest and seal.adapter != digest:
        yield f"version {seal.version} was already released with other content: {_RAISE}"
    elif seal and adapter.identity and not digest:
        yield f"{adapter.address} would be trained again, but {seal.version} is published: {_RAISE}"
    for folder in facts.occupied:
        yield f"{folder} exists with other content: {_RAISE}, or remove that folder"
    if facts.dirty and seal is None:
        yield (
            f"{adapter.address} was not built from a clean tree, as `requireCleanTree` demands: "
            f"commit, then run `soupctl apply --replace {adapter.address}`"
        )


def _is_dirty(resource: Release, context: Context) -> bool:
    record = resource.upstream["adapter"].build
    if not (resource.spec.require_clean_tree and record and context.store.has(record)):
        return False
    return not read_build(context.store, record).provenance.origin.clean


def _outputs(seal: Seal, spec: ReleaseSpec) -> ReleaseOutputs:
    return ReleaseOutputs(
        digest=digest_bytes(seal.encoded()), seal=seal, destinations=sorted(spec.publish)
    )


def _shelves(name: str, destinations: Iterable[str], context: Context) -> list[Shelf]:
    return [Shelf(context.root, destination, name) for destination in destinations]


def _public_key(spec: ReleaseSpec, root: Path) -> str:
    from soupctl_reconcilers.release import keys

    try:
        return keys.pem_of(keys.read_public(root / spec.sign.public_key, spec.sign.public_key))
    except SoupError as error:
        raise error.at(_PUBLIC_KEY) from None


def _require_writable(shelf: Shelf) -> None:
    nearest = next(path for path in (shelf.path, *shelf.path.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        message = f"cannot publish to {shelf.destination}: {nearest} is not a writable folder"
        raise SoupError(message, "name another", field=("spec", "publish"))
