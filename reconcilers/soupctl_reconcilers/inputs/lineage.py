"""What an adapter descends from, as its manifests declare it."""

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import HUB, DatasetSpec
from soupctl_crds.merging import Import
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Catalog

MERGED = "merged"
"""The last part of the address of a whole model and of its gates, and its role as an input."""


def training_data(catalog: Catalog, adapter: Address) -> list[Address]:
    """The datasets that the adapter or any of its ancestors is trained on."""
    specs = _ancestry(catalog, adapter).values()
    return list(dict.fromkeys(dataset for spec in specs for dataset in spec.sources("dataset")))


def imports(catalog: Catalog, adapter: Address) -> dict[Address, Import]:
    """Those among the adapter and its ancestors that were made elsewhere."""
    ancestry = _ancestry(catalog, adapter)
    return {address: spec.import_ for address, spec in ancestry.items() if spec.import_}


def declared_data(catalog: Catalog, adapter: Address) -> list[Address]:
    """The workspace's datasets that those imports list as theirs, by name or by source."""
    names = {each.name for spec in imports(catalog, adapter).values() for each in spec.datasets}
    datasets = catalog.specs("dataset", DatasetSpec) if names else {}
    return [
        address
        for address, spec in datasets.items()
        if names
        & {address, address.name, *(s.removeprefix(HUB) for s in spec.source), *spec.source}
    ]


def _ancestry(catalog: Catalog, adapter: Address) -> dict[Address, AdapterSpec]:
    found, pending = {}, [adapter]
    for address in pending:
        if address not in found:
            found[address] = catalog.spec(address, AdapterSpec)
            pending += found[address].sources("adapter")
    return found


def holdouts(catalog: Catalog, adapter: Address) -> list[Address]:
    """The datasets whose holdouts test the adapter: its own, or with none, its ancestors'."""
    own = catalog.spec(adapter, AdapterSpec).sources("dataset")
    return own or training_data(catalog, adapter) or declared_data(catalog, adapter)


def releases(catalog: Catalog, adapter: Address) -> dict[Address, ReleaseSpec]:
    referrers = (each for each in catalog.referrers(adapter) if each.kind == "release")
    return {release: catalog.spec(release, ReleaseSpec) for release in referrers}


def merged(catalog: Catalog, adapter: Address) -> Address | None:
    """The adapter as a whole model, if a Release asks for that."""
    is_wanted = any(spec.format == "merged" for spec in releases(catalog, adapter).values())
    return Address.of("adapter", adapter.name, MERGED) if is_wanted else None


def behind(catalog: Catalog, adapter: Address) -> list[Address]:
    """Every model, dataset and adapter that has shaped it, through teachers too."""
    found = [adapter]
    for address in found:
        if address.kind == "adapter":
            inputs = catalog.spec(address, AdapterSpec).inputs
        elif address.kind == "dataset" and (
            generate := catalog.spec(address, DatasetSpec).generate
        ):
            inputs = generate.inputs
        else:
            continue
        found += [
            a
            for a in dict.fromkeys(inputs.values())
            if a not in found and a.kind != "environment" and a in catalog
        ]
    return found
