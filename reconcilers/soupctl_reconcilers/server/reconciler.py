"""Has every replica answer with what a channel holds. It needs no torch and no signing key."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import BlockedError, Diagnostic, SoupError, count
from soupctl_crds.identity import digest_json
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.artifacts import seals
from soupctl_reconcilers.artifacts.channels.journal import Journal
from soupctl_reconcilers.artifacts.withdrawals import Withdrawals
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
from soupctl_reconcilers.outputs import Outputs
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.server.deployment import Deployment, versioned
from soupctl_reconcilers.server.facts import Facts, Server, gather_facts
from soupctl_reconcilers.server.nodes import CHANNEL, named_version, nodes_of
from soupctl_reconcilers.server.replicas.replica import Replica


class ServerReconciler(Reconciler[ServerSpec, Facts, ServerOutputs], Detaching, Observing, Live):
    schema = ServerSpec
    outputs = ServerOutputs

    def expand(self, address: Address, spec: ServerSpec, catalog: Catalog) -> list[Node[Any]]:
        return list(nodes_of(address, spec, catalog))

    def settled(
        self, node: Node[Any], peers: Mapping[str, Outputs], context: Context
    ) -> Iterator[str]:
        """So servers go back, or drop a withdrawn version, even if no pointer can be signed."""
        name, store = node.address.key, context.store
        if version := named_version(node):
            seal, withdrawals = (
                seals.find(store, name, version, peers.values()),
                Withdrawals(node, peers.values(), store),
            )
            is_withdrawn = withdrawals.covering(name, version, seal.weights if seal else None)
            if is_withdrawn or (seal and Journal(store, node.inputs[CHANNEL]).has_held(version)):
                yield CHANNEL

    def resolve(self, resource: Server, context: Context) -> Facts:
        return gather_facts(resource, context)

    def identify(self, resource: Server, facts: Facts) -> Mapping[str, str | None]:
        spec, seal = resource.spec, facts.seal
        if spec.suspend and resource.prior:
            return resource.prior.inputs
        served = digest_json(seal.files if seal and not spec.suspend else None)
        return {
            "version": served if facts.is_known else None,
            "setup": digest_json(
                [spec.type, sorted(spec.urls), spec.dir, spec.mount_path, spec.base]
            ),
        }

    def observe(self, resource: Server, facts: Facts, context: Context) -> Iterator[Finding]:
        if context.purpose is Purpose.OFFLINE or resource.spec.suspend:
            why = "it is suspended" if resource.spec.suspend else "its replicas were not asked"
            yield Finding(State.UNCHECKED, why)
        yield from (Finding(State.UNCHECKED, d.message, d.remedy) for d in facts.unreachable)

    def divergence(self, resource: Server, facts: Facts) -> Proposal | None:
        return Proposal(Work.DEPLOY, ", ".join(facts.faults)) if facts.faults else None

    def holding(self, resource: Server, facts: Facts) -> Holding:
        return Holding(resource.node.address, facts.locked.version if facts.locked else None)

    def check(self, resource: Server, facts: Facts, identity: str | None) -> Proposal:
        prior, replicas = resource.prior, count(len(resource.spec.urls), "replica")
        if resource.spec.suspend:
            return Proposal(waiting="until `suspend` is removed")
        if resource.is_current(identity):
            return Proposal()
        wanted = (
            _outputs(resource, facts).brief() if facts.is_known else named_version(resource.node)
        )
        was = f"{prior.outputs.brief()} -> " if prior and prior.outputs.brief() != wanted else ""
        return Proposal(
            Work.DEPLOY,
            f"{was}{wanted or 'a new version'} on {replicas}",
            _outputs(resource, facts) if facts.is_known else None,
            refusals=tuple(facts.refusals),
        )

    def build(self, resource: Server, facts: Facts, context: Context) -> Built:
        deployment = Deployment(resource.spec, resource.node.address.key, context)
        release, seal, previous = (
            resource.node.manifest("release", ReleaseSpec),
            facts.seal,
            facts.locked,
        )
        if seal is None:
            _require(deployment.clear(lambda _: True))
            return Built(_outputs(resource, facts))
        if resource.replace:
            deployment.shelf.record(seal).unlink(missing_ok=True)
        deployment.stage(seal, release)
        if previous and previous != seal:
            with suppress(
                SoupError
            ):  # What is wrong with the old version must not keep it in force.
                deployment.stage(previous, release)
        deployment.switch(seal, previous)
        kept = {deployment.shelf.folder(each).name for each in (seal, previous) if each}
        _require(
            deployment.clear(lambda d: d in facts.withdrawn or (previous != seal and d not in kept))
        )
        return Built(_outputs(resource, facts))

    def restore(self, resource: Server, facts: Facts, context: Context) -> None:
        deployment, seal = (
            Deployment(resource.spec, resource.node.address.key, context),
            facts.locked,
        )
        failures = deployment.clear(facts.withdrawn.__contains__, stable=seal is None)
        if seal:
            was_damaged = deployment.stage(seal, resource.node.manifest("release", ReleaseSpec))

            def mend(replica: Replica) -> None:
                for name in (versioned(seal), seal.name):
                    deployment.serve(replica, name, seal, anew=was_damaged)

            failures += deployment.at_each(deployment.replicas, mend)
        _require(list(dict.fromkeys(failures)))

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
        if failures := Deployment(spec, address.key, context).clear(lambda _: True):
            raise SoupError.of(failures)


def _outputs(resource: Server, facts: Facts) -> ServerOutputs:
    return ServerOutputs(seal=facts.seal, replicas=len(resource.spec.urls))


def _require(failures: list[Diagnostic]) -> None:
    if failures:
        raise BlockedError.of(failures)
