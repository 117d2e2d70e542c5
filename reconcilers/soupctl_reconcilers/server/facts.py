"""What a Server is to serve of a release, and what its replicas are found to serve."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import Diagnostic
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.artifacts import seals
from soupctl_reconcilers.artifacts.signing import signers
from soupctl_reconcilers.artifacts.withdrawals import Withdrawals
from soupctl_reconcilers.contract import Context, Purpose, Resource
from soupctl_reconcilers.formats.limits import Shape
from soupctl_reconcilers.inputs.bases import config_if_at_hand
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    ChannelOutputs,
    ModelOutputs,
    ReleaseOutputs,
    Seal,
)
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.server.deployment import Deployment, versioned
from soupctl_reconcilers.server.nodes import CHANNEL, named_version
from soupctl_reconcilers.server.replicas.replica import Replica

Server = Resource[ServerSpec, ServerOutputs]
_MOST_RANK = 512


@dataclass
class Facts:
    is_known: bool
    """Not while the version that it is to serve is still to be sealed."""
    seal: Seal | None
    """What it is to serve."""
    locked: Seal | None
    """What the lock says that it serves, unless that is withdrawn."""
    withdrawn: set[str] = field(default_factory=set)
    """The digests of the folders in `dir` whose versions are."""
    refusals: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unreachable: list[Diagnostic] = field(default_factory=list)


def gather_facts(server: Server, context: Context) -> Facts:
    node, prior, store = server.node, server.prior, context.store
    name, withdrawals = node.address.key, Withdrawals(node, server.peers.values(), store)
    if CHANNEL in server.upstream:
        held = server.known(CHANNEL, ChannelOutputs)
        is_known = held is not None or server.upstream[CHANNEL].is_waiting
        seal = held.seal if held else None
    else:
        version = str(named_version(node))
        is_known, seal = True, seals.find(store, name, version, server.peers.values())
    locked = prior.outputs.seal if prior else None
    seal, in_force = (None if withdrawals.of(each) else each for each in (seal, locked))
    facts = Facts(is_known, seal, in_force)
    is_changing = not (
        prior and is_known and (facts.seal, node.spec.base) == (locked, prior.spec.base)
    )
    if is_changing and (facts.seal or not is_known):
        facts.refusals = list(_refusals(server, facts.seal, context))
    if context.purpose is Purpose.OFFLINE or node.spec.suspend:
        return facts
    deployment = Deployment(node.spec, name, context)
    for folder, version in deployment.shelf.versions().items():
        sealed = seals.sealed(store, name, version) if version else None
        if withdrawals.covering(name, version, sealed.weights if sealed else None):
            facts.withdrawn.add(folder.name)
            facts.faults.append(f"{node.spec.dir} has {version}, which is withdrawn")
    if locked and not facts.locked:
        facts.withdrawn.add(deployment.shelf.folder(locked).name)
    if prior:
        _examine(deployment, facts)
    return facts


def _examine(deployment: Deployment, facts: Facts) -> None:
    seal = facts.locked
    damage = deployment.shelf_faults(seal) if seal else []
    facts.faults += damage

    def examine(replica: Replica) -> None:
        own = deployment.own(replica)
        gone = (
            n
            for n, digest in own.items()
            if digest in facts.withdrawn or (n == deployment.name and not seal)
        )
        facts.faults += [f"{replica.url} still serves {name}" for name in gone]
        for name in (versioned(seal), seal.name) if seal and not damage else ():
            assert seal is not None
            facts.faults += filter(None, [deployment.fault(replica, name, seal)])

    facts.unreachable = deployment.at_each(deployment.replicas, examine)


def _refusals(server: Server, seal: Seal | None, context: Context) -> Iterator[str]:
    """A sealed version is judged by its own build, and one to come by the manifests."""
    node, kind, model = server.node, server.spec.type, server.peers.get("model")
    shape = Shape.of(node.manifest("adapter", AdapterSpec), None)
    if seal and (build := seals.build_of(context.store, seal)):
        shape = Shape.of(
            AdapterSpec.model_validate(build.spec), AdapterOutputs.model_validate(build.outputs)
        )
    elif seal:
        shape = Shape()
    if seal and (seal.format or "peft") != node.manifest("release", ReleaseSpec).format:
        yield f"`{kind}` cannot take {versioned(seal)}, which is `{seal.format or 'peft'}`"
    if kind != "llamacpp" and shape.variant:
        yield f"`{kind}` cannot load an adapter with {shape.variant}"
    if kind == "vllm" and (shape.rank or 0) > _MOST_RANK:
        yield f"`vllm` cannot load an adapter with a rank over {_MOST_RANK}"
    if kind == "sglang" and shape.is_rank_stabilised:
        yield "`sglang` ignores `useRslora`, and so would answer otherwise than was gated"
    if server.spec.base and (base := context.root / server.spec.base).is_file():
        from soupctl_reconcilers.formats.gguf import misfit

        config = config_if_at_hand(model if isinstance(model, ModelOutputs) else None, context)
        yield from filter(None, [config and misfit(base, config)])
    if seal and context.builders and not _is_vouched_for(server, seal, context.root):
        yield f"{versioned(seal)} has a signer that neither the manifest nor the lock names"


def _is_vouched_for(server: Server, seal: Seal, root: Path) -> bool:
    recorded = (*server.peers.values(), server.prior.outputs if server.prior else None)
    known = (
        each.seal
        for each in recorded
        if isinstance(each, ReleaseOutputs | ChannelOutputs | ServerOutputs)
    )
    declared = signers.read(server.node.manifest("release", ReleaseSpec).sign, root)
    return seal.signer in (declared, *(each.signer for each in known if each))
