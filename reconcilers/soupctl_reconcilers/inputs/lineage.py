"""What an adapter descends from, as its manifests declare it."""

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import Catalog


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
