"""The outputs of a Release."""

from soupctl_crds.identity import canonical
from soupctl_reconcilers.outputs.data import Data, Outputs


class Seal(Data):
    """A signed release, wherever its copies are."""

    name: str
    version: str
    adapter: str
    files: dict[str, str]
    public_key: str
    """The PEM that it verifies with, whatever key the manifest names later."""
    keeps: list[str]
    """The build record and the evidence, which `gc` keeps for as long as the release."""

    def encoded(self) -> bytes:
        return canonical(self.plain())


class ReleaseOutputs(Outputs):
    digest: str
    """Of the seal, as the store keeps it."""
    seal: Seal
    destinations: list[str]

    def artifacts(self) -> dict[str, str]:
        return self.seal.files | {"the seal": self.digest}

    def brief(self) -> str:
        return f"{self.seal.version} in {', '.join(self.destinations)}"
