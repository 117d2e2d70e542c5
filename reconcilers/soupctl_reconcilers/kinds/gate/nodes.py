"""A gate runs once for each adapter that names it. This finds what each run reads."""

from collections.abc import Iterator
from dataclasses import replace

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.execution import Execution
from soupctl_crds.gate import Check, GateSpec
from soupctl_reconcilers.contract import Catalog, Node, Persistence, grouped, lineage
from soupctl_reconcilers.contract.lineage import MERGED
from soupctl_reconcilers.contract.resource import AnyResource
from soupctl_reconcilers.kinds.gate import baseline, rivals
from soupctl_reconcilers.outputs import AdapterOutputs


def nodes_for(
    address: Address, spec: GateSpec, adapter: Address, catalog: Catalog
) -> Iterator[Node[GateSpec]]:
    trained = lineage.training_data(catalog, adapter)
    held = [d for d in lineage.holdouts(catalog, adapter) if catalog.spec(d, DatasetSpec).holdout]
    published = lineage.releases(catalog, adapter)
    releases = [each for each in published if published[each].format == "peft"] or list(published)
    for index, check in enumerate(spec.checks):
        own = trained if check.scores_training_rows else held
        scored = [Address.of("dataset", check.dataset)] if check.dataset else own
        if not check.task:
            _require_rows(check, index, adapter, scored, catalog)
        if check.max_drop_from_release is not None and len(releases) > 1:
            raise SoupError(
                f"{adapter} has no one baseline: {some(sorted(releases))} all publish it",
                "keep one Release, with several destinations under `publish`",
                field=("spec", "checks", index, "maxDropFromRelease"),
            )
    built_from = catalog.spec(adapter, AdapterSpec).inputs
    inputs = {
        "adapter": adapter,
        **{role: built_from[role] for role in ("model", "environment")},
        **grouped("trained", trained),
        **grouped("declared", lineage.declared_data(catalog, adapter)),
        **grouped("imported", lineage.imports(catalog, adapter)),
        **grouped("commanded", lineage.commanded(catalog, adapter)),
        **grouped("holdout", held),
        **grouped("dataset", (Address.of("dataset", c.dataset) for c in spec.checks if c.dataset)),
        **rivals.inputs(spec, adapter, catalog),
    }
    peers = baseline.peers(spec, releases[0]) if releases else {}
    node = Node(
        Address.of("gate", address.name, adapter.name),
        spec,
        inputs,
        peers=peers,
        manifests={
            "adapter": catalog.spec(adapter, AdapterSpec),
            **{str(release): published[release] for release in published},
        },
        persistence=Persistence.STORED,
        tracked_under=adapter,
        is_advisory=bool(catalog.spec(adapter, AdapterSpec).trial),
    )
    yield node
    for whole in lineage.wholes(catalog, adapter):
        for index in (
            i for i, check in enumerate(spec.checks) if check.task and whole.key != MERGED
        ):
            message = f"`lmEval` cannot score {whole}, which only llama.cpp can run"
            raise SoupError(message, "release it as `merged`", field=("spec", "checks", index))
        again = Address.of("gate", address.name, adapter.name, whole.key)
        yield replace(node, address=again, inputs={**inputs, MERGED: whole})


def subject_of(gate: AnyResource) -> AdapterOutputs | None:
    """Return what is scored: the adapter, or the whole model as it was saved."""
    return gate.known(MERGED if MERGED in gate.upstream else "adapter", AdapterOutputs)


def execution_of(gate: AnyResource) -> Execution:
    return gate.node.manifest("adapter", AdapterSpec).execution


def _require_rows(
    check: Check, index: int, adapter: Address, scored: list[Address], catalog: Catalog
) -> None:
    at = ("spec", "checks", index)
    if not scored and check.scores_training_rows:
        message = f"this check has no rows for {adapter}, which has no training data on record"
        raise SoupError(message, "give that adapter a gate without it", field=at)
    if not scored:
        raise SoupError(
            f"this check has no rows for {adapter}, whose training data has no holdout",
            "give that dataset a `holdout`, or this check a `dataset`",
            field=at,
        )
    if check.split == "holdout" and not catalog.spec(scored[0], DatasetSpec).holdout:
        raise SoupError(f"{scored[0]} has no holdout", "give it one", field=(*at, "split"))
    for key, column in (("sliceBy", check.slice_by), ("choicesColumn", check.choices_column)):
        for dataset in scored if column else ():
            if column not in catalog.spec(dataset, DatasetSpec).keep:
                message = f"{dataset} does not keep a column `{column}`"
                raise SoupError(message, "list it under that dataset's `keep`", field=(*at, key))
