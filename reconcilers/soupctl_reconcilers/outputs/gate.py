"""The outputs of a Gate, which a release attests as they are: aggregates, and never a row."""

from math import ceil, log10
from typing import Any, Literal

from soupctl_crds.gate import Check
from soupctl_crds.identity import digest_json
from soupctl_crds.metrics import TRAITS
from soupctl_crds.refusals import Code, Refusal
from soupctl_reconcilers.outputs.data import Data, Outputs

Interval = tuple[float, float]
SIGNIFICANCE = 0.05
"""Two-sided, so that equal models pass a gain check half as often as this."""
_POWER = 1.96 + 0.84
"""In standard errors: a difference of this size is significant four times in five."""


class Estimate(Data):
    """A mean over rows, with all that an interval at any other level is made from."""

    value: float
    rows: int
    interval: Interval | None = None
    """At 95%. One row has none, unless it is `binary`."""
    standard_error: float | None = None
    binary: bool = False
    """Every row scored 0 or 1."""
    clusters: int | None = None
    """How many of the rows are independent, where some are copies or belong to one group."""


class Recall(Estimate):
    """The share of one class's rows that got its label."""

    precision: float | None = None
    """None if no row was given its label."""
    taken_for: dict[str, int] = {}
    """How many of its rows got each other label. The rest of its misses got no known label."""

    @property
    def confusions(self) -> list[tuple[str, int]]:
        return sorted(self.taken_for.items(), key=lambda pair: (-pair[1], pair[0]))

    @property
    def unlabelled(self) -> int:
        return round(self.rows * (1 - self.value)) - sum(self.taken_for.values())


class Requests(Data):
    """What an endpoint's requests took. Tokens are means, and None unless it counted them all."""

    count: int
    median_seconds: float
    p95_seconds: float
    input_tokens: float | None = None
    output_tokens: float | None = None


class Score(Estimate):
    """One model's result on one set of rows. It knows nothing of thresholds."""

    parts: dict[str, Estimate] | None = None
    """The metric's own breakdown."""
    evidence: str
    """The blob with every row's prompt, output and score. It never leaves the store."""
    environment: str
    device: str
    precision: str
    derived_from: list[str]
    """The snapshots and the adapter behind it, for `gc --purge`."""
    metric_version: int | None = None
    """None stands for 1."""
    loaded: dict[str, str] | None = None
    """The digest of each workspace file that its scorer loaded."""
    shares: bool | None = None
    """Its metric has no bounds, but every row scored from 0 to 1."""
    unfinished: int | None = None
    """The rows whose answer ended while still thinking. Each has the worst score."""
    direction: int | None = None
    """With `unfinished`: 1 if the worst is the lowest, and -1 if the highest."""
    answers: str | None = None
    """The key under which the store keeps the model's answer to each row."""
    requests: Requests | None = None


class Comparison(Estimate):
    """The adapter's score less another model's, paired row by row."""

    higher: int
    lower: int
    """The rows on which the adapter scores higher, and lower."""
    p_value: float
    """How often two equal models would differ by as much, in either direction."""

    @property
    def is_a_tie(self) -> bool:
        return self.p_value > SIGNIFICANCE

    @property
    def rows_to_settle(self) -> int | None:
        """Return how many rows would, four times in five, prove a difference as large as this."""
        if not (self.is_a_tie and self.standard_error and abs(self.value) > 1e-9):
            return None
        rows = max(self.rows * (_POWER * self.standard_error / self.value) ** 2, 1.5 * self.rows)
        step = 10 ** max(0, int(log10(rows)) - 1)
        return int(ceil(rows / step) * step)


class Sample(Data):
    """The rows that a check scores."""

    chosen_from: str
    """A digest of all that decides the choice, so that it need not be made again."""
    digest: str
    rows: int
    overlap: int
    """Rows left out because the adapter has seen them."""


class Readings(Data):
    """All that thresholds are held against, so that the lock alone can be judged again."""

    adapter_score: Score
    base_score: Score
    versus_base: Comparison
    release_score: Score | None = None
    versus_release: Comparison | None = None
    commonest_score: Score | None = None
    """That of always giving the commonest training answer, where answers repeat."""
    versus_commonest: Comparison | None = None
    rival_score: Score | None = None
    versus_rival: Comparison | None = None
    versus_shuffled: Comparison | None = None
    """Against the adapter's own answers, each given to other rows."""
    trials: int | None = None
    """How many builds it was one of, if several were tried on these rows."""
    slice_by: str | None = None
    slices: dict[str, Estimate] | None = None
    accuracy: Estimate | None = None
    classes: dict[str, Recall] | None = None
    """These two are the adapter's, for `classification`."""

    @property
    def scores(self) -> dict[str, Score]:
        others = {who: score for who, (score, _) in self.comparisons.items()}
        return {"adapter": self.adapter_score, **others}

    @property
    def comparisons(self) -> dict[str, tuple[Score, Comparison]]:
        """Return each other model's score, with the adapter's difference from it."""
        pairs = {
            "base": (self.base_score, self.versus_base),
            "release": (self.release_score, self.versus_release),
            "rival": (self.rival_score, self.versus_rival),
            "commonest answer": (self.commonest_score, self.versus_commonest),
        }
        return {who: (score, gap) for who, (score, gap) in pairs.items() if score and gap}

    @property
    def groups(self) -> dict[str, Estimate]:
        """The slices and the metric's own parts, by a name fit for messages."""
        slices = {f"{self.slice_by}={name}": each for name, each in (self.slices or {}).items()}
        own = {**(self.adapter_score.parts or {}), **(self.classes or {})}
        return dict(sorted((slices | own).items()))


class NamedRival(Data):
    """All that a release says of a rival besides its score: never its address or its prompt."""

    name: str
    key: str | None = None
    """A digest of who it is and how it is prompted. A release has none, lest it be guessed."""
    examples: int | None = None
    budget: int | None = None
    """Of the search for its prompt."""
    cost: float | None = None
    """For a thousand requests, in the currency of its `prices`."""


class CheckResult(Readings):
    name: str
    metric: str
    metric_version: int
    settings: dict[str, Any] | None = None
    """What else decides the scores, such as a judge's model and prompt, or a scorer's digest."""
    value: float
    interval: Interval | None = None
    """At 95%, whatever the `confidence`."""
    base_value: float
    status: Literal["passed", "failed", "warned", "notApplicable", "error"]
    detail: str
    thresholds: dict[str, float]
    confidence: float | None = None
    severity: Literal["block", "warn"] = "block"
    lower_is_better: bool | None = None
    """Where the manifest says so, and not the metric."""
    sample: Sample
    key: str
    """Names the measurement in the store."""
    rival: NamedRival | None = None

    @property
    def direction(self) -> int:
        return -1 if self.lower_is_better or TRAITS[self.metric].lower_is_better else 1

    @property
    def required(self) -> str:
        bounds = ", ".join(f"{name} {bound:g}" for name, bound in sorted(self.thresholds.items()))
        sure = f" with {self.confidence * 100:g}% confidence" if self.confidence else ""
        among = f", as one of {self.trials:,} trials" if self.trials else ""
        return bounds + sure + among + (" (warns only)" if self.severity == "warn" else "")

    def could_have_blocked(self, check: Check) -> bool:
        """Return whether any adapter could have failed a blocking threshold on these rows."""
        release, rival = (s.value if s else None for s in (self.release_score, self.rival_score))
        are_shares = all(score.binary or score.shares for score in self.scores.values())
        is_a_share = are_shares and check.range[0] < 0
        return check.can_block(self.base_value, release, rival, is_a_share=is_a_share)

    @property
    def blocks(self) -> bool:
        return self.status in ("failed", "error")


class Baseline(Data):
    """The published adapter that `maxDropFromRelease` compares with."""

    release: str
    version: str
    adapter: str
    config: str
    weights: str
    """The digests of its two files."""
    model: str | None = None
    """The digest of its base, unless neither the lock nor the store tells."""


_OUT = "it is out of the race, and not scored"


class GateOutputs(Outputs):
    passed: bool
    checks: list[CheckResult]
    """There are none for a trial that its race has stopped."""
    baseline: Baseline | None = None
    channel_baselines: dict[str, Baseline] | None = None
    """For the checks that compare `against` a channel, by its name."""

    def baseline_in(self, channel: str | None) -> Baseline | None:
        return (self.channel_baselines or {}).get(channel) if channel else self.baseline

    def results(self) -> list[CheckResult]:
        return self.checks

    def artifacts(self) -> dict[str, str]:
        return {
            f"{who} evidence for `{check.name}`": score.evidence
            for check in self.checks
            for who, score in check.scores.items()
        }

    def records(self) -> dict[str, str | None]:
        compared = (score for check in self.checks for score in check.scores.values())
        own = {digest_json(check.adapter_score.plain()): check.key for check in self.checks}
        return {**dict.fromkeys(digest_json(score.plain()) for score in compared), **own}

    def objection(self) -> Refusal | None:
        if not self.checks:
            return Refusal(Code.CHECK_FAILED, _OUT)
        failures = [f"check `{c.name}` failed: {c.detail}" for c in self.checks if c.blocks]
        return Refusal(Code.CHECK_FAILED, "; ".join(failures)) if failures else None

    def brief(self) -> str:
        scores = (
            f"{c.name} {c.value:.4g} (base {c.base_value:.4g}{_remarks(c)})" for c in self.checks
        )
        return ", ".join(scores) or _OUT


def _remarks(check: CheckResult) -> str:
    unfinished = check.adapter_score.unfinished
    rival = f", rival {check.rival_score.value:.4g}" if check.rival_score else ""
    warned = ", warned" if check.status == "warned" else ""
    return rival + warned + (f", {unfinished} unfinished" if unfinished else "")
