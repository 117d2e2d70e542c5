"""A channel has a resource for each of its releases. This finds what each one reads."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec, is_version
from soupctl_reconcilers.contract import Catalog, Node
from soupctl_reconcilers.contract.resource import BrokenManifestError
from soupctl_reconcilers.releases.channels.membership import judging, releases_of, selected

RELEASE, AFTER, MONITOR, BASELINE = "release", "after", "monitor", "baseline"
ADAPTER = "adapter"
_MONITOR_FIELD = ("spec", "after", "monitor")


def nodes_of(address: Address, spec: ChannelSpec, catalog: Catalog) -> Iterator[Node[ChannelSpec]]:
    """Each has the part of the spec that is about it, so that an edit changes one lock entry.

    Its edges are all that it could need. `settled` takes away those that it does not.
    """
    _require_sense(address, spec, catalog)
    offered = {}
    if spec.after:
        with suppress(BrokenManifestError):  # Then only a return can be planned.
            earlier = catalog.spec(Address.of("channel", spec.after.channel), ChannelSpec)
            offered = releases_of(earlier, catalog)
    for name, pinned in releases_of(spec, catalog).items():
        with catalog.apart(own := Address.of("channel", address.name, name)):
            yield _node(own, spec, pinned, offered, catalog)


def _node(
    address: Address,
    spec: ChannelSpec,
    pinned: str | None,
    offered: Mapping[str, str | None],
    catalog: Catalog,
) -> Node[ChannelSpec]:
    name, after = address.key, spec.after
    release = catalog.spec(released := Address.of("release", name), ReleaseSpec)
    wanted = pinned or release.version
    if address.name in (pinned, release.version):
        raise clash(address.name, name)
    inputs = {RELEASE: released} if _may_be_equal(wanted, release.version) else {}
    peers, manifests = {RELEASE: released}, dict[str, ResourceSpec]({RELEASE: release})
    if after:
        is_offered = name in offered and _may_be_equal(wanted, offered[name] or release.version)
        if is_offered or Address.of("channel", after.channel) not in catalog:
            inputs[AFTER] = Address.of("channel", after.channel, name)
    if after and after.monitor:
        if (monitor := Address.of("monitor", after.monitor)) not in catalog:
            inputs[MONITOR] = monitor  # An edge to nowhere leaves it nothing but a return.
        elif judge := judging(catalog, after.monitor, name, after.channel, _MONITOR_FIELD):
            watching = manifests[MONITOR] = catalog.spec(monitor, MonitorSpec)
            assert watching.compare is not None
            baseline = Address.of("channel", watching.compare.baseline, name)
            peers |= {MONITOR: judge, BASELINE: baseline}
    if spec.require and spec.require.gates:
        with suppress(BrokenManifestError):  # A return must not wait for them to be mended.
            adapter = catalog.spec(Address.of("adapter", release.adapter), AdapterSpec)
            gates = (Address.of("gate", gate) for gate in adapter.gates)
            manifests |= {str(gate): catalog.spec(gate, GateSpec) for gate in gates}
            manifests[ADAPTER] = adapter
    own = {"follow": None if pinned else (name,), "versions": {name: pinned} if pinned else None}
    return Node(
        address,
        spec.model_copy(update=own),
        inputs,
        peers=peers,
        manifests=manifests,
        stands_alone=True,
    )


def pinned_version(node: Node[ChannelSpec]) -> str | None:
    return (node.spec.versions or {}).get(node.address.key)


def named_version(node: Node[ChannelSpec]) -> str | None:
    return pinned_version(node) or release_of(node).version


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
    while after and after.channel not in chain and Address.of("channel", after.channel) in catalog:
        chain.append(after.channel)
        after = catalog.spec(Address.of("channel", after.channel), ChannelSpec).after
    if after and after.channel == address.name:
        message = f"no version could ever come in: {' is after '.join([*chain, address.name])}"
        raise SoupError(message, "remove one `after`", field=("spec", "after", "channel"))
