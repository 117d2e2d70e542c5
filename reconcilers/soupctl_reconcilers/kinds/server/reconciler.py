"""Has every replica answer with what a channel holds. It needs no torch and no signing key."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import Diagnostic, SoupError, count
from soupctl_crds.identity import digest_json
from soupctl_crds.refusals import DeployError
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    State,
    Work,
)
from soupctl_reconcilers.contract.proposal import Holding
from soupctl_reconcilers.contract.protocols import Detaching, Live, Observing
from soupctl_reconcilers.kinds.server import gating
from soupctl_reconcilers.kinds.server.deployment import Deployment, versioned
from soupctl_reconcilers.kinds.server.facts import (
    Facts,
    Server,
    as_deployed,
    gather_facts,
    names_of,
)
from soupctl_reconcilers.kinds.server.nodes import CANARY, CHANNEL, ORIGIN, named_version, nodes_of
from soupctl_reconcilers.kinds.server.replicas.replica import Replica
from soupctl_reconcilers.kinds.server.routes import RouteFile
from soupctl_reconcilers.outputs import ChannelOutputs, ModelOutputs, Outputs, Seal
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.releases.versions import Candidate, Versions


class ServerReconciler(Reconciler[ServerSpec, Facts, ServerOutputs], Detaching, Observing, Live):
    schema = ServerSpec

    def expand(self, address: Address, spec: ServerSpec, catalog: Catalog) -> list[Node[Any]]:
        return list(nodes_of(address, spec, catalog))

    def settled(
        self, node: Node[Any], peers: Mapping[str, Outputs], context: Context
    ) -> Iterator[str]:
        """Drop edges, so that a server goes back or drops a withdrawn version with no signer."""
        name, versions = node.address.key, Versions.seen_from(context, peers.values())
        roles = [role for role in (CHANNEL, CANARY) if role in node.manifests]
        named = {role: named_version(node, role) for role in roles}
        if all(version and versions.find(name, version) for version in named.values()):
            yield ORIGIN  # What is sealed is judged by its own build.
        for role, version in named.items():
            is_held = versions.is_a_return(
                node.peers[role], node.manifest(role, ChannelSpec), version
            )
            if is_held or (version and versions.why_withdrawn(Candidate(name, version))):
                yield role
            if is_held and role == CHANNEL and _is_to_move(peers.get(role), version):
                yield from (
                    CANARY,
                    ORIGIN,
                )  # No candidate that fails its gates holds up a rollback.

    def exclusive(self, resource: Server, context: Context) -> AbstractContextManager[None]:
        return _deployment(resource, context).directory.alone(context.progress)

    def resolve(self, resource: Server, context: Context) -> Facts:
        return gather_facts(resource, context)

    def identify(self, resource: Server, facts: Facts) -> Mapping[str, str | None]:
        spec, seal = resource.spec, facts.wanted.seal
        if spec.suspend and resource.prior:
            return resource.prior.inputs
        served = digest_json(seal.files if seal and not spec.suspend else None)
        return {
            "version": served if facts.is_known else None,
            "setup": digest_json(
                [spec.type, sorted(spec.urls), spec.dir, spec.mount_path, spec.base_setting]
            ),
        }

    def observe(self, resource: Server, facts: Facts, context: Context) -> Iterator[Finding]:
        if context.purpose is Purpose.OFFLINE or resource.spec.suspend:
            why = "it is suspended" if resource.spec.suspend else "its replicas were not asked"
            yield Finding(State.UNCHECKED, why)
        yield from (Finding(State.UNCHECKED, d.message, d.remedy) for d in facts.unreachable)

    def divergence(self, resource: Server, facts: Facts) -> Proposal | None:
        if not facts.faults:
            return None
        return Proposal(
            Work.DEPLOY,
            ", ".join(facts.faults),
            is_urgent=facts.is_harmful,
            is_a_recall=facts.is_recalled,
            unknown=facts.unknown,
        )

    def holding(self, resource: Server, facts: Facts) -> Holding:
        return Holding(resource.node.address, seal.version if (seal := facts.locked.seal) else None)

    def check(self, resource: Server, facts: Facts, identity: str | None) -> Proposal:
        prior, replicas = resource.prior, count(len(resource.spec.urls), "replica")
        if resource.spec.suspend:
            return Proposal(waiting="until `suspend` is removed")
        is_routed = prior and prior.spec.routes == resource.spec.routes
        if prior and resource.is_current(identity) and prior.outputs == facts.wanted and is_routed:
            return Proposal(notices=tuple(facts.notices))
        wanted = (
            facts.wanted.brief()
            if facts.is_known
            else named_version(resource.node) or "a new version"
        )
        standing = as_deployed(resource)
        was = f"{prior.outputs.brief()} -> " if prior and prior.outputs.brief() != wanted else ""
        return Proposal(
            Work.DEPLOY,
            f"{was}{wanted} on {replicas}",
            facts.wanted if facts.is_known else None,
            refusals=tuple(facts.refusals),
            is_urgent=facts.is_urgent,
            is_a_recall=facts.is_recalled,
            fallback=standing if standing != resource.spec else None,
            notices=tuple(facts.notices),
        )

    def build(self, resource: Server, facts: Facts, context: Context) -> Built:
        try:
            return self._deploy(resource, facts, context)
        except SoupError:  # What is withdrawn goes, though nothing could take its place.
            _deployment(resource, context).clear(facts.withdrawn.__contains__)
            raise

    def _deploy(self, resource: Server, facts: Facts, context: Context) -> Built:
        deployment, address = _deployment(resource, context), resource.node.address
        release, served = resource.node.manifest("release", ReleaseSpec), facts.wanted
        seal, versions = served.seal, Versions.seen_from(context, resource.peers.values())
        if seal and seal == facts.locked.seal and not served.percent:
            _note_verdict(facts, context)
            _route(address, deployment, served)  # No replica holds up a share of zero.
        if seal is None:
            _route(address, deployment, served)
            _require(deployment.clear(lambda _: True))
            return Built(served)
        # Another clone may have deployed since this one's lock was written.
        found = versions.find(seal.name, now) if (now := deployment.serving()) else None
        journal, previous = versions.journal(resource.node.peers[CHANNEL]), facts.locked.seal
        if found and found != seal and journal.has_held(found.version):
            previous = versions.unless_withdrawn(found)
        if previous and previous != seal:
            with suppress(SoupError):  # What is wrong with the old version must not keep it on.
                deployment.stage(previous, release)
                deployment.remember_base(previous)
        for each in filter(None, (seal, served.canary)):
            deployment.stage(each, release)
            if resource.replace:
                deployment.directory.record(each).unlink(missing_ok=True)
        if seal in facts.to_gate:
            gating.require_pass(resource, deployment, seal)
        if (canary := served.canary) and (failures := _try(resource, deployment, canary, facts)):
            _require(failures if seal == previous else [])
            context.progress.note(f"going on without its canary: {failures[0].message}")
            served = served.model_copy(update={"canary": None, "percent": None})
        goes_back = journal.came_before(seal.version, previous.version) if previous else False
        behind = deployment.switch(seal, previous, each_alone=goes_back or bool(facts.withdrawn))
        _route(address, deployment, served)
        if behind:
            raise SoupError.of(behind)
        # A gateway goes on asking for what it knew, until it has read the new routes.
        kept = {
            deployment.directory.folder(s).name
            for s in (*names_of(served).values(), *names_of(facts.locked).values(), previous)
            if s
        }
        _require(
            deployment.clear(lambda d: d in facts.withdrawn or (previous != seal and d not in kept))
        )
        return Built(served)

    def restore(self, resource: Server, facts: Facts, context: Context) -> None:
        deployment = _deployment(resource, context, as_deployed(resource))
        names = names_of(facts.locked)
        release = resource.node.manifest("release", ReleaseSpec)
        _note_verdict(facts, context)
        failures: list[Diagnostic] = []
        try:
            _route(resource.node.address, deployment, facts.standing)
        except SoupError as error:  # Whatever becomes of the routes, withdrawn files must go.
            failures += error.diagnostics
        failures += deployment.clear(facts.withdrawn.__contains__, stable=not names)
        damaged = [seal for seal in names.values() if deployment.stage(seal, release)]

        def mend(replica: Replica) -> None:
            for name, seal in names.items():
                deployment.serve(replica, name, seal, anew=seal in damaged)

        _require(list(dict.fromkeys([*failures, *deployment.at_each(deployment.replicas, mend)])))

    def removal(self, address: Address, outputs: ServerOutputs, catalog: Catalog) -> Proposal:
        """Nothing is sent to an address that only the lock names."""
        if outputs.seal is None:
            return Proposal()
        if address.manifest in catalog and not catalog.spec(address.manifest, ServerSpec).suspend:
            return Proposal(Work.DEPLOY, f"{outputs.brief()} -> nothing")
        loaded = (
            f"{versioned(outputs.seal)} is still loaded on {count(outputs.replicas, 'replica')}"
        )
        return Proposal(summary=loaded)

    def remove(
        self, address: Address, outputs: ServerOutputs, catalog: Catalog, context: Context
    ) -> None:
        spec = catalog.spec(address.manifest, ServerSpec)
        deployment = Deployment(spec, address.key, context)
        _route(address, deployment, ServerOutputs(replicas=0))
        if failures := deployment.clear(lambda _: True):
            raise SoupError.of(failures)


def _deployment(resource: Server, context: Context, spec: ServerSpec | None = None) -> Deployment:
    models = (each for each in resource.peers.values() if isinstance(each, ModelOutputs))
    name = resource.node.address.key
    return Deployment(spec or resource.spec, name, context, models, anew=resource.replace)


def _try(resource: Server, deployment: Deployment, canary: Seal, facts: Facts) -> list[Diagnostic]:
    """Gate a canary if it is new, and load it on every replica. Return what failed."""
    try:
        if canary in facts.to_gate:
            gating.require_pass(resource, deployment, canary)
    except SoupError as error:
        return list(error.diagnostics)
    return deployment.at_each(
        deployment.replicas, lambda each: deployment.serve(each, versioned(canary), canary)
    )


def _is_to_move(held: Outputs | None, version: str | None) -> bool:
    return isinstance(held, ChannelOutputs) and held.version != version


def _note_verdict(facts: Facts, context: Context) -> None:
    """Mark a worse canary, so that its share stays at zero whatever becomes of the logs."""
    if facts.is_worse and (seal := facts.wanted.seal) and (canary := facts.wanted.canary):
        Versions(context.store).mark_worse(seal.name, seal.version, canary.version)


def _route(address: Address, deployment: Deployment, served: ServerOutputs) -> None:
    if routes := deployment.directory.spec.routes:
        RouteFile(routes, address.name, deployment).write(served)


def _require(failures: list[Diagnostic]) -> None:
    if failures:
        raise DeployError.of(failures)
