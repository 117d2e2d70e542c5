"""Makes an adapter, once for each meaning, by whichever recipe its manifest gives."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_reconcilers.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.adapter.training import Training
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Reconciler,
)
from soupctl_reconcilers.energy import metered
from soupctl_reconcilers.outputs import WEIGHTS, AdapterOutputs


class AdapterReconciler(Reconciler[AdapterSpec, Any, AdapterOutputs]):
    schema = AdapterSpec
    outputs = AdapterOutputs
    reusable = True
    lives_in_store = True

    def expand(
        self, address: str, spec: AdapterSpec, catalog: Catalog
    ) -> Iterable[Node[AdapterSpec]]:
        return [Node(address, spec, spec.inputs)]

    def resolve(self, resource: Adapter, context: Context) -> Any:
        return _recipe(resource).resolve(resource, context)

    def identify(self, resource: Adapter, facts: Any) -> Mapping[str, str | None]:
        return _recipe(resource).identify(resource, facts)

    def observe(self, resource: Adapter, facts: Any, context: Context) -> Iterable[Finding]:
        return _recipe(resource).observe(resource, facts)

    def check(self, resource: Adapter, facts: Any, identity: str | None) -> Proposal:
        return (
            Proposal()
            if resource.is_current(identity)
            else _recipe(resource).propose(resource, facts)
        )

    def preflight(self, resource: Adapter, facts: Any, context: Context) -> None:
        _recipe(resource).preflight(resource, facts, context)

    def build(self, resource: Adapter, facts: Any, context: Context) -> Built:
        with metered() as energy:
            built = _recipe(resource).build(resource, facts, context)
        return replace(built, details=(built.details or {}) | {"energy": energy or None})

    def distance(
        self, first: AdapterOutputs, second: AdapterOutputs, context: Context
    ) -> dict[str, float]:
        from soupctl_reconcilers.adapter.weights import distance

        return distance(*(context.store.path(build.files[WEIGHTS]) for build in (first, second)))

    def describe(self, resource: Adapter, facts: Any, context: Context) -> dict[str, Any]:
        if resource.prior and resource.prior.here:
            return {"path": str(context.store.checkout(resource.prior.outputs.files))}
        return {}


def _recipe(resource: Adapter) -> Recipe[Any]:
    return Training()
