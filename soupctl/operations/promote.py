"""`promote`: the edit that takes what one channel holds to the channel that comes after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from soupctl.engine.config.editing import with_values
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state.lockfile import Lock
from soupctl.operations.load import load
from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.outputs import ChannelOutputs
from soupctl_reconcilers.releases.channels.membership import releases_of


@dataclass(frozen=True)
class Edit:
    release: str
    before: str | None
    after: str


@dataclass(frozen=True)
class Promotion:
    channel: str
    source: str
    file: str
    changes: list[Edit]


def promote(directory: Path, channel: str, releases: Sequence[str]) -> Promotion:
    workspace, address = load(directory), Address.of("channel", channel.removeprefix("channel/"))
    manifests = workspace.manifests
    if address not in manifests:
        known = (each.name for each in manifests.labelled(ChannelSpec, {}))
        raise SoupError(
            f"there is no channel named `{address.short}`", suggest(address.short, known)
        )
    spec, position = manifests.spec(address, ChannelSpec), manifests.valid[address].position
    assert position is not None
    if spec.after is None:
        error = SoupError(
            f"{address.name} comes after no channel", "give it `after: {channel: NAME}`"
        )
        raise SoupError.of(workspace.diagnose(error, address))
    offered, own = _held_by(spec.after.channel, workspace), releases_of(spec, manifests)
    followed = {name for name, pinned in own.items() if pinned is None}
    names = [name.removeprefix("release/") for name in releases]
    for name in names:
        if name in followed:
            raise SoupError(f"{address.name} follows {name}, so there is nothing to edit")
        if name not in offered:
            message = f"by soupctl.lock, {spec.after.channel} holds no release `{name}`"
            raise SoupError(message, suggest(name, offered) if offered else "run `soupctl apply`")
    due = (name for name in dict.fromkeys(names or offered) if name not in followed)
    changes = [
        Edit(name, own.get(name), offered[name]) for name in due if own.get(name) != offered[name]
    ]
    if changes:
        edited = with_values(position, ("spec", "versions"), {c.release: c.after for c in changes})
        write_atomically((workspace.root / position.source.name).resolve(), edited)
    return Promotion(address.name, spec.after.channel, position.source.name, changes)


def _held_by(channel: str, workspace: Workspace) -> dict[str, str]:
    entries, manifest = Lock.read(workspace.root).entries, Address.of("channel", channel)
    declared = (a for a in entries if a.is_within(manifest) and a in workspace.graph.nodes)
    held = {
        a.key: ChannelOutputs.model_validate(entries[a].outputs)
        for a in declared
        if entries[a].is_intact
    }
    return {release: outputs.version for release, outputs in held.items() if outputs.version}
