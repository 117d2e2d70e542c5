"""`reproduce`: builds again from the recorded inputs, in a scratch place, and compares."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.reasons import differences
from soupctl.engine.plan.step import Locked
from soupctl.engine.results import Reason
from soupctl.engine.state import lockfile
from soupctl.executors.executor import Job
from soupctl.executors.pool import Pool
from soupctl.operations.load import planner_for
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import identity
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers import __version__
from soupctl_reconcilers.contract import (
    Built,
    Context,
    Node,
    Persistence,
    Purpose,
    Resource,
    Upstream,
    Work,
)
from soupctl_reconcilers.contract.protocols import Reproducing
from soupctl_reconcilers.events import Listener, Progress
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.outputs import AdapterOutputs, Content, DatasetOutputs
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.releases import disclosure
from soupctl_reconcilers.store import media
from soupctl_reconcilers.store.builds import Build, Material, read_build
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import open_store

_COMPARED = (
    "environment",
    "execution",
    "device",
    "precision",
    "path",
    "kernels",
    "code",
    "numpy",
    "files",
)


@dataclass(frozen=True)
class Reproduction:
    address: Address
    identical: bool
    recorded: str
    rebuilt: str
    distance: dict[str, float]
    differences: tuple[Reason, ...]
    """In how and where the two were built."""


def reproduce(directory: Path, address: Address, listener: Listener) -> Reproduction:
    planner = planner_for(directory, Purpose.PLAN, Scope((address,)))
    workspace, entry, store = (
        planner.workspace,
        planner.lock.entries.get(address),
        planner.context.store,
    )
    if not (entry and entry.build.record and store.has(entry.build.record)):
        raise SoupError(
            f"this store has no build of {address}", "name an adapter that was built here"
        )
    build, reconciler = read_build(store, entry.build.record), reconciler_of(address)
    if isinstance(build.parsed, AdapterOutputs) and build.parsed.stop:
        raise SoupError(f"{address} was stopped by its race", "name a trial that has finished")
    if "environment" in build.provenance.details:
        require_extra("train", "`reproduce`")
    recorded, materials = (
        build.parsed,
        build.provenance.materials,
    )

    with workspace.cache.scratch() as folder, closing(Pool()) as executor:
        folder.mkdir()
        cache, progress = Cache(folder), Progress(address, listener)
        context = Context(
            workspace.root, cache, open_store("store", folder, cache), Purpose.APPLY, progress
        )
        upstream = {
            role: _input(material, planner, context) for role, material in materials.items()
        }
        for outputs in (recorded, *(source.outputs for source in upstream.values())):
            for digest in outputs.artifacts().values() if outputs else ():
                context.store.put_file(store.path(digest))
            for digest in (
                media.listed(outputs, store) if isinstance(outputs, DatasetOutputs) else ()
            ):
                context.store.put_file(store.path(digest))
        inputs = {role: material.address for role, material in materials.items()}
        node = Node(address, _spec_of(build, address, workspace), inputs)
        resource = Resource[Any, Any](node, upstream, prior=None, replace=True)
        facts = reconciler.resolve(resource, context)
        now = reconciler.identify(resource, facts)
        for role in (r for r in now.keys() - materials.keys() if now[r] != build.inputs.get(r)):
            progress.note(
                f"its `{role}` input is not as it was: check out the commit that built it"
            )
        processes = reconciler.check(resource, facts, None).processes
        again: Built = executor.run(Job("build", resource, facts, context, processes))
        identical = again.outputs.artifacts() == recorded.artifacts()
        distance = {}
        if not identical and isinstance(reconciler, Reproducing):
            distance = reconciler.distance(recorded, again.outputs, context)

    before = {
        "soupctl": build.provenance.soupctl,
        **{k: build.provenance.details.get(k) for k in _COMPARED},
    }
    after = {"soupctl": __version__, **{key: (again.details or {}).get(key) for key in _COMPARED}}
    assert isinstance(again.outputs, Content)
    digests = recorded.digest, again.outputs.digest
    return Reproduction(address, identical, *digests, distance, tuple(differences(before, after)))


def _spec_of(build: Build, address: Address, workspace: Workspace) -> ResourceSpec:
    """The manifest has the paths and the private text that a record leaves out."""
    node = workspace.graph.nodes.get(address)
    declared: ResourceSpec | None = node.spec if node else None
    if disclosure.hides_text(build):
        if declared and identity(declared, build.inputs) == build.identity:
            return declared
        message = f"the record of {address} has only digests of its private settings"
        raise SoupError(message, "check out the manifest that it was built from")
    recorded: ResourceSpec = reconciler_of(address).schema.model_validate(build.spec)
    return declared if declared and declared.public() == recorded else recorded


def _input(material: Material, planner: Planner, context: Context) -> Upstream:
    """A record names no path of any machine, so the same content is looked for in the workspace."""
    reconciler, outputs = reconciler_of(material.address), material.parsed
    digest = outputs.digest if isinstance(outputs, Content) else None
    for address, locked in lockfile.recorded(planner.lock.entries, Content).items():
        node = planner.workspace.graph.nodes.get(address)
        if node and node.persistence is Persistence.PINNED and locked.digest == digest:
            outputs, entry = locked, planner.lock.entries[address]
            planner.needed = {address}
            step = planner.step(node, Locked(address, entry), {})
            if step.work is Work.FETCH:
                reconciler.build(
                    step.resource, step.facts, replace(context, cache=planner.workspace.cache)
                )
            break
    return Upstream(material.address, None, outputs, build=None)
