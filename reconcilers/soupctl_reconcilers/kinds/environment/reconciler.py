"""Pins the packages of each platform, and holds a machine to its pin when it has to compute."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.environment import EnvironmentSpec
from soupctl_crds.identity import digest_json, meaning_of
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Persistence,
    Proposal,
    Purpose,
    Reconciler,
    Resource,
    Site,
    Work,
)
from soupctl_reconcilers.contract.protocols import Admitting, Observing, Preflighting
from soupctl_reconcilers.extras import has_extra, require_extra
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.outputs import EnvironmentOutputs
from soupctl_reconcilers.sources import pins

Environment = Resource[EnvironmentSpec, EnvironmentOutputs]


@dataclass(frozen=True)
class Facts:
    due: bool
    """The entry is to be written, with a new pin if this machine has the training stack."""


class EnvironmentReconciler(
    Reconciler[EnvironmentSpec, Facts, EnvironmentOutputs], Observing, Preflighting, Admitting
):
    schema = EnvironmentSpec

    def expand(self, address: Address, spec: EnvironmentSpec, catalog: Catalog) -> list[Node[Any]]:
        return [Node(address, spec, persistence=Persistence.PINNED, on_worker=True)]

    def resolve(self, resource: Environment, context: Context) -> Facts:
        prior, spec = resource.prior, resource.spec
        if prior is None or resource.repin or meaning_of(prior.spec) != meaning_of(spec):
            return Facts(due=True)
        known = prior.outputs.pins
        outdated = [name for name, pin in known.items() if pins.is_outdated(pin, spec)]
        if context.site is Site.CLIENT:  # Only a worker can tell whether its own pin is outdated.
            return Facts(due=resource.needed and bool(outdated or not known))
        if outdated and host.platform_name() in outdated and has_extra("train"):
            return Facts(due=True)
        return Facts(due=resource.needed and not known)

    def identify(self, resource: Environment, facts: Facts) -> Mapping[str, str | None]:
        if facts.due or resource.prior is None:
            return {"pins": None}
        return {"pins": digest_json(resource.prior.outputs.plain())}

    def observe(self, resource: Environment, facts: Facts, context: Context) -> Iterable[Finding]:
        assert resource.prior is not None
        if context.site is Site.CLIENT:
            return ()
        known = resource.prior.outputs.pins
        computing = context.purpose is Purpose.APPLY and resource.needed
        watching = context.purpose is Purpose.DRIFT and host.platform_name() in known
        if (computing or watching) and not facts.due and has_extra("train"):
            return pins.differences(resource.node.address, known)
        return ()

    def check(self, resource: Environment, facts: Facts, identity: str | None) -> Proposal:
        if resource.replace:
            remedy = f'use `soupctl lock --update {resource.node.address} --reason "..."`'
            raise SoupError("an environment is pinned, not built, so it cannot be replaced", remedy)
        return Proposal(Work.RECORD, "pin the packages") if facts.due else Proposal()

    def preflight(self, resource: Environment, facts: Facts, context: Context) -> None:
        if resource.needed or resource.repin:
            require_extra("train", "running a model")
        if facts.due and has_extra("train"):
            pins.take(resource.spec)

    def build(self, resource: Environment, facts: Facts, context: Context) -> Built:
        known = dict(resource.prior.outputs.pins) if resource.prior else {}
        if facts.due and has_extra("train"):
            known[host.platform_name()] = pins.take(resource.spec)
        return Built(EnvironmentOutputs(pins=known))

    def admit(self, address: Address, outputs: EnvironmentOutputs) -> Iterable[Finding]:
        return pins.differences(address, outputs.pins)
