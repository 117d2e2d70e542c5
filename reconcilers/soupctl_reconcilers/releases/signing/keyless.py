"""Signatures by an identity that Sigstore certifies and logs. This is the home of its client."""

import json
import logging
import os
import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from urllib.parse import urljoin

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from sigstore import dsse, oidc
from sigstore.errors import Error, VerificationError
from sigstore.models import Bundle, ClientTrustConfig
from sigstore.sign import Signer as Session
from sigstore.sign import SigningContext
from sigstore.verify import Verifier, policy

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.clients.http import post_json
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases.signing import trust
from soupctl_reconcilers.releases.signing.bundles import (
    BadBundleError,
    SignStatement,
    VerifyBundle,
)

TOKEN = "SIGSTORE_ID_TOKEN"
_logins: dict[str, oidc.IdentityToken] = {}

logging.getLogger("sigstore").addHandler(logging.NullHandler())


def signer_for(signer: Signer) -> SignStatement:
    """Take a fresh token, since one from before training has long expired."""
    with _errors("read Sigstore's trust root"):
        config = trust.for_signing(signer)
        context = SigningContext.from_trust_config(config)
    with _errors("get an identity token"):
        token = _token(config)
    with _errors("get a signing certificate", token):
        certificate = _certificate_for(token, config)
    try:
        _identity(signer).verify(certificate)
    except VerificationError:
        _logins.clear()
        found = f"{_subject(certificate)} ({token.federated_issuer})"
        raise SoupError(
            f"the identity token is for {found}, but the release is signed by {signer.label}",
            "run it as that identity, correct `sign.keyless`, or use `apply --no-release`",
        ) from None

    @cache
    def session() -> Session:
        return Session(token, context)

    def sign(statement: bytes) -> bytes:
        with _errors("sign through Sigstore", token):
            return session().sign_dsse(dsse.Statement(statement)).to_json().encode()

    return sign


def verifier_for(signer: Signer) -> VerifyBundle:
    """It asks no log: a bundle carries its own proof of being in the log."""
    with _errors("read Sigstore's trust root"):
        verifier = Verifier(trusted_root=trust.for_verifying(signer).trusted_root)

    def open_bundle(bundle: bytes) -> tuple[str, bytes]:
        try:
            return verifier.verify_dsse(Bundle.from_json(bundle), _identity(signer))
        except (Error, x509.ExtensionNotFound, x509.InvalidVersion) as error:
            raise BadBundleError(f"was not signed by {signer.label}: {_cause(error)}") from None

    return open_bundle


def _certificate_for(token: oidc.IdentityToken, config: ClientTrustConfig) -> x509.Certificate:
    """Only the certificate authority knows which identity a token amounts to.

    sigstore-python shows its certificate only once it has signed and logged something, so one is
    asked for here, by Fulcio's own API, for a key that is thrown away.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    body = {"certificateSigningRequest": b64encode(request.public_bytes(Encoding.PEM)).decode()}
    url = urljoin(config.signing_config.get_fulcio().url, "/api/v2/signingCert")
    reply = json.loads(post_json(url, body, retries=3, timeout=60, key=str(token)))
    chain = reply["signedCertificateEmbeddedSct"]["chain"]["certificates"]
    return x509.load_pem_x509_certificate(chain[0].encode())


def _identity(signer: Signer) -> policy.Identity:
    if not (signer.identity and signer.issuer):  # The client takes no issuer to mean any.
        raise SoupError("a keyless signer needs an identity and an issuer", "give both")
    return policy.Identity(identity=signer.identity, issuer=signer.issuer)


def _token(config: ClientTrustConfig) -> oidc.IdentityToken:
    if ambient := os.environ.get(TOKEN, "").strip() or oidc.detect_credential():
        return oidc.IdentityToken(ambient)
    if not (sys.stdin and sys.stdin.isatty()):
        raise SoupError(
            "there is no CI identity to sign with, and no terminal to log in on",
            f"give the job one (on GitHub, `id-token: write`), set {TOKEN}, or use "
            "`apply --no-release`",
        )
    provider = config.signing_config.get_oidc_url()
    if provider not in _logins or not _logins[provider].in_validity_period():
        with redirect_stdout(sys.stderr):
            _logins[provider] = oidc.Issuer(provider).identity_token()
    return _logins[provider]


def _subject(certificate: x509.Certificate) -> str:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return ", ".join(str(name.value) for name in names)


@contextmanager
def _errors(doing: str, token: object = None) -> Iterator[None]:
    try:
        yield
    except SoupError:
        raise
    except Exception as error:  # Its clients share no base class.
        cause = _cause(error).replace(str(token), "[token]") if token else _cause(error)
        remedy = "check the network, the job's identity and any trust config, then try again"
        raise SoupError(f"cannot {doing}: {cause}", remedy) from None


def _cause(error: BaseException) -> str:
    return (str(error) or str(error.__cause__ or "") or type(error).__name__).splitlines()[0]
