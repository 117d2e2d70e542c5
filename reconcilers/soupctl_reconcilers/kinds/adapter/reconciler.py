"""Makes an adapter, once for each meaning, by whichever recipe its manifest gives."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.merging import Import, Merge
from soupctl_crds.training import Train
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Persistence,
    Proposal,
    Reconciler,
    grouped,
)
from soupctl_reconcilers.contract.protocols import (
    Describing,
    Estimating,
    Observing,
    Preflighting,
    Reproducing,
    Tokenizing,
    Validating,
)
from soupctl_reconcilers.grading.constraints import constraint_of
from soupctl_reconcilers.kinds.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.kinds.adapter.training import Training
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.store.builds import read_build


class AdapterReconciler(
    Reconciler[AdapterSpec, Any, AdapterOutputs],
    Validating,
    Observing,
    Estimating,
    Preflighting,
    Reproducing,
    Describing,
    Tokenizing,
):
    schema = AdapterSpec

    def expand(self, address: Address, spec: AdapterSpec, catalog: Catalog) -> list[Node[Any]]:
        parents = [catalog.spec(parent, AdapterSpec) for parent in spec.sources("adapter")]
        if spec.merge:
            from soupctl_reconcilers.kinds.adapter.merging import require_mergeable

            for index, parent in enumerate(parents):
                require_mergeable(spec.merge, index, _declared_variant(parent))
        bases = (parent.inputs["model"] for parent in parents if parent.model != spec.model)
        inputs = spec.inputs | grouped("base", bases)
        reusable = Persistence.REUSABLE
        node = Node(address, spec, inputs, persistence=reusable, tracked_under=address)
        if spec.race:
            from soupctl_reconcilers.kinds.adapter.racing import rounds_of

            return list(rounds_of(node, catalog))
        return [node]

    def resolve(self, resource: Adapter, context: Context) -> Any:
        _require_one_base(resource)
        return _recipe(resource).resolve(resource, context)

    def validate(self, spec: AdapterSpec, root: Path) -> None:
        constraint_of(spec, root)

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

    def estimate(self, resource: Adapter, proposal: Proposal, context: Context) -> Proposal:
        return _recipe(resource).estimate(resource, proposal, context)

    def preflight(self, resource: Adapter, facts: Any, context: Context) -> None:
        _recipe(resource).preflight(resource, facts, context)

    def build(self, resource: Adapter, facts: Any, context: Context) -> Built:
        from soupctl_reconcilers.hardware.energy import metered

        with metered() as energy:
            built = _recipe(resource).build(resource, facts, context)
        return replace(built, details=(built.details or {}) | {"energy": energy or None})

    def distance(
        self, first: AdapterOutputs, second: AdapterOutputs, context: Context
    ) -> dict[str, float]:
        from soupctl_reconcilers.formats.comparison import distance
        from soupctl_reconcilers.formats.peft import read_adapter

        return distance(*(read_adapter(context.store.checkout(b.files)) for b in (first, second)))

    def describe(self, resource: Adapter, facts: Any, context: Context) -> dict[str, Any]:
        from soupctl_reconcilers.formats.comparison import dead_layers
        from soupctl_reconcilers.formats.peft import read_adapter
        from soupctl_reconcilers.kinds.adapter.advice import advice

        prior = resource.prior
        if not (prior and all(map(context.store.has, prior.outputs.files.values()))):
            return {}
        folder = context.store.checkout(prior.outputs.files)
        shown = {"path": str(folder), "deadLayers": dead_layers(read_adapter(folder))}
        if not (prior.record and context.store.has(prior.record)):
            return shown
        details = read_build(context.store, prior.record).provenance.details
        return shown | {"advice": list(advice(details))}

    def tokens(self, resource: Adapter, context: Context, rows: int) -> list[dict[str, Any]]:
        if not resource.spec.own_training:
            raise SoupError(
                f"{resource.node.address} is not made by soupctl's own trainer", "name one that is"
            )
        return Training().tokens(resource, context, rows)


def _recipe(resource: Adapter) -> Recipe[Any]:
    match resource.spec.recipe:
        case Merge() as merge:
            from soupctl_reconcilers.kinds.adapter.merging import Merging

            return Merging(merge)
        case Import() as source:
            from soupctl_reconcilers.kinds.adapter.importing import Importing

            return Importing(source)
        case Train(command=(_, *_)):
            from soupctl_reconcilers.kinds.adapter.commanded import Commanded

            return Commanded()
        case Train() if resource.spec.race:
            from soupctl_reconcilers.kinds.adapter.racing import Racing

            return Racing()
        case _:
            return Training()


def _declared_variant(spec: AdapterSpec) -> str | None:
    settings = spec.recipe.settings()
    return next(
        (
            f"`{key}`"
            for key in ("lora.useDora", "lora.modulesToSave", "lora.targetParameters")
            if settings.get(key)
        ),
        None,
    )


def _require_one_base(resource: Adapter) -> None:
    """Two Models may be one base: it is the digest that counts."""
    own = resource.known("model", ModelOutputs)
    for role in resource.roles("base"):
        if own and (other := resource.known(role, ModelOutputs)) and other.digest != own.digest:
            raise SoupError(
                f"it is made from an adapter for {resource.node.inputs[role]}, another base",
                "an adapter fits only the model that it was made for: use one throughout",
                field=("spec", "model"),
            )
