"""Checks the notice of a withdrawal, which stands beside the versions."""

from collections.abc import Sequence

from pydantic import ValidationError

from soupctl_reconcilers.outputs import Withdrawal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.layout import notice_names
from soupctl_reconcilers.releases.verification.statements import RejectedError, signed_by


def read_notice(bundle: bytes | None, signers: Sequence[Signer]) -> Withdrawal | None:
    """Return the notice, if one of these signed it."""
    try:
        statement, _ = signed_by(signers, bundle or b"", layout.NOTICE_TYPE)
        return Withdrawal.model_validate(statement.get("predicate"))
    except (RejectedError, ValidationError):
        return None


def require_no_notice(
    home: Destination | None, version: str | None, weights: str | None, signers: Sequence[Signer]
) -> None:
    """One that cannot be checked rejects too: its signer may be newer than the consumer's key."""
    for name in notice_names(version, weights):
        if home and (bundle := home.statement(layout.WITHDRAWN, name)) is not None:
            if (notice := read_notice(bundle, signers)) and notice.covers(
                notice.name, version, weights
            ):
                raise RejectedError(notice.explain(notice.name, version))
            label = home.statement_label(layout.WITHDRAWN, name)
            raise RejectedError(f"{label} says that it is withdrawn, but does not verify")
