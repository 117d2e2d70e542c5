"""What a Server is to serve of a release, and what its replicas are found to serve."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.refusals import Code, Refusal
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.bases.model_files import config_if_at_hand
from soupctl_reconcilers.contract import Context, Purpose, Resource, Upstream
from soupctl_reconcilers.formats.gguf import conversion
from soupctl_reconcilers.formats.limits import EXPERTS, Shape, adapts_experts
from soupctl_reconcilers.kinds.server import gating
from soupctl_reconcilers.kinds.server.bases import weights_of
from soupctl_reconcilers.kinds.server.deployment import TYPES, Deployment, versioned
from soupctl_reconcilers.kinds.server.nodes import (
    CANARY,
    CHANNEL,
    MODEL,
    MONITOR,
    ORIGIN,
    named_version,
)
from soupctl_reconcilers.kinds.server.replicas.replica import Replica
from soupctl_reconcilers.kinds.server.routes import RouteFile
from soupctl_reconcilers.outputs import (
    ChannelOutputs,
    ModelOutputs,
    ReleaseOutputs,
    Seal,
)
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Candidate, Versions
from soupctl_reconcilers.traffic import canary as canaries

Server = Resource[ServerSpec, ServerOutputs]


@dataclass
class Facts:
    is_known: bool
    """Not while the version that it is to serve is still to be sealed."""
    wanted: ServerOutputs
    locked: ServerOutputs
    """What the lock says that it serves, without whatever is withdrawn."""
    withdrawn: set[str] = field(default_factory=set)
    """The digests of the folders in `dir` whose versions are."""
    is_urgent: bool = False
    """It is to go back, to drop a withdrawn version, or to stop a canary."""
    is_worse: bool = False
    """Of the canary that it is to serve."""
    is_ahead: bool = False
    """It serves another version than the lock and the manifests name, as after a `git revert`."""
    is_recalled: bool = False
    """What answers to the stable name is withdrawn."""
    unknown: str | None = None
    to_gate: list[Seal] = field(default_factory=list)
    """The versions that are new to it. One that it goes back to must never wait for a gate."""
    notices: list[str] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unreachable: list[Diagnostic] = field(default_factory=list)

    @property
    def is_harmful(self) -> bool:
        """What it is found to serve must be put right at once."""
        return bool(self.withdrawn) or self.is_worse or self.is_ahead

    @property
    def standing(self) -> ServerOutputs:
        """Return what the lock says, with no share for a canary that is worse."""
        is_stopped = self.is_worse and self.wanted.canary == self.locked.canary
        return self.locked.model_copy(update={"percent": 0}) if is_stopped else self.locked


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
    if CANARY in node.peers and CANARY not in roles:  # Its channel's manifest is broken.
        canary = was.canary
    notices = []
    bases = {
        _weights_of_base(each, versions) for each in (seal, canary) if each and seal and canary
    }
    if canary and len(bases) > 1 and not node.spec.writes_bases_as:
        notices, canary = (
            [f"{versioned(canary)} is for another base, so it is no canary here"],
            None,
        )
    is_worse = bool(seal and canary and _is_worse(server, seal, canary, context))
    percent = 0 if is_worse else node.spec.canary.percent if node.spec.canary else None
    wanted = serving(seal, canary, percent)
    facts = Facts(is_known, wanted, serving(was.seal, was.canary, was.percent), notices=notices)
    facts.is_worse = is_worse and wanted.canary is not None
    facts.is_urgent = bool(prior and is_known) and _is_urgent(server, was, facts, versions)
    is_rebased = not prior or as_deployed(server) != node.spec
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
    if node.spec.gates:
        _find_due(server, deployment, facts, versions)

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
        standing = Deployment(as_deployed(server), name, context)
        _examine(standing, prior.spec.urls, facts, is_withdrawn)
        if facts.faults:
            facts.unknown = versions.first_unknown(name, [now := deployment.serving()])
            facts.is_recalled = bool(now and is_withdrawn(now))

        if node.spec.routes and node.spec == prior.spec and not facts.unreachable:
            _examine_routes(RouteFile(node.spec.routes, node.address.name, deployment), facts)
    return facts


def as_deployed(server: Server) -> ServerSpec:
    """Return its spec with the base that the lock has, since a new one has yet to be gated."""
    was = server.prior.spec if server.prior else server.spec
    if was.type != server.spec.type or was.base_setting == server.spec.base_setting:
        return server.spec
    return server.spec.model_copy(update={"base": was.base, "quantization": was.quantization})


def _find_due(server: Server, deployment: Deployment, facts: Facts, versions: Versions) -> None:
    """Find which versions the Server's gates must score, and which they have already failed."""
    was = server.prior.outputs if server.prior else ServerOutputs(replicas=0)
    is_rebased, seal = as_deployed(server) != server.spec, facts.wanted.seal
    if seal and (is_rebased or seal != was.seal):
        passed = gating.has_passed(deployment, seal)
        may_return = not is_rebased if passed is None else passed
        if not (may_return and _goes_back(server, seal, versions)):
            facts.to_gate.append(seal)
    if (canary := facts.wanted.canary) and (is_rebased or canary not in (was.seal, was.canary)):
        facts.to_gate.append(canary)
    # A canary that fails holds up no other version. A base that fails sends a rollback to the old.
    judged = [each for each in facts.to_gate if seal in (each, was.seal)]
    if was.seal and was.seal != seal and is_rebased and facts.is_urgent:
        judged.append(was.seal)
    known = (gating.failure_on_record(server, deployment, each) for each in judged)
    facts.refusals += Code.CHECK_FAILED.because(*known)


def _goes_back(server: Server, seal: Seal, versions: Versions) -> bool:
    """One that a withdrawal has emptied goes back to whatever came before the withdrawn."""
    if server.prior is None:
        return False
    journal, last = versions.journal(server.node.peers[CHANNEL]), server.prior.outputs.seal
    left = [last.version] if last else versions.withdrawn(seal.name)
    return any(journal.came_before(seal.version, each) for each in left)


def _examine_routes(file: RouteFile, facts: Facts) -> None:
    """Raise for a file that cannot be read, unless that would hold up urgent work."""
    try:
        if not (file.says(facts.standing) or file.says(facts.wanted)):
            facts.faults.append(f"{file.name} has other weights")
    except SoupError:
        if not (facts.is_urgent or facts.is_harmful):
            raise


def _held(server: Server, role: str, versions: Versions) -> Seal | None:
    """Without an edge, a channel is about to go back or be emptied, or else stays as it is."""
    name, version = server.node.address.key, named_version(server.node, role)
    held = server.upstream[role].outputs if role in server.upstream else server.peers.get(role)
    if role not in server.upstream:
        journal = versions.journal(server.node.peers[role])
        is_a_return = versions.is_a_return(
            server.node.peers[role], server.node.manifest(role, ChannelSpec), version
        )
        if version and (is_a_return or versions.why_withdrawn(Candidate(name, version))):
            return versions.find(name, version)
        if (head := journal.head) and head.arrived:
            return versions.find(name, head.pointer.version) if head.pointer.version else None
    return held.seal if isinstance(held, ChannelOutputs) else None


def _weights_of_base(seal: Seal, versions: Versions) -> str | None:
    return weights_of(base) if (base := versions.base_of(seal)) else None


def _is_worse(server: Server, seal: Seal, candidate: Seal, context: Context) -> bool:
    """It reads the logs itself, so that a canary is stopped even where no lock can be written."""
    if not (server.spec.canary and server.spec.canary.monitor) or candidate == seal:
        return False
    locked = server.peers.get(MONITOR)
    if context.purpose is Purpose.OFFLINE or MONITOR not in server.node.manifests:
        return bool(canaries.why_worse(seal.name, candidate.version, locked, context))
    spec, pair = server.node.manifest(MONITOR, MonitorSpec), (seal.version, candidate.version)
    return canaries.judge(spec, seal.name, pair, locked, context).verdict == "worse"


def _is_urgent(server: Server, was: ServerOutputs, facts: Facts, versions: Versions) -> bool:
    seal, journal = facts.wanted.seal, versions.journal(server.node.peers[CHANNEL])
    is_recalled = (was.seal, was.canary) != (facts.locked.seal, facts.locked.canary)
    is_a_return = bool(seal and seal != was.seal and journal.has_held(seal.version))
    return is_recalled or is_a_return or bool(was.percent and not facts.wanted.percent)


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
        if seal and seal == facts.wanted.seal and (stable := own.get(deployment.name)):
            facts.is_ahead |= stable != deployment.directory.folder(seal).name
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
        detail = f"{versioned(seal)} has a signer that neither the manifest nor the lockfile names"
        yield Refusal(Code.UNTRUSTED, detail)


def _misfits(server: Server, seal: Seal | None, context: Context) -> Iterator[str]:
    """A sealed version is judged by its own build, and one to come by the manifests."""
    node, kind = server.node, server.spec.type
    model = found if isinstance(found := server.peers.get(MODEL), ModelOutputs) else None
    shape = Shape()
    if seal and (build := Versions(context.store).build_of(seal)):
        shape = Shape.of(AdapterSpec.model_validate(build.spec), build.adapter)
    elif not seal and ORIGIN in server.upstream:
        shape = Shape.of_input(origin := server.upstream[ORIGIN])
        shape = replace(shape, variant=shape.variant or _experts(origin, model, context))
    if seal and (seal.format or "peft") != node.manifest("release", ReleaseSpec).format:
        yield f"`{kind}` cannot take {versioned(seal)}, which is `{seal.format or 'peft'}`"
    yield from (f"`{kind}` {words}" for words in TYPES[kind].objections(shape))
    attested = Versions(context.store).base_of(seal) if seal else None
    declared = model if model and (attested is None or attested.digest == model.digest) else None
    if kind == "sglang" and (base_model := attested or model) and base_model.processor_args:
        yield "`sglang` cannot be asked for the Model's `processorArgs`"
    if server.spec.writes_bases_as and (words := conversion.objection(declared, context)):
        yield f"{words}: convert it yourself, and name that file as `base`"
    if server.spec.base and (base := context.root / server.spec.base).is_file():
        from soupctl_reconcilers.formats.gguf.adapter import misfit

        config = config_if_at_hand(declared, context)
        yield from filter(None, [config and misfit(base, config)])


def _experts(origin: Upstream, model: ModelOutputs | None, context: Context) -> str | None:
    if isinstance(origin.spec, AdapterSpec) and adapts_experts(origin.spec, model, context):
        return EXPERTS
    return None


def _is_vouched_for(server: Server, seal: Seal, root: Path) -> bool:
    recorded = (*server.peers.values(), server.prior.outputs if server.prior else None)
    known = (
        each.seal
        for each in recorded
        if isinstance(each, ReleaseOutputs | ChannelOutputs | ServerOutputs)
    )
    declared = signers.read(server.node.manifest("release", ReleaseSpec).sign, root)
    return seal.signer in (declared, *(each.signer for each in known if each))
