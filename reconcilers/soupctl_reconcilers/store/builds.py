"""The record of one build, as the store keeps it. An identity may have several."""

from collections.abc import Iterator
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.identity import canonical
from soupctl_reconcilers.outputs import Data, DatasetOutputs
from soupctl_reconcilers.store.store import Store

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

    def all_inputs(self) -> Iterator[dict[str, Any]]:
        """The outputs of everything that it was made from, however remotely."""
        for material in self.provenance.materials.values():
            yield material.outputs
            yield from material.build.all_inputs() if material.build else ()

    def training_data(self) -> Iterator[DatasetOutputs]:
        """Yield the datasets that this adapter or any of its ancestors was trained on."""
        yield from map(DatasetOutputs.model_validate, self.outputs.get("trainedOn", ()))
        for material in self.provenance.materials.values():
            if material.address.kind == "dataset":
                yield DatasetOutputs.model_validate(material.outputs)
            elif material.address.kind == "adapter" and material.build:
                yield from material.build.training_data()

    def encoded(self) -> bytes:
        return canonical(self.plain())


def read_build(store: Store, digest: str) -> Build:
    return Build.model_validate_json(store.read(digest))
