"""A builder's signature on a record in the store, which says what the record is filed under.

So a good record counts for nothing under another identity, or as the score of other weights.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.store.builds import SIGNATURES
from soupctl_reconcilers.store.store import BlobError

if TYPE_CHECKING:
    from soupctl_reconcilers.releases.signing.bundles import SignStatement

KEY = "SOUPCTL_BUILDER_KEY"


def signer(context: Context) -> "SignStatement":
    """Raise unless this machine is one of the builders."""
    from soupctl_reconcilers.releases.signing import bundles, keys

    for builder in sorted(context.builders, key=lambda builder: builder.public_key is None):
        with suppress(SoupError):
            if builder.public_key is None:
                return signers.signer_for(builder, context.root)
            public = keys.parse_public(builder.public_key.encode(), "a builder's key")
            return partial(bundles.sign_with_key, keys.find_private(public, context.root, KEY))
    raise SoupError(
        "this machine can sign as none of the Workspace's `builders`",
        f"set {KEY} to a listed builder's private key or its path, or run under a listed identity",
    )


def endorse(records: Mapping[str, str | None], context: Context) -> None:
    """Sign each record as filed under its key. With no key, it can be sealed but not reused."""
    if not (context.builders and records):
        return
    from soupctl_reconcilers.releases.signing import bundles

    sign, store = signer(context), context.store
    for record, key in records.items():
        statement = bundles.statement(layout.ENDORSEMENT_TYPE, {"record": record}, {"key": key})
        store.append(SIGNATURES, record, store.put(sign(statement)))


def is_trusted(record: str, key: str | None, context: Context) -> bool:
    """With no key, it will do under any."""
    if not context.builders or (key and context.scored.get(record) == key):
        return True
    from soupctl_reconcilers.releases.signing import bundles
    from soupctl_reconcilers.releases.verification.statements import RejectedError, signed_by

    for digest in context.store.listed(SIGNATURES, record):
        with suppress(BlobError, RejectedError):
            bundle = context.store.read(digest)
            statement, _ = signed_by(context.builders, bundle, layout.ENDORSEMENT_TYPE)
            is_about_it = statement["subject"] == bundles.subjects({"record": record})
            if is_about_it and key in (None, statement["predicate"]["key"]):
                return True
    return False
