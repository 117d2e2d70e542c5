"""A channel has a resource for each of its releases. This finds what each one reads."""

from collections.abc import Iterator

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec, is_version
from soupctl_reconcilers.contract import Catalog, Node
from soupctl_reconcilers.releases.channels.membership import judging, releases_of, selected

RELEASE, AFTER, MONITOR, BASELINE = "release", "after", "monitor", "baseline"


def nodes_of(address: Address, spec: ChannelSpec, catalog: Catalog) -> Iterator[Node[ChannelSpec]]:
    """Each has the part of the spec that is about it, so that an edit changes one lock entry.

    Its edges are all that it could need. `settled` takes away those that it does not.
    """
    _require_sense(address, spec, catalog)
    earlier = Address.of("channel", spec.after.channel) if spec.after else None
    offered = releases_of(catalog.spec(earlier, ChannelSpec), catalog) if earlier else {}
    for name, pinned in releases_of(spec, catalog).items():
        released = Address.of("release", name)
        release = catalog.spec(released, ReleaseSpec)
        wanted = pinned or release.version
        if address.name in (pinned, release.version):
            raise clash(address.name, name)
        inputs = {RELEASE: released} if _may_be_equal(wanted, release.version) else {}
        if earlier and name in offered and _may_be_equal(wanted, offered[name] or release.version):
            inputs[AFTER] = Address.of("channel", earlier.name, name)
        own = {
            "follow": None if pinned else (name,),
            "versions": {name: pinned} if pinned else None,
        }
        peers, manifests = {RELEASE: released}, dict[str, ResourceSpec]({RELEASE: release})
        if spec.after and spec.after.monitor:
            at = ("spec", "after", "monitor")
            if monitor := judging(catalog, spec.after.monitor, name, spec.after.channel, at):
                watching = manifests[MONITOR] = catalog.spec(monitor.manifest, MonitorSpec)
                assert watching.compare is not None
                peers |= {
                    MONITOR: monitor,
                    BASELINE: Address.of("channel", watching.compare.baseline, name),
                }
        yield Node(
            Address.of("channel", address.name, name),
            spec.model_copy(update=own),
            inputs,
            peers=peers,
            manifests=manifests,
        )


def pinned_version(node: Node[ChannelSpec]) -> str | None:
    return (node.spec.versions or {}).get(node.address.key)


def release_of(node: Node[ChannelSpec]) -> ReleaseSpec:
    return node.manifest(RELEASE, ReleaseSpec)


def clash(channel: str, release: str) -> SoupError:
    message = f"`{channel}` is a version of {release} too, and a registry has one tag for both"
    return SoupError(message, "rename the channel")


def _may_be_equal(version: str | None, other: str | None) -> bool:
    """A version that is left out is known only once its adapter is."""
    return version is None or other in (None, version)


def _require_sense(address: Address, spec: ChannelSpec, catalog: Catalog) -> None:
    if not is_version(address.name):
        message = f"`{address.name}` is taken by the version in force"
        raise SoupError(message, "rename the channel")
    if spec.follow and not selected(spec.follow, catalog):
        remedy = "set them under a Release's `metadata.labels`"
        raise SoupError("no Release has these labels", remedy, field=("spec", "follow"))
    chain, after = [address.name], spec.after
    while after and after.channel not in chain:
        chain.append(after.channel)
        after = catalog.spec(Address.of("channel", after.channel), ChannelSpec).after
    if after and after.channel == address.name:
        message = f"no version could ever come in: {' is after '.join([*chain, address.name])}"
        raise SoupError(message, "remove one `after`", field=("spec", "after", "channel"))
