"""The outputs of a Gate, which a release attests as they are."""

from typing import Literal

from soupctl_reconcilers.outputs.data import Data, Outputs


class Score(Data):
    """One model's result on one set of rows. It knows nothing of thresholds."""

    value: float
    evidence: str
    """The blob with every row's prompt, output and score. It never leaves the store."""
    environment: str
    device: str
    precision: str
    derived_from: list[str]
    """The snapshots and the adapter behind it, for `gc --purge`."""


class Sample(Data):
    """The rows that a check scores."""

    chosen_from: str
    """A digest of all that decides the choice, so that it need not be made again."""
    digest: str
    rows: int
    overlap: int
    """Rows left out because the adapter was trained on their prompts."""


class CheckResult(Data):
    name: str
    metric: str
    metric_version: int
    value: float
    base_value: float
    status: Literal["passed", "failed", "warned", "notApplicable", "error"]
    detail: str
    thresholds: dict[str, float]
    sample: Sample
    key: str
    """Names the measurement in the store."""
    adapter_score: Score
    base_score: Score

    @property
    def required(self) -> str:
        return ", ".join(f"{name} {bound:g}" for name, bound in sorted(self.thresholds.items()))

    @property
    def blocks(self) -> bool:
        return self.status in ("failed", "error")


class GateOutputs(Outputs):
    passed: bool
    checks: list[CheckResult]

    def artifacts(self) -> dict[str, str]:
        return {
            f"{who} evidence for `{check.name}`": score.evidence
            for check in self.checks
            for who, score in (("adapter", check.adapter_score), ("base", check.base_score))
        }

    def objection(self) -> str | None:
        failures = [f"check `{c.name}` failed: {c.detail}" for c in self.checks if c.blocks]
        return "; ".join(failures) or None

    def brief(self) -> str:
        return ", ".join(f"{c.name} {c.value:.4g} (base {c.base_value:.4g})" for c in self.checks)
