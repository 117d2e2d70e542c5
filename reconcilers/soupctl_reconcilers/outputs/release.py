"""The outputs of a Release."""

import re
from typing import Annotated

from pydantic import AfterValidator

from soupctl_crds.fields import Name
from soupctl_crds.identity import canonical, digest_bytes
from soupctl_crds.release import Format, Version
from soupctl_reconcilers.outputs.adapter import CONFIG, WEIGHTS
from soupctl_reconcilers.outputs.data import Content, Data


def is_file_name(name: str) -> bool:
    """It stays inside the folder that it is joined to, on every system."""
    return all(re.fullmatch(r"\w([\w.-]*\w)?", part, re.ASCII) for part in name.split("/"))


def holds_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".gguf"))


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

    format: Format | None = None
    """None for peft."""
    quantization: str | None = None
    converted_from: dict[str, str] | None = None

    @property
    def adapter_files(self) -> dict[str, str]:
        """As peft has them, whatever its format."""
        return self.converted_from or {name: self.files[name] for name in (CONFIG, WEIGHTS)}

    @property
    def weights(self) -> str:
        """What a withdrawal goes by."""
        return self.adapter_files[WEIGHTS]

    @property
    def weight_files(self) -> dict[str, str]:
        """What an erasure deletes."""
        return {name: digest for name, digest in self.files.items() if holds_weights(name)}

    def encoded(self) -> bytes:
        return canonical(self.plain())


class ReleaseOutputs(Content):
    digest: str
    """Of the seal, as the store keeps it."""
    seal: Seal
    destinations: list[str]

    def artifacts(self) -> dict[str, str]:
        return self.seal.files | {"the seal": self.digest}

    def brief(self) -> str:
        return f"{self.seal.version} in {', '.join(self.destinations)}"
