"""The outputs of a Channel. Times and sequence numbers are in the store's journal instead."""

from soupctl_crds.refusals import Code, Refusal
from soupctl_reconcilers.outputs.data import Data, Outputs
from soupctl_reconcilers.outputs.release import Seal, Signer


class Approval(Data):
    """The merged pull request that moved a channel, and who approved it, by their logins."""

    pull_request: str
    commit: str
    author: str
    approvers: list[str]


class ChannelOutputs(Outputs):
    seal: Seal | None = None
    """Of the version that it holds, if it holds one."""
    destinations: list[str]
    signer: Signer
    """Of the pointer, which need not be that of the version."""

    withdrawn: list[str] = []
    """The versions of the release that its pointer gives as withdrawn."""
    emptied: str | None = None
    """Why it holds nothing, though its manifest names a version."""

    def objection(self) -> Refusal | None:
        why = (self.emptied or "").removesuffix(".")
        detail = f"{why}; it holds nothing until it names another version"
        return Refusal(Code.WITHDRAWN, detail) if self.emptied else None

    @property
    def version(self) -> str | None:
        return self.seal.version if self.seal else None

    def brief(self) -> str:
        return self.version or "nothing"
