"""`after`: whether a version may come into a channel now, later or not at all."""

from dataclasses import dataclass
from datetime import timedelta

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.contract import Context, Purpose, Resource
from soupctl_reconcilers.kinds.channel.nodes import AFTER, BASELINE, MONITOR
from soupctl_reconcilers.outputs import ChannelOutputs
from soupctl_reconcilers.outputs.channel import Approval
from soupctl_reconcilers.releases.channels.journal import now, stamp
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.traffic import canary

Channel = Resource[ChannelSpec, ChannelOutputs]


@dataclass(frozen=True)
class Admission:
    refusal: str | None = None
    waiting: str | None = None
    notice: str | None = None
    approval: Approval | None = None

    def __and__(self, other: "Admission") -> "Admission":
        """Return what is said where both must let a version in."""
        refusal, waiting, notice = (
            "; and ".join(filter(None, (getattr(self, part), getattr(other, part)))) or None
            for part in ("refusal", "waiting", "notice")
        )
        return Admission(refusal, waiting, notice, self.approval or other.approval)


def admit(channel: Channel, version: str | None, context: Context) -> Admission:
    """Judge a version that is new to the channel. It is None while its adapter is unknown."""
    if version and (after := channel.spec.after) and after.monitor:
        judged = channel.peers.get(MONITOR)
        if worse := canary.why_worse(channel.node.address.key, version, judged, context):
            return Admission(f"monitor/{after.monitor} finds it worse: {worse}")
    stay = _by_its_stay(channel, version, context)
    if stay.refusal or stay.notice or MONITOR not in channel.node.manifests:
        return stay
    analysis = _by_its_canary(channel, version, context)
    return analysis if analysis.refusal or not stay.waiting else stay


def _by_its_canary(channel: Channel, version: str | None, context: Context) -> Admission:
    node, held = channel.node, channel.peers.get(BASELINE)
    monitor, baseline = (
        node.peers[MONITOR],
        held.version if isinstance(held, ChannelOutputs) else None,
    )
    judged = channel.peers.get(MONITOR)
    if baseline in (None, version):
        return Admission(notice=f"{monitor} has no other version to compare it with")
    if version is None:
        return Admission(waiting=f"for the verdict of {monitor}")
    spec, versions = node.manifest(MONITOR, MonitorSpec), (str(baseline), version)
    analysis = canary.judge(spec, node.address.key, versions, judged, context)
    if analysis.verdict == "worse":
        return Admission(f"{monitor} finds it worse: {analysis.detail}")
    said = "; ".join(
        dict.fromkeys([analysis.detail, *(each.message for each in analysis.problems)])
    )
    return Admission(
        waiting=f"for the verdict of {monitor}: {said}" if analysis.verdict == "undecided" else None
    )


def _by_its_stay(channel: Channel, version: str | None, context: Context) -> Admission:
    if (after := channel.spec.after) is None:
        return Admission()
    if context.purpose is Purpose.OFFLINE:
        return Admission(
            notice=f"`after` was not checked: the store knows what {after.channel} has held"
        )
    earlier = Address.of("channel", after.channel, channel.node.address.key)
    journal = Versions(context.store).journal(earlier)
    source = channel.upstream.get(AFTER)
    offered = channel.known(AFTER, ChannelOutputs) if source else None
    if source and source.is_waiting and not journal.has_held(version):
        return Admission(waiting=f"for {source.address}, which is waiting too")
    is_coming = bool(source) and (offered is None or version in (None, offered.version))
    if not (is_coming or (version and journal.has_held(version))):
        refusal = f"{after.channel} has never held {version or 'that version'}: take it there first"
        return Admission(refusal) if version else Admission()
    if after.hours is None:
        return Admission()
    needed, stay = timedelta(hours=after.hours), f"{after.hours:g} h in {after.channel}"
    if version and journal.longest_stay(version) >= needed:
        return Admission()
    if since := journal.since(version) if version else None:
        return Admission(waiting=f"until {stamp(since + needed)}, for {stay}")
    if is_coming:
        return Admission(waiting=f"until {stamp(now() + needed)} at the earliest, for {stay}")
    return Admission(waiting=f"for {stay}, which it has left too soon: take it back there")
