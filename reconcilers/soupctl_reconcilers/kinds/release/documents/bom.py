"""The CycloneDX ML-BOM. The same build and gates always give the same bytes."""

import json
import uuid
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import DisjunctiveLicense
from cyclonedx.output.json import JsonV1Dot6
from cyclonedx.spdx import fixup_id
from packageurl import PackageURL

from soupctl_crds.address import Address
from soupctl_crds.identity import digest_json, hex_of, short
from soupctl_reconcilers.kinds.release.documents.contents import Contents, Stage
from soupctl_reconcilers.kinds.release.license_review import WITHIN
from soupctl_reconcilers.outputs import CheckResult, DatasetOutputs, ModelOutputs, Pin, type_at
from soupctl_reconcilers.outputs.verdicts import name_of
from soupctl_reconcilers.releases.licenses.table import terms_of

_MODEL = ComponentType.MACHINE_LEARNING_MODEL
_JOULES_PER_KWH = 3.6e6


def bill_of_materials(contents: Contents) -> dict[str, Any]:
    run, base = contents.adapter.build.provenance, _base(contents.model)
    adapters = {stage.build.identity: _adapter(stage, contents) for stage in contents.lineage}
    released = adapters[contents.adapter.build.identity]
    bom = Bom(components=[adapter for adapter in adapters.values() if adapter is not released])
    bom.metadata.component = released
    bom.metadata.timestamp = datetime.fromisoformat(run.finished)
    tool = Component(type=ComponentType.APPLICATION, name="soupctl", version=run.soupctl)
    bom.metadata.tools.components.add(tool)
    for stage in contents.lineage:
        parts = [base, *_training_data(stage, contents)]
        if stage is contents.adapter:
            parts += (_dataset("evaluation", *named) for named in contents.gate_data.items())
            parts += map(_declared, contents.review.resting_on("declared"))
            parts += _environment(contents.environment) if contents.environment else []
        bom.components.update(parts)
        parts += (adapters[parent.build.identity] for parent in stage.parents)
        bom.register_dependency(adapters[stage.build.identity], parts)
    return _completed(json.loads(JsonV1Dot6(bom).output_as_string()), contents)


def _adapter(stage: Stage, contents: Contents) -> Component:
    released, details = stage is contents.adapter, stage.build.provenance.details
    reference = "adapter" if released else f"ancestor/{short(stage.build.identity)}"
    return Component(
        bom_ref=reference,
        type=_MODEL,
        name=stage.name,
        version=contents.version if released else None,
        hashes=_hashes(stage.outputs.digest),
        components=_files(reference, stage.outputs.files),
        properties=_properties(
            identity=stage.build.identity,
            method=stage.spec.method,
            trainingSeconds=details.get("seconds") if stage.spec.train else None,
            trainedRows=stage.outputs.rows,
            droppedRows=stage.outputs.dropped_rows,
            **_evidence(stage),
        ),
    )


def _training_data(stage: Stage, contents: Contents) -> list[Component]:
    use = (
        "training"
        if stage is contents.adapter
        else f"ancestor/{short(stage.build.identity)}/training"
    )
    return [
        *(_dataset(use, name, data, **_evidence(stage)) for name, data in stage.datasets.items()),
        *(
            _dataset(f"{use}/prompts", name, data, **_evidence(stage))
            for name, data in stage.prompts.items()
        ),
        *(_base(model, f"{use}/teacher/{name}") for name, model in stage.teachers.items()),
    ]


def _evidence(stage: Stage) -> dict[str, str]:
    return {"evidence": "attested", "attestedBy": stage.attested_by} if stage.attested_by else {}


def _declared(part: Mapping[str, str]) -> Component:
    address = Address(part["resource"].rpartition(WITHIN)[2])
    name = address.short
    return Component(
        bom_ref=f"declared/{part['resource']}",
        type=ComponentType.DATA if type_at(address) is DatasetOutputs else _MODEL,
        name=name,
        licenses=_licenses(part.get("license")),
        properties=_properties(evidence="declared"),
    )


def _environment(pin: Pin) -> list[Component]:
    python = Component(
        bom_ref="python", type=ComponentType.PLATFORM, name="python", version=pin.python
    )
    return [python, *(_library(*package) for package in pin.packages.items())]


def _completed(document: dict[str, Any], contents: Contents) -> dict[str, Any]:
    """Add what the library cannot express. The tests hold every BOM to the strict schema."""
    for component in document["components"]:
        if component["type"] == "data":
            component["data"] = [{"type": "dataset", "name": component["name"]}]
    for tool in document["metadata"]["tools"]["components"]:
        tool.pop("bom-ref", None)
    document["metadata"]["component"]["modelCard"] = _model_card(contents)
    del document["serialNumber"]
    document["serialNumber"] = uuid.uuid5(uuid.NAMESPACE_OID, digest_json(document)).urn
    return document


def _model_card(contents: Contents) -> dict[str, Any]:
    energy = [
        _consumption(stage, reading)
        for stage in contents.lineage
        for reading in stage.build.provenance.details.get("energy", ())
    ]
    metrics = [metric for named in contents.checks for metric in _metrics(*named)]
    footprint = {"environmentalConsiderations": {"energyConsumptions": energy}}
    return {
        "modelParameters": {
            "task": "text-generation",
            "architectureFamily": "LoRA",
            "datasets": [{"ref": f"training/{name}"} for name in contents.adapter.datasets],
        },
        "quantitativeAnalysis": {"performanceMetrics": metrics},
        **({"considerations": footprint} if energy else {}),
        "properties": _plain_properties(contents.adapter.settings),
    }


def _metrics(name: str, check: CheckResult) -> Iterator[dict[str, Any]]:
    result = check.plain()
    bounds = dict(
        zip(("lowerBound", "upperBound"), map(str, result.get("interval", ())), strict=False)
    )
    if "value" in result:
        interval = {"confidenceInterval": bounds} if bounds else {}
        yield {"type": check.metric, "value": str(check.value), "slice": name, **interval}
    if "baseValue" in result:
        yield {
            "type": check.metric,
            "value": str(check.base_value),
            "slice": f"{name} (base model)",
        }
    if check.rival_score:
        value = str(check.rival_score.value)
        yield {"type": check.metric, "value": value, "slice": f"{name} ({name_of(check, 'rival')})"}


def _consumption(stage: Stage, reading: Mapping[str, Any]) -> dict[str, Any]:
    about = {"adapter": stage.name, "device": reading["device"], "method": reading["method"]}
    return {
        "activity": "fine-tuning" if stage.spec.train else "other",
        "activityEnergyCost": {"value": reading["joules"] / _JOULES_PER_KWH, "unit": "kWh"},
        "energyProviders": [],
        "properties": _plain_properties(about),
    }


def _plain_properties(values: Mapping[str, object]) -> list[dict[str, str]]:
    return [
        {"name": each.name, "value": each.value or ""} for each in sorted(_properties(**values))
    ]


def _base(model: ModelOutputs, reference: str = "base") -> Component:
    owner, _, name = model.public_name.rpartition("/")
    return Component(
        bom_ref=reference,
        type=_MODEL,
        name=model.public_name,
        version=model.commit,
        purl=PackageURL("huggingface", owner or None, name, model.commit) if model.commit else None,
        hashes=_hashes(model.digest),
        licenses=_licenses(model.license),
        components=_files(reference, model.files),
    )


def _dataset(use: str, name: str, data: DatasetOutputs, **evidence: str) -> Component:
    counts = {"rows": data.rows, "holdoutRows": data.holdout.rows, **evidence}
    if data.media:
        counts |= {"mediaDigest": data.media.index}
        counts |= {f"{modality}Files": n for modality, n in data.media.counts.items()}
    return Component(
        bom_ref=f"{use}/{name}",
        type=ComponentType.DATA,
        name=name,
        hashes=_hashes(data.digest),
        licenses=_licenses(data.license),
        components=_files(f"{use}/{name}", data.files),
        properties=_properties(rawDigest=data.raw_digest, trainDigest=data.train.digest, **counts),
    )


def _library(name: str, version: str) -> Component:
    purl = PackageURL("pypi", None, name, version)
    return Component(
        bom_ref=str(purl), type=ComponentType.LIBRARY, name=name, version=version, purl=purl
    )


def _files(owner: str, files: Mapping[str, str]) -> list[Component]:
    return [
        Component(
            bom_ref=f"{owner}/{name}", type=ComponentType.FILE, name=name, hashes=_hashes(digest)
        )
        for name, digest in files.items()
    ]


def _hashes(digest: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=hex_of(digest))]


def _licenses(spelling: str | None) -> list[DisjunctiveLicense]:
    if spelling is None:
        return []
    name = terms.name if (terms := terms_of(spelling)) else spelling
    spdx = fixup_id(name)
    return [DisjunctiveLicense(id=spdx) if spdx else DisjunctiveLicense(name=name)]


def _properties(**values: object) -> list[Property]:
    return [
        Property(name=f"soupctl:{name}", value=_text(value))
        for name, value in values.items()
        if value is not None
    ]


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)
