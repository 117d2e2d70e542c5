"""The outputs of a Monitor. What it sees changes by the hour, so none of that is recorded."""

from soupctl_reconcilers.outputs.data import Outputs


class MonitorOutputs(Outputs):
    release: str
    reference: str
    """The dataset's address, or `gate`."""

    def brief(self) -> str:
        against = "its gate's outputs" if self.reference == "gate" else self.reference
        return f"{self.release} against {against}"
