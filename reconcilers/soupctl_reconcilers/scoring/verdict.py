"""Readings against thresholds. It needs no model and no store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import Any, Literal

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_crds.rival import Rival
from soupctl_reconcilers.outputs.gate import (
    SIGNIFICANCE,
    Baseline,
    CheckResult,
    Comparison,
    Estimate,
    NamedRival,
    Readings,
    Sample,
)
from soupctl_reconcilers.scoring import scores
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.statistics import LEVEL, Scale, interval

Status = Literal["passed", "failed", "warned", "notApplicable", "error"]


class _NoIntervalError(Exception):
    pass


def judge(
    check: Check,
    file: str,
    sample: Sample,
    key: str,
    readings: Readings,
    baseline: Baseline | None,
    rival: str | None,
) -> CheckResult:
    status, detail = decide(check, readings, baseline)
    return CheckResult(
        **{name: getattr(readings, name) for name in Readings.model_fields},
        name=check.name,
        metric=check.metric,
        metric_version=readings.adapter_score.metric_version or 1,
        settings=_attested(scores.method(check, file)) or None,
        value=readings.adapter_score.value,
        interval=readings.adapter_score.interval,
        base_value=readings.base_score.value,
        status=status,
        detail=detail,
        thresholds=check.thresholds,
        confidence=check.confidence,
        severity=check.severity,
        lower_is_better=check.lower_is_better or None,
        sample=sample.model_copy(update={"rows": sample.rows or readings.adapter_score.rows}),
        key=key,
        rival=_named(check.rival, rival, readings) if check.rival and rival else None,
    )


def decide(check: Check, readings: Readings, baseline: Baseline | None) -> tuple[Status, str]:
    limits, score = _Thresholds(check, readings, baseline), readings.adapter_score
    remarks = [
        f"{each.unfinished:,} of the {who}'s {each.rows:,} answers "
        + (
            "were never given, and are not compared"
            if who == "rival"
            else "ended while still thinking"
        )
        for who, each in readings.scores.items()
        if each.unfinished
    ]
    if check.worst_slice is not None and not readings.groups:
        return "error", "its scorer returned no figures for `worstSlice` to apply to"
    try:
        failures = [
            *limits.levels(),
            *limits.against_base(),
            *limits.against_release(),
            *limits.against_rival(),
        ]
    except _NoIntervalError:
        return "error", "a single row has no interval for `confidence` to apply to"
    # A function's scores have no known worst, so an unfinished answer cannot be given it.
    unbounded = METRICS[check.metric].scale is Scale.ANY
    if not failures and score.unfinished and (unbounded or score.unfinished == score.rows):
        failures = ["unfinished answers cannot pass: raise `maxNewTokens`"]
    if failures and readings.trials:
        remarks.append("to judge it alone, score it on rows that did not choose it")
    skipped = check.max_drop_from_release is not None and baseline is None
    note = ["`maxDropFromRelease` does not apply: no earlier release is on record"] * skipped
    note += remarks
    if failures:
        status: Status = "warned" if check.severity == "warn" else "failed"
        return status, "; ".join([", and ".join(failures), *note])
    if skipped and len(check.thresholds) == 1:
        return "notApplicable", note[0]
    rival = [limits.beside("the rival", readings.rival_score)] if readings.rival_score else []
    return "passed", "; ".join([limits.beside("the base", readings.base_score), *rival, *note])


def require_in_range(check: Check) -> None:
    low, high = check.range
    for name in check.out_of_range:
        bound, span = check.thresholds[name], f"to {high:g}" if high < inf else "upwards"
        is_percentage = high == 1 and 1 < bound <= 100
        raise SoupError(
            f"`{name}` cannot be {bound:g}: `{check.metric}` runs from {low:g} {span}",
            f"write {bound / 100:g} for {bound:g}%" if is_percentage else "give one in that range",
        )


@dataclass(frozen=True)
class _Thresholds:
    """Each method yields the words for those that are not met."""

    check: Check
    readings: Readings
    baseline: Baseline | None

    def levels(self) -> Iterator[str]:
        check, score, way = self.check, self.readings.adapter_score, self.check.direction
        if check.min is not None and self._least(score, 1) < check.min:
            yield f"{self._shown(score, 1)} is below the minimum of {check.min:g}"
        if check.max is not None and self._least(score, -1) < -check.max:
            yield f"{self._shown(score, -1)} is above the maximum of {check.max:g}"
        if (floor := check.worst_slice) is not None:
            name, worst = min(self.readings.groups.items(), key=lambda g: self._least(g[1], way))
            if self._least(worst, way) < way * floor:
                yield f"`{name}` scores {self._shown(worst, way)}, which is worse than {floor:g}"

    def against_base(self) -> Iterator[str]:
        both = self.beside("the base", self.readings.base_score)
        if self.check.min_gain_over_base is not None:
            yield from islice(self._gains(both, self.check.min_gain_over_base), 1)
        yield from self._drop(both, self.readings.versus_base, self.check.max_drop_from_base)

    def against_release(self) -> Iterator[str]:
        score, versus = self.readings.release_score, self.readings.versus_release
        if self.baseline and self.check.max_drop_from_release is not None:
            assert score is not None
            assert versus is not None
            both = self.beside(name := f"release {self.baseline.version}", score)
            if versus.rows < score.rows:
                both = f"{versus.value:+.4g} on the {versus.rows:,} rows that are new to {name}"
            yield from self._drop(both, versus, self.check.max_drop_from_release)

    def against_rival(self) -> Iterator[str]:
        check, score, versus = self.check, self.readings.rival_score, self.readings.versus_rival
        gain, drop = check.min_gain_over_rival, check.max_drop_from_rival
        if not (score and versus) or (gain is None and drop is None):
            return
        both = self.beside("the rival", score)
        if versus.rows < score.rows:
            both = f"{versus.value:+.4g} on the {versus.rows:,} rows that are fair to both"
        if gain is not None:
            yield from self._gain(both, versus, gain)
        yield from self._drop(both, versus, drop)

    def beside(self, who: str, other: Estimate) -> str:
        return f"{self.readings.adapter_score.value:.4g} against {who}'s {other.value:.4g}"

    def _gains(self, both: str, wanted: float) -> Iterator[str]:
        readings, value = self.readings, self.readings.adapter_score.value
        yield from self._gain(both, readings.versus_base, wanted)
        if readings.commonest_score and readings.versus_commonest:
            both = self.beside("the commonest answer", readings.commonest_score)
            yield from self._gain(both, readings.versus_commonest, wanted)
        if versus := readings.versus_shuffled:
            what, value = (
                ("an accuracy of ", own.value) if (own := readings.accuracy) else ("", value)
            )
            both = f"{value:.4g} against {value - versus.value:.4g} for its own answers shuffled"
            yield from self._gain(what + both, versus, 0)

    def _gain(self, both: str, versus: Comparison, wanted: float) -> Iterator[str]:
        way = self.check.direction
        if way * versus.value <= 0 or self._least(versus, way) < wanted:
            yield f"{both} is no gain of {wanted:g} or more{self._sure}"
        elif versus.p_value > SIGNIFICANCE / (self.readings.trials or 1):
            odds = f"p = {versus.p_value:.2g} on {versus.rows:,} rows"
            odds += f", {versus.clusters:,} of them independent" if versus.clusters else ""
            odds += f"; about {n:,} rows would settle it" if (n := versus.rows_to_settle) else ""
            yield f"{both} is a gain that cannot be told from chance ({odds})"

    def _drop(self, both: str, versus: Estimate, allowed: float | None) -> Iterator[str]:
        if allowed is not None and self._least(versus, self.check.direction) < -allowed:
            verb = "cannot rule out" if self._level else "is"
            yield f"{both} {verb} a drop of more than {allowed:g}{self._sure}"

    def _least(self, found: Estimate, sign: int) -> float:
        """The least that `sign` times the value may be taken for."""
        if self._level is None:
            return sign * round(found.value, 12)
        if not (ends := interval(found, self._level, METRICS[self.check.metric].scale)):
            raise _NoIntervalError
        return min(sign * end for end in ends)

    def _shown(self, found: Estimate, sign: int) -> str:
        if self._level is None:
            return f"{found.value:.4g}"
        end = f"{'down' if sign > 0 else 'up'} to {sign * self._least(found, sign):.4g}"
        return f"{found.value:.4g} ({end}{self._sure})"

    @property
    def _level(self) -> float | None:
        """Among trials it is Bonferroni's, so that the interval holds for all of them at once."""
        if trials := self.readings.trials:
            return 1 - (1 - (self.check.confidence or LEVEL)) / trials
        return self.check.confidence

    @property
    def _sure(self) -> str:
        if self._level is None:
            return ""
        among = f" over all {trials:,} trials" if (trials := self.readings.trials) else ""
        return f" at {(self.check.confidence or LEVEL) * 100:g}% confidence{among}"


def _named(rival: Rival, key: str, readings: Readings) -> NamedRival:
    each, prices, cost = readings.scores["rival"].requests, rival.prices, None
    if prices and each and each.input_tokens and each.output_tokens is not None:
        cost = round(
            (each.input_tokens * prices.input + each.output_tokens * prices.output) / 1e3, 6
        )
    budget = rival.optimize.budget if rival.optimize else None
    return NamedRival(
        name=rival.name, key=key, examples=rival.examples or None, budget=budget, cost=cost
    )


def _attested(method: dict[str, Any]) -> dict[str, Any]:
    """Leave out the judge's address, which may be private."""
    settings = {key: value for key, value in method.items() if key != "metric"}
    if "judge" in settings:
        settings["judge"] = {k: v for k, v in settings["judge"].items() if k != "url"}
    return settings
