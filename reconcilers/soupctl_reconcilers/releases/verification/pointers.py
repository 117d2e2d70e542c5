"""Checks a channel's pointer, which is signed apart from the version that it names."""

from collections.abc import Sequence

from pydantic import ValidationError

from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.releases.verification.statements import RejectedError, signed_by


def read_pointer(
    bundle: bytes, name: str, channel: str, signers: Sequence[Signer]
) -> tuple[Pointer, Signer]:
    """A rejection's words follow the pointer's label."""
    statement, signer = signed_by(signers, bundle, layout.POINTER_TYPE)
    try:
        pointer = Pointer.model_validate(statement.get("predicate"))
    except ValidationError:
        raise RejectedError("is signed, but malformed") from None
    if (pointer.name, pointer.channel) != (name, channel):
        found = f"{pointer.name} in {pointer.channel}"
        raise RejectedError(f"is the pointer of {found}, not of {name} in {channel}")
    return pointer, signer
