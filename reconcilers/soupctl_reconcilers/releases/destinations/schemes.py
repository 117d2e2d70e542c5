"""Which kind of destination an address names."""

from collections.abc import Iterable
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.places import BUCKETS
from soupctl_crds.release import SCHEMES
from soupctl_reconcilers.releases.destinations.bucket import BucketDestination
from soupctl_reconcilers.releases.destinations.destination import Destination, Reference
from soupctl_reconcilers.releases.destinations.folder import FolderDestination
from soupctl_reconcilers.releases.destinations.hub import HubDestination


def open_destinations(destinations: Iterable[str], name: str, root: Path) -> list[Destination]:
    return [_kind(destination)(destination, name, root) for destination in destinations]


def release_at(location: str) -> Destination:
    return _kind(location).at(location)


def look_up(location: str) -> Reference:
    reference = _kind(location).look_up(location)
    if not reference.listing and "://" in location:
        raise SoupError(f"there is no release at {reference.label}", "check its name and version")
    return reference


def _kind(address: str) -> type[Destination]:
    scheme, is_url, rest = address.partition("://")
    if not is_url:
        return FolderDestination
    if "@" in rest.partition("/")[0]:
        remedy = "give credentials through the environment"
        raise SoupError("an address may not hold a user or a password", remedy)
    match scheme:
        case _ if scheme in BUCKETS:
            return BucketDestination
        case "hf":
            return HubDestination
        case "oci":
            from soupctl_reconcilers.releases.destinations.oci import (
                OciDestination,  # Slow to load.
            )

            return OciDestination
    remedy = f"name a folder, or use {SCHEMES}"
    raise SoupError(f"`{scheme}://` is no place for a release", remedy)
