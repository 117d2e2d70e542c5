"""A channel's pointer: an in-toto statement of which version of a release it holds."""

from typing import Self

from pydantic import Field

from soupctl_crds.fields import Name
from soupctl_crds.identity import digest_bytes
from soupctl_crds.release import Version
from soupctl_reconcilers.outputs import Data, Seal
from soupctl_reconcilers.outputs.channel import Approval
from soupctl_reconcilers.releases import layout


class Pointer(Data):
    name: Name
    channel: Name
    version: Version | None = None
    """None once the release has left the channel."""
    content: str | None = None
    """The digest of that version's `model.sig`, which in turn lists its other files."""
    sequence: int = Field(ge=1, lt=2**53)
    signed_at: str
    withdrawn: list[str] = []
    approval: Approval | None = None
    """Of the move that first brought this version in, if the channel required one."""

    def names(self, seal: Seal | None) -> bool:
        return (self.version, self.content) == target(seal)

    def says_the_same_as(self, other: Self) -> bool:
        whenever = {"sequence", "signed_at"}
        return self.model_dump(exclude=whenever) == other.model_dump(exclude=whenever)

    def statement(self, seal: Seal | None) -> bytes:
        """Its subjects are the version's files, so that cosign can check it against any of them."""
        from soupctl_reconcilers.releases.signing import bundles

        about = seal.files if seal else {self.name: digest_bytes(b"")}
        return bundles.statement(layout.POINTER_TYPE, about, self.plain())


def target(seal: Seal | None) -> tuple[str | None, str | None]:
    """Return the version and the content of a pointer to this seal."""
    return (seal.version, seal.files[layout.SIGNATURE]) if seal else (None, None)
