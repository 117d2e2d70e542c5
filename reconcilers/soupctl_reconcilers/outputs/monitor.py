"""The outputs of a Monitor. What it sees changes by the hour, so only `worse` is recorded."""

from soupctl_reconcilers.outputs.data import Outputs


class MonitorOutputs(Outputs):
    release: str
    reference: str
    """The dataset's address, or `gate`, or with `compare` the baseline channel's address."""
    worse: list[tuple[str, str]] | None = None
    """Each baseline version, with a candidate that was found worse than it."""

    def brief(self) -> str:
        against = "its gate's outputs" if self.reference == "gate" else self.reference
        return f"{self.release} against {against}"
