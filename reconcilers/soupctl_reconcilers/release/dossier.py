"""Everything that a release says about itself, gathered from the store's own records."""

from dataclasses import dataclass
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.builds import Build, read_build
from soupctl_reconcilers.contract import AnyResource
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    DatasetOutputs,
    GateOutputs,
    ModelOutputs,
    Pin,
)
from soupctl_reconcilers.store.store import Store


@dataclass(frozen=True)
class Dossier:
    name: str
    version: str
    record: str
    build: Build
    adapter: AdapterOutputs
    model: ModelOutputs
    training_data: tuple[str, DatasetOutputs]
    gate_data: dict[str, DatasetOutputs]
    gates: dict[str, GateOutputs]
    environment: Pin

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """With their defaults written out, which the canonical spec leaves out."""
        train = AdapterSpec.model_validate(self.build.spec).train
        unused = {"dataset", "epochs" if train.max_steps else "max_steps"}
        settings = train.model_dump(mode="json", by_alias=True, exclude=unused)
        lora = {f"lora.{key}": value for key, value in settings.pop("lora").items()}
        return settings | lora | {"precision": self.build.provenance.details["precision"]}


def gather(release: AnyResource, version: str, store: Store) -> Dossier:
    """Inputs are described as they were at the build, and licences as they are declared now."""
    record = release.upstream["adapter"].build
    assert record is not None
    build, adapter = read_build(store, record), release.input("adapter", AdapterOutputs)
    if AdapterOutputs.model_validate(build.outputs) != adapter:
        raise SoupError("the adapter is not the one on record", "`soupctl drift` says more")
    provenance = build.provenance
    model_license = {"license": release.input("model", ModelOutputs).license}
    data_license = {"license": release.input("dataset", DatasetOutputs).license}
    training = provenance.material("dataset", DatasetOutputs).model_copy(update=data_license)

    def named(kind: str) -> dict[str, str]:
        return {r.split("/")[1]: r for r in release.upstream if r.startswith(f"{kind}/")}

    return Dossier(
        name=release.node.name,
        version=version,
        record=record,
        build=build,
        adapter=adapter,
        model=provenance.material("model", ModelOutputs).model_copy(update=model_license),
        training_data=(release.node.inputs["dataset"].removeprefix("dataset/"), training),
        gate_data={
            name: scored.public()
            for name, role in named("dataset").items()
            if (scored := release.input(role, DatasetOutputs)).digest != training.digest
        },
        gates={name: release.input(role, GateOutputs) for name, role in named("gate").items()},
        environment=Pin.model_validate(provenance.details["environment"]),
    )
