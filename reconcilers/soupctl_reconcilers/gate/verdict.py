"""Scores against thresholds. No model is needed for this."""

from soupctl_crds.gate import Check
from soupctl_reconcilers.gate.metrics import METRICS
from soupctl_reconcilers.outputs import CheckResult, GateOutputs, Sample, Score

_ROUNDING = 12  # So that 0.9 - 0.8 is a gain of 0.1.


def judge(check: Check, sample: Sample, key: str, adapter: Score, base: Score) -> CheckResult:
    metric, value = METRICS[check.metric], adapter.value
    gain = round((value - base.value) * (1 if metric.higher_is_better else -1), _ROUNDING)
    against_base = f"{value:.4g} against the base's {base.value:.4g}"
    thresholds = {
        "min": check.min,
        "max": check.max,
        "minGainOverBase": check.min_gain_over_base,
        "maxDropFromBase": check.max_drop_from_base,
    }
    failures = []
    if check.min is not None and value < check.min:
        failures.append(f"{value:.4g} is below the minimum of {check.min:g}")
    if check.max is not None and value > check.max:
        failures.append(f"{value:.4g} is above the maximum of {check.max:g}")
    if check.min_gain_over_base is not None and (gain < check.min_gain_over_base or gain <= 0):
        failures.append(f"{against_base} is no gain of {check.min_gain_over_base:g} or more")
    if check.max_drop_from_base is not None and -gain > check.max_drop_from_base:
        failures.append(f"{against_base} is a drop of more than {check.max_drop_from_base:g}")
    return CheckResult(
        name=check.name,
        metric=check.metric,
        metric_version=metric.version,
        value=value,
        base_value=base.value,
        status="failed" if failures else "passed",
        detail=", and ".join(failures) or against_base,
        thresholds={name: bound for name, bound in thresholds.items() if bound is not None},
        sample=sample,
        key=key,
        adapter_score=adapter,
        base_score=base,
    )


def verdict(results: list[CheckResult]) -> GateOutputs:
    in_order = sorted(results, key=lambda result: result.name)
    return GateOutputs(passed=not any(result.blocks for result in results), checks=in_order)
