"""Whether an adapter's gates could have stopped its release. If not, it is as good as ungated."""

from collections.abc import Iterator, Sequence

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check, GateSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import AnyResource
from soupctl_reconcilers.outputs import GateOutputs


def require_declared(adapter: Address, spec: ReleaseSpec, checks: Sequence[Check]) -> None:
    """Raise unless `ungated` is set where it must be, and only where it may have an effect."""
    at = ("spec", "ungated")
    if not (checks or spec.ungated):
        remedy = "give it `gates`, or set `ungated: true` here"
        raise SoupError(f"{adapter} has no gates", remedy, field=at)
    if spec.ungated and any(
        check.can_block(None, None, is_a_share=check.range[0] < 0) for check in checks
    ):
        raise SoupError(f"{adapter} has gates that can fail", "remove `ungated`", field=at)


def objection(release: AnyResource) -> str | None:
    if release.spec.ungated or could_be_stopped(release):
        return None
    return "no blocking threshold of its adapter's gates applies and could fail"


def could_be_stopped(release: AnyResource) -> bool:
    return any(could_stop(release, role) for role in release.roles("gate"))


def could_stop(release: AnyResource, role: str) -> bool:
    """Until a gate is scored, any threshold counts that some baseline could make it fail."""
    spec, outputs = release.upstream[role].spec, release.known(role, GateOutputs)
    assert isinstance(spec, GateSpec)
    results = {result.name: result for result in outputs.checks} if outputs else {}
    return any(
        results[check.name].could_have_blocked(check) if check.name in results else check.may_block
        for check in spec.checks
    )


def lost_in_rounding(release: AnyResource) -> Iterator[str]:
    """A threshold on the gain alone would pass a file that has kept only a little of it."""
    form = release.spec.whole if release.spec.format == "merged-gguf" else None
    for role in (each for each in release.roles("gate") if each.endswith(f"/{form}")):
        gates = [release.known(each, GateOutputs) for each in (role.rpartition("/")[0], role)]
        exact, rounded = (gate.checks if gate and all(gates) else [] for gate in gates)
        for was, now in zip(exact, rounded, strict=True):
            gain, loss = was.value - was.base_value, was.value - now.value
            is_real = "minGainOverBase" in now.thresholds or (
                not was.versus_base.is_a_tie and gain * was.direction > 0
            )
            if is_real and now.severity != "warn" and loss * gain > gain**2 / 2:
                yield (
                    f"as `{form}`, `{now.name}` goes from {was.value:.4g} to {now.value:.4g}, "
                    "and so loses over half of its gain on the base: choose a finer `quantization`"
                )
