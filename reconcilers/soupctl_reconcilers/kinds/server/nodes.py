"""A Server has a resource for each release that it serves. This finds what each one reads."""

from collections.abc import Iterator
from posixpath import normpath
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.contract import Catalog, Node
from soupctl_reconcilers.kinds.server.deployment import TYPES
from soupctl_reconcilers.releases.channels.membership import judging, releases_of, selected

CHANNEL, CANARY, MONITOR = "channel", "canary", "monitor"


def nodes_of(address: Address, spec: ServerSpec, catalog: Catalog) -> Iterator[Node[ServerSpec]]:
    channel = catalog.spec(Address.of("channel", spec.channel), ChannelSpec)
    served, models = _served(spec, catalog), set()
    if spec.releases and not served:
        message, held = (
            f"{spec.channel} holds none of these releases",
            releases_of(channel, catalog),
        )
        raise SoupError(message, f"it holds {some(held) or 'nothing'}", field=("spec", "releases"))
    _refuse_rivals(address, spec, catalog)
    for name in served:
        released = Address.of("release", name)
        release = catalog.spec(released, ReleaseSpec)
        adapter = catalog.spec(Address.of("adapter", release.adapter), AdapterSpec)
        if release.format != (taken := TYPES[spec.type].format):
            raise SoupError(
                f"`{spec.type}` takes the format `{taken}`, and {released} is `{release.format}`",
                f"serve a Release with `format: {taken}`, and list it under `releases`",
                field=("spec", "type"),
            )
        models.add(adapter.inputs["model"])
        own = Address.of("channel", spec.channel, name)
        channels, specs = {CHANNEL: own}, {CHANNEL: channel}
        if spec.canary and name in releases_of(
            trying := catalog.spec(Address.of("channel", spec.canary.channel), ChannelSpec), catalog
        ):
            channels[CANARY], specs[CANARY] = (
                Address.of("channel", spec.canary.channel, name),
                trying,
            )
        at, monitor = ("spec", "canary", "monitor"), None
        if CANARY in channels and spec.canary and spec.canary.monitor:
            monitor = judging(catalog, spec.canary.monitor, name, spec.canary.channel, at)
        yield Node(
            Address.of("server", address.name, name),
            spec.model_copy(update={"releases": (name,)}),
            channels | ({MONITOR: monitor} if monitor else {}),
            peers={
                **channels,
                "release": released,
                "adapter": Address.of("adapter", release.adapter),
                "model": adapter.inputs["model"],
            },
            manifests={**specs, "release": release, "adapter": adapter},
            is_watched=True,
        )
    if len(models) > 1:
        message = f"a server has one base, and these releases have {some(sorted(models))}"
        raise SoupError(
            message, "list those of one base under `releases`", field=("spec", "channel")
        )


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
    held = releases_of(catalog.spec(Address.of("channel", spec.channel), ChannelSpec), catalog)
    wanted = selected(spec.releases, catalog) if spec.releases else held
    return [name for name in wanted if name in held]


def named_version(node: Node[Any], role: str = CHANNEL) -> str | None:
    """What the manifests put in its channel. None if that depends on the adapter's digest."""
    pinned = node.manifest(role, ChannelSpec).versions or {}
    return pinned.get(node.address.key) or node.manifest("release", ReleaseSpec).version
