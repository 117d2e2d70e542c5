"""The outputs of a Channel. Times and sequence numbers are in the store's journal instead."""

from soupctl_reconcilers.outputs.data import Outputs
from soupctl_reconcilers.outputs.release import Seal, Signer


class ChannelOutputs(Outputs):
    seal: Seal | None = None
    """Of the version that it holds, if it holds one."""
    destinations: list[str]
    signer: Signer
    """Of the pointer, which need not be that of the version."""

    @property
    def version(self) -> str | None:
        return self.seal.version if self.seal else None

    def brief(self) -> str:
        return self.version or "nothing"
