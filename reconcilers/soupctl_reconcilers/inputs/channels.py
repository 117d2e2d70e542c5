"""What a channel is to hold, as the manifests declare it."""

from soupctl_crds.channel import ChannelSpec
from soupctl_crds.fields import Selection
from soupctl_reconcilers.contract import Catalog


def releases_of(spec: ChannelSpec, catalog: Catalog) -> dict[str, str | None]:
    """Each release with the version that it is pinned to, or with None if it is followed."""
    followed: dict[str, str | None] = dict.fromkeys(selected(spec.follow or (), catalog))
    return followed | (spec.versions or {})


def selected(releases: Selection, catalog: Catalog) -> list[str]:
    if isinstance(releases, tuple):
        return list(releases)
    return [address.name for address in catalog.labelled("release", releases)]
