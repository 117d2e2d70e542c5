"""The licences of a release's whole lineage, judged by its manifest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.release import ReleaseSpec, Waiver
from soupctl_reconcilers.artifacts.licenses import terms
from soupctl_reconcilers.artifacts.licenses.table import key_of
from soupctl_reconcilers.contract import AnyResource


@dataclass
class Review:
    spec: ReleaseSpec
    refusals: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    lineage: list[dict[str, str]] = field(default_factory=list)
    """Each `resource`, with its `license` and any `waiver` that it needed."""

    @property
    def waived(self) -> list[str]:
        return [part["resource"] for part in self.lineage if "waiver" in part]

    def attested(self) -> dict[str, Any]:
        spec = self.spec
        use = {"use": spec.use.model_dump(by_alias=True, exclude_none=True)} if spec.use else {}
        lists = spec.licenses.model_dump(mode="json", exclude={"waivers"}, exclude_defaults=True)
        return {**use, **lists, "lineage": self.lineage}


def is_licensed(role: str) -> bool:
    """What a gate scores on shapes no weights, so it is left out."""
    return role.partition("/")[0] in ("model", "trained", "imported")


def review(release: AnyResource, *, sealing: bool) -> Review:
    """Without a policy, an unknown licence is worth a notice only while a seal is pending."""
    spec: ReleaseSpec = release.spec
    found = Review(spec)
    for address, license in sorted(_licenses(release)):
        part = {"resource": address} | ({"license": license} if license else {})
        found.lineage.append(part)
        strict = spec.has_license_policy
        objections = terms.objections(license, spec.licenses, spec.use) if strict else []
        waivers = [waiver for waiver in spec.licenses.waivers if waiver.resource == address]
        waiver = next((w for w in waivers if objections and _covers(w, license)), None)
        if waiver:
            part["waiver"] = waiver.reason
        else:
            found.refusals += (
                f"{address}: {each}; {_remedy(address, each)}" for each in objections
            )
        found.notices += (
            f"the waiver of {idle.license} for {address} has no effect"
            for idle in waivers
            if idle is not waiver
        )
        if not (spec.use or objections):
            remarks = terms.objections(license, spec.licenses, None) if sealing else []
            found.notices += (f"{address}: {each}" for each in (*remarks, *terms.limits(license)))
    declared = (part.get("license") for part in found.lineage)
    found.notices += terms.misspellings(spec.licenses, declared)
    return found


def _licenses(release: AnyResource) -> Iterator[tuple[Address, str | None]]:
    """A source that is still to be fetched is judged after that, and before any training."""
    for role, source in release.upstream.items():
        if role.startswith("imported/"):
            yield source.address, None
        elif is_licensed(role) and source.outputs:
            yield source.address, source.outputs.plain().get("license")


def _covers(waiver: Waiver, license: str | None) -> bool:
    return key_of(waiver.license) == key_of(license)


def _remedy(address: Address, objection: str) -> str:
    declarable = objection == terms.UNKNOWN and address.kind != "adapter"
    first = "set its `license`" if declarable else "change that"
    return f"{first}, or give a reason under `licenses.waivers`"
