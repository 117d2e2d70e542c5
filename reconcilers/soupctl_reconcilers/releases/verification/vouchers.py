"""A later signer's word that one version, as an earlier signer sealed it, is genuine."""

from collections.abc import Sequence
from typing import Self

from pydantic import ValidationError

from soupctl_reconcilers.outputs import Data, Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.signing import bundles
from soupctl_reconcilers.releases.verification.statements import RejectedError, signed_by


class Voucher(Data):
    name: str
    version: str
    content: str
    """The digest of its `model.sig`, which in turn lists its other files."""
    signer: Signer
    """Who signed those."""

    @classmethod
    def of(cls, seal: Seal) -> Self:
        content = seal.files[layout.SIGNATURE]
        return cls(name=seal.name, version=seal.version, content=content, signer=seal.signer)

    def statement(self, seal: Seal) -> bytes:
        return bundles.statement(layout.VOUCHER_TYPE, seal.files, self.plain())


def read_voucher(
    home: Destination, version: str, trusted: Sequence[Signer]
) -> tuple[Voucher, Signer] | None:
    """Return the voucher that stands there with who signed it, if that is one of these."""
    try:
        bundle = home.statement(layout.VOUCHED, version) or b""
        statement, signer = signed_by(trusted, bundle, layout.VOUCHER_TYPE)
        return Voucher.model_validate(statement.get("predicate")), signer
    except (RejectedError, ValidationError):
        return None
