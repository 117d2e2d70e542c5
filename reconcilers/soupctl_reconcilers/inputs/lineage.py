"""What an adapter descends from, as its manifests declare it."""

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Catalog

MERGED = "merged"
"""The last part of the address of a whole model and of its gates, and its role as an input."""


def training_data(catalog: Catalog, adapter: Address) -> list[Address]:
    """The datasets that the adapter or any of its ancestors is trained on."""
    datasets: list[Address] = []
    adapters = [adapter]
    for address in adapters:
        spec = catalog.spec(address, AdapterSpec)
        datasets += [dataset for dataset in spec.sources("dataset") if dataset not in datasets]
        adapters += [parent for parent in spec.sources("adapter") if parent not in adapters]
    return datasets


def holdouts(catalog: Catalog, adapter: Address) -> list[Address]:
    """The datasets whose holdouts test the adapter: its own, or with none, its ancestors'."""
    return catalog.spec(adapter, AdapterSpec).sources("dataset") or training_data(catalog, adapter)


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
