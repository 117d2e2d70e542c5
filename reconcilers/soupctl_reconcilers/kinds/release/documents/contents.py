"""Everything that a release says about itself, gathered from the store's own records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import AnyResource
from soupctl_reconcilers.kinds.release import gating
from soupctl_reconcilers.kinds.release.license_review import WITHIN, Review, license_of, review
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    CheckResult,
    DatasetOutputs,
    GateOutputs,
    ModelOutputs,
    Pin,
)
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import disclosure
from soupctl_reconcilers.store.builds import Build, read_build
from soupctl_reconcilers.store.store import Store
from soupctl_reconcilers.walk import walk


@dataclass(frozen=True)
class Stage:
    """One adapter of the lineage, with what it was made from."""

    name: str
    build: Build
    spec: AdapterSpec
    outputs: AdapterOutputs
    datasets: dict[str, DatasetOutputs]
    parents: list["Stage"]
    prompts: dict[str, DatasetOutputs]
    teachers: dict[str, ModelOutputs]
    """What its generated datasets were made with. A teacher's adapter is among the `parents`."""
    attested_by: str | None = None
    """The signer on whose word it is known, if it was built by another owner."""

    @property
    def settings(self) -> dict[str, Any]:
        """Return the settings with defaults written out, and `auto` as it was resolved."""
        details = self.build.provenance.details
        resolved = {"precision": details.get("precision"), "steps": self.outputs.steps}
        return self.spec.recipe.settings() | {
            name: value for name, value in resolved.items() if value
        }


@dataclass(frozen=True)
class Contents:
    name: str
    version: str
    record: str
    adapter: Stage
    model: ModelOutputs
    gate_data: dict[str, DatasetOutputs]
    gates: dict[str, GateOutputs]
    ungated: bool
    """It has no gates, or none that could have failed."""
    idle_gates: list[str]
    """Those that could not have failed."""
    signer: Signer
    review: Review
    output: dict[str, Any] | None

    @property
    def lineage(self) -> list[Stage]:
        """List the adapter, then each of its ancestors once."""
        stages = walk([self.adapter], lambda s: s.parents, key=lambda s: s.build.identity)
        return list(stages)

    @property
    def checks(self) -> list[tuple[str, CheckResult]]:
        """Return each check under the name `GATE/CHECK`."""
        gates = sorted(self.gates.items())
        return [(f"{name}/{check.name}", check) for name, gate in gates for check in gate.checks]

    @property
    def environment(self) -> Pin | None:
        pin = self.adapter.build.provenance.details.get("environment")
        return Pin.model_validate(pin) if pin else None


def gather(
    release: AnyResource, version: str, signer: Signer, output: dict[str, Any] | None, store: Store
) -> Contents:
    """Inputs are described as they were at the build, and licences as they are declared now."""
    record = release.upstream["adapter"].build
    assert record is not None
    build = disclosure.of_build(read_build(store, record))
    if build.adapter != release.input("adapter", AdapterOutputs):
        raise SoupError("the adapter is not the one on record", "`soupctl drift` says more")
    licenses = {
        release.input(role, DatasetOutputs).train.digest: license_of(release.upstream[role])
        for role in release.roles("trained")
    }
    model = build.base
    reviewed = review(release, sealing=True)
    licenses |= {
        part["resource"].rpartition(WITHIN)[2]: part.get("license")
        for part in reviewed.resting_on("attested")
    }
    scored = release.inputs("dataset", DatasetOutputs)
    return Contents(
        name=release.node.address.name,
        version=version,
        record=record,
        adapter=_stage(release.node.address.name, build, licenses),
        model=model.model_copy(update={"license": release.input("model", ModelOutputs).license}),
        gate_data={name: data.public() for name, data in scored.items()},
        gates={n: disclosure.of_gate(g) for n, g in release.inputs("gate", GateOutputs).items()},
        ungated=not gating.could_be_stopped(release),
        idle_gates=[
            role.removeprefix("gate/")
            for role in sorted(release.roles("gate"))
            if not gating.could_stop(release, role)
        ],
        signer=signer,
        review=reviewed,
        output=output,
    )


def _stage(
    name: str, build: Build, licenses: Mapping[str, str | None], attested_by: str | None = None
) -> Stage:
    """`licenses` has our own datasets by their training rows, and other owners' by address."""
    spec, outputs = (
        AdapterSpec.model_validate(build.spec),
        build.adapter,
    )
    stage = Stage(name, build, spec, outputs, {}, [], {}, {}, attested_by)

    def take_in(made: Build, datasets: dict[str, DatasetOutputs]) -> None:
        for material in made.provenance.materials.values():
            found, called = material.parsed, material.address.name
            if material.is_adapter and material.build:
                signer = outputs.release.signer if outputs.release else attested_by
                stage.parents.append(_stage(called, material.build, licenses, signer))
            elif isinstance(data := found, DatasetOutputs):
                key = material.address if attested_by else data.train.digest
                datasets[called] = data.model_copy(
                    update={"license": licenses.get(key, data.license)}
                )
                if material.build:
                    take_in(material.build, stage.prompts)
            elif isinstance(found, ModelOutputs) and made is not build:
                stage.teachers[called] = found

    take_in(build, stage.datasets)
    return stage
