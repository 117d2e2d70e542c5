"""The licences of a release's whole lineage, judged by its manifest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.release import ReleaseSpec, Waiver
from soupctl_reconcilers.contract import AnyResource
from soupctl_reconcilers.contract.resource import Upstream
from soupctl_reconcilers.outputs import AdapterOutputs, DatasetOutputs, ModelOutputs
from soupctl_reconcilers.releases.licenses import terms
from soupctl_reconcilers.releases.licenses.table import key_of

WITHIN = " > "
"""Joins an import to a part of its lineage, as in `adapter/vendor > dataset/tickets`."""


@dataclass
class Review:
    spec: ReleaseSpec
    refusals: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    lineage: list[dict[str, str]] = field(default_factory=list)
    """Each `resource`, with its `license` and any `waiver` that it needed.

    What came in through an import has `evidence` too: `attested` or `declared`.
    """

    @property
    def waived(self) -> list[str]:
        return [part["resource"] for part in self.lineage if "waiver" in part]

    def resting_on(self, evidence: str) -> list[dict[str, str]]:
        return [part for part in self.lineage if part.get("evidence") == evidence]

    def attested(self) -> dict[str, Any]:
        spec = self.spec
        use = {"use": spec.use.model_dump(by_alias=True, exclude_none=True)} if spec.use else {}
        lists = spec.licenses.model_dump(mode="json", exclude={"waivers"}, exclude_defaults=True)
        return {**use, **lists, "lineage": self.lineage}


def is_licensed(role: str) -> bool:
    """What a gate scores on shapes no weights, so it is left out."""
    return role.partition("/")[0] in ("model", "trained", "teacher", "imported")


def review(release: AnyResource, *, sealing: bool) -> Review:
    """Without a policy, an unknown licence is worth a notice only while a seal is pending."""
    spec: ReleaseSpec = release.spec
    found, used = Review(spec), list[Waiver]()
    for part in sorted(_parts(release), key=lambda part: part["resource"]):
        address, license = part["resource"], part.get("license")
        found.lineage.append(part)
        strict = spec.has_license_policy
        objections = terms.objections(license, spec.licenses, spec.use) if strict else []
        waivers = (w for w in spec.licenses.waivers if w.resource in (address, source_of(address)))
        waiver = next((w for w in waivers if objections and _covers(w, license)), None)
        if waiver:
            part["waiver"] = waiver.reason
            used.append(waiver)
        else:
            found.refusals += (
                f"{address}: {each}; {_remedy(address, each)}" for each in objections
            )
        if not (spec.use or objections):
            remarks = terms.objections(license, spec.licenses, None) if sealing else []
            found.notices += (f"{address}: {each}" for each in (*remarks, *terms.limits(license)))
    judged = {source_of(part["resource"]) for part in found.lineage}
    found.notices += (
        f"the waiver of {idle.license} for {idle.resource} has no effect"
        for idle in spec.licenses.waivers
        if idle not in used and source_of(idle.resource) in judged
    )
    declared = (part.get("license") for part in found.lineage)
    found.notices += terms.misspellings(spec.licenses, declared)
    return found


def source_of(resource: str) -> str:
    """Find the resource of this workspace through which a part of the lineage came in."""
    return resource.partition(WITHIN)[0]


def license_of(source: Upstream) -> str | None:
    """The manifest goes first, since editing `license` does not build a dataset again."""
    assert isinstance(source.outputs, ModelOutputs | DatasetOutputs)
    declared = source.spec.license if isinstance(source.spec, DatasetSpec) else None
    return declared or source.outputs.license


def _parts(release: AnyResource) -> Iterator[dict[str, str]]:
    """A source that is still to be fetched is judged after that, and before any training."""
    for role, source in release.upstream.items():
        if role.startswith("imported/"):
            yield from _imported(source)
        elif is_licensed(role) and isinstance(source.spec, DatasetSpec) and source.spec.generate:
            teacher, own = source.spec.generate.teacher, source.spec.license
            yield from [_part(source.address, own)] if own else ()
            if teacher.url:
                yield _part(
                    f"{source.address}{WITHIN}teacher/{teacher.model}", teacher.license, "declared"
                )
        elif is_licensed(role) and isinstance(source.outputs, ModelOutputs | DatasetOutputs):
            yield _part(source.address, license_of(source))


def _imported(source: Upstream) -> Iterator[dict[str, str]]:
    """A publisher's waivers are its own, and do not carry over."""
    assert isinstance(source.spec, AdapterSpec)
    spec, within = source.spec.import_, source.address + WITHIN
    assert spec is not None
    if spec.license or not spec.verify:
        yield _part(source.address, spec.license, "declared" if spec.license else None)
    for dataset in spec.datasets:
        yield _part(f"{within}dataset/{dataset.name}", dataset.license, "declared")
    release = source.outputs.release if isinstance(source.outputs, AdapterOutputs) else None
    for part in release.licenses if release else ():
        is_base = part["resource"].rpartition(WITHIN)[2].startswith("model/")
        if "license" in part or not is_base:  # The base is ours too, and is judged as that.
            yield _part(
                within + part["resource"], part.get("license"), part.get("evidence", "attested")
            )


def _part(resource: str, license: str | None, evidence: str | None = None) -> dict[str, str]:
    known = {"resource": resource, "license": license, "evidence": evidence}
    return {key: value for key, value in known.items() if value}


def _covers(waiver: Waiver, license: str | None) -> bool:
    return key_of(waiver.license) == key_of(license)


def _remedy(resource: str, objection: str) -> str:
    declarable = objection == terms.UNKNOWN and WITHIN not in resource
    first = "set its `license`" if declarable else "change that"
    return f"{first}, or give a reason under `licenses.waivers`"
