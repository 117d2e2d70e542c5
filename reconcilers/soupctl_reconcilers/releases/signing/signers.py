"""From a declared signer to the means of signing and checking. Libraries load on first use."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import Sign
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.outputs.release import Signer

if TYPE_CHECKING:
    from soupctl_reconcilers.releases.signing.bundles import SignStatement, VerifyBundle

_TRUST_CONFIG = "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json"


def read(sign: Sign, folder: Path) -> Signer:
    """Return the signer with its files read in. Errors name a field inside `sign`."""
    if keyless := sign.keyless:
        trust = _trust_config(folder, keyless.trust_config) if keyless.trust_config else None
        return Signer(identity=keyless.identity, issuer=keyless.issuer, trust_config=trust)
    from soupctl_reconcilers.releases.signing import keys

    assert sign.public_key is not None
    try:
        key = keys.read_public(folder / sign.public_key, sign.public_key)
    except SoupError as error:
        raise error.at(("publicKey",)) from None
    return Signer(public_key=keys.pem_of(key))


def signer_for(signer: Signer, root: Path) -> "SignStatement":
    """Raise unless this machine can sign as that signer now."""
    from soupctl_reconcilers.releases.signing import bundles, keys

    try:
        if signer.public_key:
            public = keys.parse_public(signer.public_key.encode(), "the signer's key")
            return partial(bundles.sign_with_key, keys.find_private(public, root))
        require_extra("cloud", "keyless signing")
        from soupctl_reconcilers.releases.signing import keyless

        return keyless.signer_for(signer)
    except SoupError as error:
        raise error.at(("spec", "sign", "publicKey" if signer.public_key else "keyless")) from None


def has_key(signer: Signer, root: Path) -> bool:
    """An identity needs none."""
    try:
        return not signer.public_key or bool(signer_for(signer, root))
    except SoupError:
        return False


def verifier_for(signer: Signer) -> "VerifyBundle":
    from soupctl_reconcilers.releases.signing import bundles, keys

    if signer.public_key:
        public = keys.parse_public(signer.public_key.encode(), "the signer's key")
        return partial(bundles.open_with_key, public)
    require_extra("cloud", "checking a keyless signature")
    from soupctl_reconcilers.releases.signing import keyless

    return keyless.verifier_for(signer)


def _trust_config(folder: Path, name: str) -> str:
    remedy = "name the instance's ClientTrustConfig, with its `trustedRoot` and `signingConfig`"
    field = ("keyless", "trustConfig")
    if not (folder / name).is_file():
        raise SoupError(f"there is no trust config at {name}", remedy, field=field)
    try:
        config = json.loads((folder / name).read_bytes())
    except (ValueError, RecursionError):
        config = None
    if not isinstance(config, dict) or config.get("mediaType") != _TRUST_CONFIG:
        raise SoupError(f"{name} is not a Sigstore trust config", remedy, field=field)
    return json.dumps(config, sort_keys=True, separators=(",", ":"))
