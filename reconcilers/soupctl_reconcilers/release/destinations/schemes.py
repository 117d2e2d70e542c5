"""Which kind of destination an address names."""

from collections.abc import Iterable
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.release.destinations.folder import FolderShelf
from soupctl_reconcilers.release.destinations.hub import HubShelf
from soupctl_reconcilers.release.destinations.s3 import S3Shelf
from soupctl_reconcilers.release.destinations.shelf import Filing, Shelf


def shelves(destinations: Iterable[str], name: str, root: Path) -> list[Shelf]:
    return [_kind(destination)(destination, name, root) for destination in destinations]


def look_up(location: str) -> Filing:
    filing = _kind(location).look_up(location)
    if not filing.listing and "://" in location:
        raise SoupError(f"there is no release at {filing.label}", "check its name and version")
    return filing


def _kind(address: str) -> type[Shelf]:
    scheme, is_url, rest = address.partition("://")
    if not is_url:
        return FolderShelf
    if "@" in rest.partition("/")[0]:
        remedy = "give credentials through the environment"
        raise SoupError("an address may not hold a user or a password", remedy)
    match scheme:
        case "s3":
            return S3Shelf
        case "hf":
            return HubShelf
        case "oci":
            from soupctl_reconcilers.release.destinations.oci.shelf import OciShelf  # Slow to load.

            return OciShelf
    remedy = "name a folder, or use `oci://`, `s3://` or `hf://`"
    raise SoupError(f"`{scheme}://` is no place for a release", remedy)
