"""The outputs of a Server. What a probe has recorded is in the servers' folder instead."""

from soupctl_reconcilers.outputs.data import Outputs
from soupctl_reconcilers.outputs.release import Seal


class ServerOutputs(Outputs):
    seal: Seal | None = None
    """Of the version that answers to the stable name, if one does."""
    replicas: int

    def brief(self) -> str:
        return self.seal.version if self.seal else "nothing"
