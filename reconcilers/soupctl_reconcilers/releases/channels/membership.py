"""What a channel is to hold, as the manifests declare it."""

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import FieldPath, SoupError
from soupctl_crds.fields import Selection
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Catalog


def releases_of(spec: ChannelSpec, catalog: Catalog) -> dict[str, str | None]:
    """Map each release to the version that it is pinned to, or to None if it is followed."""
    followed: dict[str, str | None] = dict.fromkeys(selected(spec.follow or (), catalog))
    return followed | (spec.versions or {})


def selected(releases: Selection, catalog: Catalog) -> list[str]:
    if isinstance(releases, tuple):
        return list(releases)
    return [address.name for address in catalog.labelled(ReleaseSpec, releases)]


def monitor_of(address: Address, spec: MonitorSpec, release: str) -> Address:
    """Return the resource that judges this release."""
    return address if spec.release else Address.of("monitor", address.name, release)


def judging(
    catalog: Catalog, monitor: str, release: str, candidate: str, field: FieldPath
) -> Address | None:
    """Return None if the Monitor is about another release. It must have this channel on trial."""
    address = Address.of("monitor", monitor)
    spec = catalog.spec(address, MonitorSpec)
    if spec.compare is None or spec.compare.candidate != candidate:
        message = f"{address} does not have {candidate} on trial"
        raise SoupError(message, f"give it `compare`, with `candidate: {candidate}`", field=field)
    return monitor_of(address, spec, release) if spec.release in (None, release) else None
