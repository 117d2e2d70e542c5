"""The outputs of a Server. What a probe has recorded is in the servers' folder instead."""

from soupctl_reconcilers.outputs.data import Outputs
from soupctl_reconcilers.outputs.release import Seal


class ServerOutputs(Outputs):
    seal: Seal | None = None
    """Of the version that answers to the stable name, if one does."""
    replicas: int
    canary: Seal | None = None
    percent: int | None = None
    """The canary's share."""

    def brief(self) -> str:
        beside = f" with {self.canary.version} at {self.percent}%" if self.canary else ""
        return self.seal.version + beside if self.seal else "nothing"
