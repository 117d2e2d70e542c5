"""The outputs of a Release."""

import re
from typing import Annotated

from pydantic import AfterValidator

from soupctl_crds.fields import Name
from soupctl_crds.identity import canonical, digest_bytes
from soupctl_crds.release import Version
from soupctl_reconcilers.outputs.adapter import WEIGHTS
from soupctl_reconcilers.outputs.data import Data, Outputs


def is_file_name(name: str) -> bool:
    """It stays inside the folder that it is joined to, on every system."""
    return all(re.fullmatch(r"\w([\w.-]*\w)?", part, re.ASCII) for part in name.split("/"))


def _file_name(name: str) -> str:
    if not is_file_name(name):
        raise ValueError("this cannot be a file of a release")
    return name


class Signer(Data):
    """All that it takes to check a signature: a public key, or an identity and its issuer."""

    public_key: str | None = None
    """As PEM."""
    identity: str | None = None
    issuer: str | None = None
    trust_config: str | None = None
    """A private Sigstore's ClientTrustConfig, as JSON."""

    @property
    def label(self) -> str:
        if self.public_key:
            return digest_bytes(self.public_key.encode())
        return f"{self.identity} ({self.issuer})"


class Seal(Data):
    """A signed release, wherever its copies are."""

    name: Name
    version: Version
    adapter: str
    files: dict[Annotated[str, AfterValidator(_file_name)], str]
    signer: Signer
    """Whom it verifies against, whatever signer the manifest names later."""
    keeps: list[str]
    """The build record and the evidence, which `gc` keeps for as long as the release."""
    waived: list[str] = []
    """The resources for whose licences it attests a waiver."""

    @property
    def weights(self) -> str:
        return self.files[WEIGHTS]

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
