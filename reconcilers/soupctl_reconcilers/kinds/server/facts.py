"""What a Server is to serve of a release, and what its replicas are found to serve."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import Diagnostic
from soupctl_crds.refusals import Code, Refusal
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.bases.model_files import config_if_at_hand
from soupctl_reconcilers.contract import Context, Purpose, Resource
from soupctl_reconcilers.formats.limits import RSLORA, Shape
from soupctl_reconcilers.kinds.server.deployment import Deployment, versioned
from soupctl_reconcilers.kinds.server.nodes import CANARY, CHANNEL, MONITOR, named_version
from soupctl_reconcilers.kinds.server.replicas.replica import Replica
from soupctl_reconcilers.kinds.server.routes import RouteFile
from soupctl_reconcilers.outputs import (
    ChannelOutputs,
    ModelOutputs,
    ReleaseOutputs,
    Seal,
)
from soupctl_reconcilers.outputs.monitor import MonitorOutputs
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Candidate, Versions

Server = Resource[ServerSpec, ServerOutputs]
_MOST_RANK = 512


@dataclass
class Facts:
    is_known: bool
    """Not while the version that it is to serve is still to be sealed."""
    wanted: ServerOutputs
    locked: ServerOutputs
    """What the lock says that it serves, without whatever is withdrawn."""
    withdrawn: set[str] = field(default_factory=set)
    """The digests of the folders in `dir` whose versions are."""
    refusals: list[Refusal] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unreachable: list[Diagnostic] = field(default_factory=list)


def gather_facts(server: Server, context: Context) -> Facts:
    node, prior, name = server.node, server.prior, server.node.address.key
    versions = Versions.seen_from(context, server.peers.values())
    roles = [role for role in (CHANNEL, CANARY) if role in node.manifests]
    edges = [server.upstream[role] for role in roles if role in server.upstream]
    is_known = all(edge.outputs or edge.is_waiting for edge in edges)
    was = prior.outputs if prior else ServerOutputs(replicas=0)

    def serving(seal: Seal | None, canary: Seal | None, percent: int | None) -> ServerOutputs:
        seal, canary = map(versions.unless_withdrawn, (seal, canary))
        if not (seal and canary and canary != seal):
            canary, percent = None, None
        return ServerOutputs(
            seal=seal, canary=canary, percent=percent, replicas=len(node.spec.urls)
        )

    seal, canary = (
        _held(server, role, versions) if role in roles else None for role in (CHANNEL, CANARY)
    )
    wanted = serving(seal, canary, _share(server, seal, canary))
    facts = Facts(is_known, wanted, serving(was.seal, was.canary, was.percent))
    is_rebased = not prior or node.spec.base != prior.spec.base
    new = [
        each
        for each in (wanted.seal, wanted.canary)
        if each and (is_rebased or each not in (was.seal, was.canary))
    ]
    facts.refusals = [
        why for each in (new if is_known else [None]) for why in _refusals(server, each, context)
    ]
    if context.purpose is Purpose.OFFLINE or node.spec.suspend:
        return facts
    deployment = Deployment(node.spec, name, context)

    def is_withdrawn(version: str) -> bool:
        return bool(versions.why_withdrawn(Candidate(name, version)))

    for folder, version in deployment.directory.versions().items():
        if is_withdrawn(version):
            facts.withdrawn.add(folder.name)
            facts.faults.append(f"{node.spec.dir} has {version}, which is withdrawn")
    facts.withdrawn |= {
        deployment.directory.folder(s).name
        for s in (was.seal, was.canary)
        if s and versions.why_withdrawn(s)
    }
    if prior:
        _examine(deployment, prior.spec.urls, facts, is_withdrawn)
        if node.spec.routes and node.spec == prior.spec and not facts.unreachable:
            file = RouteFile(node.spec.routes, node.address.name, deployment)
            if not (file.says(facts.locked) or file.says(wanted)):
                facts.faults.append(f"{node.spec.routes.path} has other weights")
    return facts


def _held(server: Server, role: str, versions: Versions) -> Seal | None:
    """Without an edge, a channel is about to hold a version that it has held, or stays as it is."""
    node, version = server.node, named_version(server.node, role)
    held = server.upstream[role].outputs if role in server.upstream else server.peers.get(role)
    if (
        role not in server.upstream
        and version
        and (role == CHANNEL or versions.journal(node.peers[role]).has_held(version))
    ):
        return versions.find(node.address.key, version)
    return held.seal if isinstance(held, ChannelOutputs) else None


def _share(server: Server, seal: Seal | None, canary: Seal | None) -> int | None:
    if not (seal and canary and server.spec.canary):
        return None
    judged = server.known(MONITOR, MonitorOutputs) if MONITOR in server.upstream else None
    is_worse = judged and any(canary.version == worse for _, worse in judged.worse or ())
    return 0 if is_worse else server.spec.canary.percent


def names_of(served: ServerOutputs) -> dict[str, Seal]:
    named = {versioned(each): each for each in (served.canary, served.seal) if each}
    return named | ({served.seal.name: served.seal} if served.seal else {})


def _examine(
    deployment: Deployment,
    deployed: Collection[str],
    facts: Facts,
    is_withdrawn: Callable[[str], bool],
) -> None:
    """A replica that has just been added is a pending change, and has nothing to answer for."""
    seal, names = facts.locked.seal, names_of(facts.locked)
    damage = [
        f for each in (seal, facts.locked.canary) if each for f in deployment.directory_faults(each)
    ]
    facts.faults += damage

    def examine(replica: Replica) -> None:
        own = deployment.own(replica)
        # One that was away at the withdrawal holds on to a version whose folder is long gone.
        facts.withdrawn |= {own[name] for name in own if is_withdrawn(name.partition("@")[2])}
        gone = (
            n
            for n, digest in own.items()
            if digest in facts.withdrawn or (n == deployment.name and not seal)
        )
        facts.faults += [f"{replica.url} still serves {name}" for name in gone]
        for name, each in () if damage else names.items():
            facts.faults += filter(None, [deployment.fault(replica, name, each)])

    facts.unreachable = deployment.at_each(
        (r for r in deployment.replicas if r.url in deployed), examine
    )


def _refusals(server: Server, seal: Seal | None, context: Context) -> Iterator[Refusal]:
    yield from Code.INCOMPATIBLE.because(*_misfits(server, seal, context))
    if seal and context.builders and not _is_vouched_for(server, seal, context.root):
        detail = f"{versioned(seal)} has a signer that neither the manifest nor the lock names"
        yield Refusal(Code.UNTRUSTED, detail)


def _misfits(server: Server, seal: Seal | None, context: Context) -> Iterator[str]:
    """A sealed version is judged by its own build, and one to come by the manifests."""
    node, kind, model = server.node, server.spec.type, server.peers.get("model")
    shape = Shape.of(node.manifest("adapter", AdapterSpec), None)
    if seal and (build := Versions(context.store).build_of(seal)):
        shape = Shape.of(AdapterSpec.model_validate(build.spec), build.adapter)
    elif seal:
        shape = Shape()
    if seal and (seal.format or "peft") != node.manifest("release", ReleaseSpec).format:
        yield f"`{kind}` cannot take {versioned(seal)}, which is `{seal.format or 'peft'}`"
    if kind != "llamacpp" and shape.variant:
        yield f"`{kind}` cannot load an adapter with {shape.variant}"
    if kind == "vllm" and (shape.rank or 0) > _MOST_RANK:
        yield f"`vllm` cannot load an adapter with a rank over {_MOST_RANK}"
    for key in shape.scaling if kind != "llamacpp" else ():
        if key != RSLORA or kind == "sglang":
            setting = "useRslora" if key == RSLORA else key
            yield f"`{kind}` ignores `{setting}`, and so would answer otherwise than was gated"
    if server.spec.base and (base := context.root / server.spec.base).is_file():
        from soupctl_reconcilers.formats.gguf import misfit

        config = config_if_at_hand(model if isinstance(model, ModelOutputs) else None, context)
        yield from filter(None, [config and misfit(base, config)])


def _is_vouched_for(server: Server, seal: Seal, root: Path) -> bool:
    recorded = (*server.peers.values(), server.prior.outputs if server.prior else None)
    known = (
        each.seal
        for each in recorded
        if isinstance(each, ReleaseOutputs | ChannelOutputs | ServerOutputs)
    )
    declared = signers.read(server.node.manifest("release", ReleaseSpec).sign, root)
    return seal.signer in (declared, *(each.signer for each in known if each))
