"""The SPDX 3.0 BOM, as JSON-LD. It is translated from the CycloneDX one, so the two agree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

_UNKNOWN = "NOASSERTION"
_TYPES = {
    "machine-learning-model": ("ai_AIPackage", "model"),
    "data": ("dataset_DatasetPackage", "data"),
    "library": ("software_Package", "library"),
    "platform": ("software_Package", "platform"),
    "file": ("software_File", "file"),
}
_PROFILES = ["core", "software", "simpleLicensing", "ai", "dataset"]
_CREATION = "_:creation"
_NO_LICENSE = "expandedlicensing_NoAssertionLicense"

Element = dict[str, Any]


def from_cyclonedx(bom: dict[str, Any], supplier: str) -> dict[str, Any]:
    return _Translation(bom, supplier).document()


class _Translation:
    def __init__(self, bom: dict[str, Any], supplier: str) -> None:
        self._bom, self._supplier = bom, supplier
        self._time = bom["metadata"]["timestamp"].replace("+00:00", "Z")

    def document(self) -> dict[str, Any]:
        root, [tool] = (
            self._bom["metadata"]["component"],
            self._bom["metadata"]["tools"]["components"],
        )
        elements = [
            self._element("Agent", "supplier", name=self._supplier),
            self._element("Agent", "unknown", name=_UNKNOWN),
            self._element("Tool", "tool", name=f"{tool['name']} {tool['version']}"),
            *(
                each
                for component in (root, *self._bom["components"])
                for each in self._described(component)
            ),
            *self._dependencies(),
        ]
        whole = {"profileConformance": _PROFILES, "element": [each["spdxId"] for each in elements]}
        creation = {
            "type": "CreationInfo",
            "@id": _CREATION,
            "specVersion": "3.0.1",
            "created": self._time,
            "createdBy": [self._id("supplier")],
            "createdUsing": [self._id("tool")],
        }
        sbom = self._element(
            "software_Sbom",
            "bom",
            rootElement=[self._id(root["bom-ref"])],
            software_sbomType=["build"],
            **whole,
        )
        document = self._element("SpdxDocument", "document", rootElement=[sbom["spdxId"]], **whole)
        document["element"] = [sbom["spdxId"], *whole["element"]]
        return {
            "@context": "https://spdx.org/rdf/3.0.1/spdx-context.jsonld",
            "@graph": [creation, document, sbom, *elements],
        }

    def _described(self, component: dict[str, Any]) -> Iterator[Element]:
        (kind, purpose), reference = _TYPES[component["type"]], component["bom-ref"]
        notes = {each["name"]: each["value"] for each in component.get("properties", ())}
        element = self._element(
            kind,
            reference,
            name=component["name"],
            software_primaryPurpose=purpose,
            software_packageVersion=component.get("version"),
            software_packageUrl=component.get("purl"),
            comment="\n".join(f"{name}={value}" for name, value in notes.items()),
            verifiedUsing=[
                {"type": "Hash", "algorithm": "sha256", "hashValue": each["content"]}
                for each in component.get("hashes", ())
            ],
        )
        if purpose in ("model", "data"):
            element = self._required(component, purpose, notes) | element
            yield from self._licensing(component)
        yield element
        if files := component.get("components"):
            yield from (each for file in files for each in self._described(file))
            yield self._relationship(reference, "contains", [self._id(f["bom-ref"]) for f in files])

    def _required(self, component: dict[str, Any], purpose: str, notes: dict[str, str]) -> Element:
        """Add what the AI and Dataset profiles demand. A part's times are those of this build."""
        is_ours = "soupctl:identity" in notes and "soupctl:evidence" not in notes
        maker = self._id("supplier" if is_ours else "unknown")
        both = {"releaseTime": self._time, "software_downloadLocation": _UNKNOWN}
        if purpose == "data":
            return both | {
                "builtTime": self._time,
                "originatedBy": [maker],
                "dataset_datasetType": ["text"],
            }
        card = component.get("modelCard", {})
        metrics = card.get("quantitativeAnalysis", {}).get("performanceMetrics", ())
        told = {
            "ai_typeOfModel": ["LoRA adapter"] if card else [],
            "ai_hyperparameter": [
                _entry(p["name"].removeprefix("soupctl:"), p["value"])
                for p in card.get("properties", ())
            ],
            "ai_metric": [_entry(f"{m['slice']}: {m['type']}", m["value"]) for m in metrics],
        }
        known = {name: value for name, value in told.items() if value}
        return both | {"suppliedBy": maker, "software_packageVersion": _UNKNOWN, **known}

    def _licensing(self, component: dict[str, Any]) -> Iterator[Element]:
        """Nobody has concluded a licence: it is only ever what was declared."""
        reference, declared = component["bom-ref"], _NO_LICENSE
        for each in component.get("licenses", ()):
            named, key = each["license"], f"{reference}/license"
            if "id" in named:
                element = self._element(
                    "simplelicensing_LicenseExpression",
                    key,
                    simplelicensing_licenseExpression=named["id"],
                )
            else:
                element = self._element(
                    "simplelicensing_SimpleLicensingText",
                    key,
                    name=named["name"],
                    simplelicensing_licenseText=named["name"],
                )
            declared = element["spdxId"]
            yield element
        yield self._relationship(reference, "hasDeclaredLicense", [declared])
        yield self._relationship(reference, "hasConcludedLicense", [_NO_LICENSE])

    def _dependencies(self) -> Iterator[Element]:
        data = {each["bom-ref"] for each in self._bom["components"] if each["type"] == "data"}
        for entry in self._bom["dependencies"]:
            related = defaultdict(list)
            for part in entry.get("dependsOn", ()):
                use = "testedOn" if part.startswith("evaluation/") else "trainedOn"
                related[use if part in data else "dependsOn"].append(self._id(part))
            yield from (self._relationship(entry["ref"], *each) for each in related.items())

    def _relationship(self, reference: str, kind: str, to: list[str]) -> Element:
        ends = {"from": self._id(reference), "to": to}
        return self._element("Relationship", f"{reference}/{kind}", relationshipType=kind, **ends)

    def _element(self, kind: str, key: str, **properties: object) -> Element:
        given = {name: value for name, value in properties.items() if value}
        return {"type": kind, "spdxId": self._id(key), "creationInfo": _CREATION, **given}

    def _id(self, key: str) -> str:
        return f"{self._bom['serialNumber']}#{quote(key)}"


def _entry(key: str, value: str) -> Element:
    return {"type": "DictionaryEntry", "key": key, "value": value}
