"""The record of one build, as the store keeps it. An identity may have several."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.identity import canonical
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    Data,
    DatasetOutputs,
    ModelOutputs,
    Outputs,
    parse_outputs,
    type_at,
)
from soupctl_reconcilers.store.store import Store
from soupctl_reconcilers.walk import walk

BUILDS = "builds"
"""The store's list of every build of an identity."""
RELEASED = "released"
"""The store's list of those among them that a release was sealed from."""
SCORES = "scores"
"""The store's list of every score of a measurement."""
TRIALS = "trials"
"""The store's list of the adapters that were tried on the same rows. It outlasts their weights."""
ANSWERS = "answers"
"""The store's list of all that one teacher has answered, under the same settings."""
SIGNATURES = "signatures"
"""The store's list of what builders have signed of a build's or a score's record."""
UPSTREAM = "upstream"
"""The role of the material that is the attested build behind a verified import."""


class Origin(Data):
    """The checkout that a build was made from. All fields are absent outside a git repository."""

    repository: str | None = None
    branch: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    """Whether any manifest or data file that the build used differed from the commit."""
    patch: str | None = None
    """The blob with those differences."""

    @property
    def clean(self) -> bool:
        return self.commit is not None and not self.dirty


class Material(Data):
    """An input as it was at the time of the build."""

    address: Address
    outputs: dict[str, Any]
    build: "Build | None" = None
    """Its own record, if it was built too. So one record holds the whole lineage."""

    @cached_property
    def parsed(self) -> Outputs:
        return parse_outputs(self.address, self.outputs)

    @property
    def is_adapter(self) -> bool:
        return type_at(self.address) is AdapterOutputs


class Provenance(Data):
    builder: str
    soupctl: str
    started: str
    finished: str
    origin: Origin
    materials: dict[str, Material]
    details: dict[str, Any]
    """What the kind has to say of the run, such as the device and the training curve."""


class Build(Data):
    kind: str
    identity: str
    spec: dict[str, Any]
    inputs: dict[str, str]
    outputs: dict[str, Any]
    provenance: Provenance

    @cached_property
    def parsed(self) -> AdapterOutputs | DatasetOutputs:
        found = parse_outputs(Address(self.kind.lower()), self.outputs)
        assert isinstance(found, AdapterOutputs | DatasetOutputs)
        return found

    @property
    def adapter(self) -> AdapterOutputs:
        return AdapterOutputs.model_validate(self.outputs)

    @property
    def base(self) -> ModelOutputs:
        return ModelOutputs.model_validate(self.provenance.materials["model"].outputs)

    @property
    def datasets(self) -> dict[str, DatasetOutputs]:
        """Its own datasets by name, without its ancestors'."""
        own = self.provenance.materials.values()
        return {m.address.name: m.parsed for m in own if isinstance(m.parsed, DatasetOutputs)}

    def lineage(self, through: Callable[[Material], bool] = lambda _: True) -> Iterator[Material]:
        """Yield all that it was made from, however remotely, looking behind those it may pass."""

        def parents(material: Material) -> Iterable[Material]:
            made = material.build if through(material) else None
            return made.provenance.materials.values() if made else ()

        return walk(self.provenance.materials.values(), parents, key=id)

    def training_data(self) -> Iterator[DatasetOutputs]:
        """Yield the datasets that this adapter or any of its ancestors was trained on."""
        ancestors = (m.build for m in self.lineage(lambda m: m.is_adapter) if m.is_adapter)
        for build in filter(None, (self, *ancestors)):
            yield from build.adapter.trained_on or ()
            yield from build.datasets.values()

    def encoded(self) -> bytes:
        return canonical(self.plain())


def read_build(store: Store, digest: str) -> Build:
    return Build.model_validate_json(store.read(digest))
