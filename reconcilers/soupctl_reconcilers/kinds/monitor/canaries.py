"""A Monitor with `compare`: a verdict on each release's candidate."""

from collections.abc import Iterator
from dataclasses import dataclass

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.monitor import Compare, MonitorSpec
from soupctl_reconcilers.contract import Catalog, Context, Finding, Node, Purpose, Resource, State
from soupctl_reconcilers.outputs import ChannelOutputs
from soupctl_reconcilers.outputs.monitor import MonitorOutputs
from soupctl_reconcilers.releases.channels.membership import monitor_of, releases_of
from soupctl_reconcilers.traffic import canary

Monitor = Resource[MonitorSpec, MonitorOutputs]


@dataclass(frozen=True)
class Facts:
    versions: tuple[str, str] | None
    """None unless the two channels hold two versions."""
    analysis: canary.Analysis
    worse: list[tuple[str, str]]
    """Those that the lock has, and this pair if it is found so."""


def nodes_of(
    address: Address, spec: MonitorSpec, compare: Compare, catalog: Catalog
) -> Iterator[Node[MonitorSpec]]:
    arms = {"baseline": compare.baseline, "candidate": compare.candidate}
    first, second = (
        releases_of(catalog.spec(Address.of("channel", c), ChannelSpec), catalog)
        for c in arms.values()
    )
    both = [name for name in first if name in second and spec.release in (None, name)]
    if spec.release and spec.release not in second:
        message = f"{compare.candidate} does not hold {spec.release}"
        raise SoupError(message, "name one that it holds", field=("spec", "release"))
    for name in [spec.release] if spec.release else both:
        peers = {role: Address.of("channel", channel, name) for role, channel in arms.items()}
        yield Node(monitor_of(address, spec, name), spec, peers=peers, stands_alone=True)


def gather(monitor: Monitor, context: Context) -> Facts:
    locked = monitor.prior.outputs if monitor.prior else None
    worse = list(locked.worse or ()) if locked else []
    held = (monitor.peers.get(role) for role in ("baseline", "candidate"))
    baseline, candidate = (
        each.version if isinstance(each, ChannelOutputs) else None for each in held
    )
    if not (baseline and candidate) or baseline == candidate:
        return Facts(
            None, canary.Analysis("undecided", "the channels do not hold two versions"), worse
        )
    versions, name = (baseline, candidate), monitor.node.peers["baseline"].key
    if context.purpose is Purpose.OFFLINE and versions not in worse:
        return Facts(versions, canary.Analysis("undecided", "its logs were not read"), worse)
    analysis = canary.judge(monitor.spec, name, versions, locked, context)
    return Facts(
        versions,
        analysis,
        [*worse, *[versions] * (analysis.verdict == "worse" and versions not in worse)],
    )


def findings(monitor: Monitor, facts: Facts) -> Iterator[Finding]:
    assert monitor.prior is not None
    if facts.worse != (monitor.prior.outputs.worse or []):
        remedy = "`soupctl apply` takes the canary's share to zero"
        yield Finding(State.DIVERGED, f"the candidate is worse: {facts.analysis.detail}", remedy)
    yield from (Finding(State.UNCHECKED, d.message, d.remedy) for d in facts.analysis.problems)


def outputs(monitor: Monitor, facts: Facts) -> MonitorOutputs:
    baseline = monitor.node.peers["baseline"]
    return MonitorOutputs(
        release=f"release/{baseline.key}", reference=baseline, worse=facts.worse or None
    )
