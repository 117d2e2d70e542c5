"""What an adapter descends from, as its manifests declare it."""

from collections.abc import Iterator

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.dataset import HUB, DatasetSpec
from soupctl_crds.generation import Generate
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.merging import Import
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract.resource import Catalog, SpecT
from soupctl_reconcilers.walk import walk

MERGED = "merged"
"""The role of a whole model as an input, and the last part of its address unless it is a GGUF."""


def training_data(catalog: Catalog, adapter: Address) -> list[Address]:
    """The datasets that the adapter or any of its ancestors is trained on."""
    specs = _ancestry(catalog, adapter).values()
    return list(dict.fromkeys(dataset for spec in specs for dataset in spec.sources("dataset")))


def imports(catalog: Catalog, adapter: Address) -> dict[Address, Import]:
    """Those among the adapter and its ancestors that were made elsewhere."""
    ancestry = _ancestry(catalog, adapter)
    return {address: spec.import_ for address, spec in ancestry.items() if spec.import_}


def commanded(catalog: Catalog, adapter: Address) -> list[Address]:
    """Those among the adapter and its ancestors that a command of the user's trains."""
    ancestry = _ancestry(catalog, adapter).items()
    return [address for address, spec in ancestry if spec.train and spec.train.command]


def declared_data(catalog: Catalog, adapter: Address) -> list[Address]:
    """The workspace's datasets that those imports list as theirs, by name or by source."""
    names = {each.name for spec in imports(catalog, adapter).values() for each in spec.datasets}
    datasets = catalog.specs(DatasetSpec) if names else {}
    return [
        address
        for address, spec in datasets.items()
        if names
        & {address, address.name, *(s.removeprefix(HUB) for s in spec.source), *spec.source}
    ]


def ancestors(catalog: Catalog, adapter: Address) -> list[Address]:
    """Return the adapters whose weights it was continued or merged from."""
    return list(_ancestry(catalog, adapter))[1:]


def _ancestry(catalog: Catalog, adapter: Address) -> dict[Address, AdapterSpec]:
    found = walk([adapter], lambda each: catalog.spec(each, AdapterSpec).sources("adapter"))
    return {address: catalog.spec(address, AdapterSpec) for address in found}


def origin(catalog: Catalog, adapter: Address) -> Address:
    """Return the adapter that gives it its shape: the first in its chain of `from`."""

    def parent(address: Address) -> list[Address]:
        spec = catalog.spec(address, AdapterSpec)
        return spec.sources("adapter") if spec.own_training else []

    return list(walk([adapter], parent))[-1]


def holdouts(catalog: Catalog, adapter: Address) -> list[Address]:
    """The datasets whose holdouts test the adapter: its own, or with none, its ancestors'."""
    own = catalog.spec(adapter, AdapterSpec).sources("dataset")
    return own or training_data(catalog, adapter) or declared_data(catalog, adapter)


def releases(catalog: Catalog, adapter: Address) -> dict[Address, ReleaseSpec]:
    return catalog.referrers(adapter, ReleaseSpec)


def wholes(catalog: Catalog, adapter: Address) -> list[Address]:
    """The adapter as a whole model, in each form that a Release asks for."""
    forms = {spec.whole for spec in releases(catalog, adapter).values()}
    return [Address.of("adapter", adapter.name, form) for form in sorted(filter(None, forms))]


def behind(catalog: Catalog, adapter: Address, schema: type[SpecT]) -> dict[Address, SpecT]:
    """Return the models, datasets or adapters that have shaped it, through teachers too."""

    def inputs(address: Address) -> Iterator[Address]:
        spec = catalog.spec(address, ResourceSpec)
        made = spec.generate if isinstance(spec, DatasetSpec) else spec
        if isinstance(made, AdapterSpec | Generate):
            yield from (each for each in made.inputs.values() if each in catalog)

    found = {address: catalog.spec(address, ResourceSpec) for address in walk([adapter], inputs)}
    return {address: spec for address, spec in found.items() if isinstance(spec, schema)}
