"""A Server has a resource for each release that it serves. This finds what each one reads."""

from collections.abc import Iterator
from contextlib import suppress
from posixpath import normpath
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.gate import GateSpec
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.contract import Catalog, Node, lineage
from soupctl_reconcilers.contract.resource import BrokenManifestError
from soupctl_reconcilers.kinds.server.deployment import TYPES
from soupctl_reconcilers.releases.channels.membership import judging, releases_of, selected

CHANNEL, CANARY, MONITOR = "channel", "canary", "monitor"
ORIGIN, MODEL, GATE = "origin", "model", "gate"
_MONITOR_FIELD = ("spec", "canary", "monitor")


def nodes_of(address: Address, spec: ServerSpec, catalog: Catalog) -> Iterator[Node[ServerSpec]]:
    channel = catalog.spec(Address.of("channel", spec.channel), ChannelSpec)
    served = _served(spec, catalog)
    if spec.releases and not served:
        message, held = (
            f"{spec.channel} holds none of these releases",
            releases_of(channel, catalog),
        )
        raise SoupError(message, f"it holds {some(held) or 'nothing'}", field=("spec", "releases"))
    _refuse_rivals(address, spec, catalog)
    for name in served:
        with catalog.apart(own := Address.of("server", address.name, name)):
            yield _node(own, spec, channel, catalog)


def _node(
    address: Address, spec: ServerSpec, channel: ChannelSpec, catalog: Catalog
) -> Node[ServerSpec]:
    """A manifest that it can do without in a recall leaves, if broken, an edge to nowhere."""
    name, canary = address.key, spec.canary
    release = catalog.spec(released := Address.of("release", name), ReleaseSpec)
    if release.format != (taken := TYPES[spec.type].format):
        raise SoupError(
            f"`{spec.type}` takes the format `{taken}`, and {released} is `{release.format}`",
            f"serve a Release with `format: {taken}`, and list it under `releases`",
            field=("spec", "type"),
        )
    inputs = {CHANNEL: Address.of("channel", spec.channel, name)}
    peers = {**inputs, "release": released}
    manifests: dict[str, ResourceSpec] = {CHANNEL: channel, "release": release}
    if canary and (trial := Address.of("channel", canary.channel)) not in catalog:
        inputs[CANARY] = peers[CANARY] = Address.of("channel", canary.channel, name)
    elif canary and name in releases_of(trying := catalog.spec(trial, ChannelSpec), catalog):
        inputs[CANARY] = peers[CANARY] = Address.of("channel", canary.channel, name)
        manifests[CANARY] = trying
        if canary.monitor and (monitor := Address.of("monitor", canary.monitor)) not in catalog:
            inputs[MONITOR] = monitor
        elif canary.monitor and (
            judge := judging(catalog, canary.monitor, name, canary.channel, _MONITOR_FIELD)
        ):
            inputs[MONITOR] = peers[MONITOR] = judge
            manifests[MONITOR] = catalog.spec(monitor, MonitorSpec)
    adapter = Address.of("adapter", release.adapter)
    with suppress(BrokenManifestError):
        peers[MODEL] = catalog.spec(adapter, AdapterSpec).inputs[MODEL]
        inputs[ORIGIN] = lineage.origin(catalog, adapter)
        for gate, role in ((each, f"{GATE}/{each}") for each in spec.gates):
            with catalog.apart(nowhere := Address.of(address, gate)):
                manifests[role] = _gate(gate, adapter, catalog)
                peers[role] = Address.of("gate", gate, adapter.name)
            if role not in manifests:
                inputs[role] = nowhere
    return Node(
        address,
        spec.model_copy(update={"releases": (name,)}),
        inputs,
        peers=peers,
        manifests=manifests,
        stands_alone=True,
        is_watched=True,
    )


def _gate(name: str, adapter: Address, catalog: Catalog) -> GateSpec:
    """The server's answers are graded on the rows, and against the base, that it has scored."""
    from soupctl_reconcilers.scoring.metrics import METRICS

    at, spec = ("spec", "gates"), catalog.spec(Address.of("gate", name), GateSpec)
    if name not in catalog.spec(adapter, AdapterSpec).gates:
        raise SoupError(
            f"`{name}` is no gate of {adapter}", "add it to that one's `gates`", field=at
        )
    for check in (each for each in spec.checks if not METRICS[each.metric].score_answers):
        message = f"a server gives only answers, and check `{check.name}` needs `{check.metric}`"
        raise SoupError(
            message, "move that check to a gate that the Server does not name", field=at
        )
    return spec


def _refuse_rivals(address: Address, spec: ServerSpec, catalog: Catalog) -> None:
    """Two Servers may share a folder or a replica, but not for the same release."""
    for other, its in catalog.specs(ServerSpec).items():
        is_beside = normpath(its.dir) == normpath(spec.dir)
        replicas = sorted({*its.urls} & {*spec.urls})
        if other == address or not (is_beside or replicas):
            continue
        both = sorted({*_served(spec, catalog)} & {*_served(its, catalog)})
        if both and is_beside:
            message = f"{other} keeps {some(both)} in this folder too, and each would clear it"
            raise SoupError(message, "give each Server a `dir` of its own", field=("spec", "dir"))
        if both:
            raise SoupError(
                f"{other} loads {some(both)} on {some(replicas)} too, and each would replace it",
                "give each Server replicas of its own, or try a second version with `canary`",
                field=("spec", "urls"),
            )


def _served(spec: ServerSpec, catalog: Catalog) -> list[str]:
    if (channel := Address.of("channel", spec.channel)) not in catalog:
        return []
    held = releases_of(catalog.spec(channel, ChannelSpec), catalog)
    wanted = selected(spec.releases, catalog) if spec.releases else held
    return [name for name in wanted if name in held]


def named_version(node: Node[Any], role: str = CHANNEL) -> str | None:
    """Return what the manifests put in its channel, unless that depends on the adapter."""
    pinned = node.manifest(role, ChannelSpec).versions or {}
    return pinned.get(node.address.key) or node.manifest("release", ReleaseSpec).version
