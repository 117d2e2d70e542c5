"""In-toto statements in DSSE envelopes in Sigstore bundles.

sigstore-python deals in certificates only, so the envelope for a key is made here.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from soupctl_crds.identity import canonical, hex_of
from soupctl_reconcilers.releases.layout import BUNDLE_TYPE
from soupctl_reconcilers.releases.signing.keys import PrivateKey, PublicKey, fingerprint

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"

SignStatement = Callable[[bytes], bytes]
"""Signs a statement, and returns the bundle."""
VerifyBundle = Callable[[bytes], tuple[str, bytes]]
"""Checks a bundle's signature, and returns the type and the bytes of its payload."""


class BadBundleError(Exception):
    """Its text completes a sentence that begins with the file's name."""


def subjects(files: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "digest": {"sha256": hex_of(files[name])}} for name in sorted(files)]


def file_list(files: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """Return the subject's digest and the predicate of an OpenSSF model signature."""
    digests = {name: hex_of(files[name]) for name in sorted(files)}
    whole = hashlib.sha256(b"".join(map(bytes.fromhex, digests.values()))).hexdigest()
    return whole, {
        "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": False},
        "resources": [
            {"name": name, "algorithm": "sha256", "digest": digest}
            for name, digest in digests.items()
        ],
    }


def statement(predicate_type: str, about: Mapping[str, str], predicate: Any) -> bytes:
    return canonical(
        {
            "_type": STATEMENT_TYPE,
            "subject": subjects(about),
            "predicateType": predicate_type,
            "predicate": predicate,
        }
    )


def open_statement(bundle: bytes, verifier: VerifyBundle, predicate_type: str) -> dict[str, Any]:
    """The statement, if the expected signer signed it and it is of this type."""
    try:
        payload_type, payload = verifier(bundle)
        found = dict(json.loads(payload))
        wrapping = json.loads(bundle)["mediaType"], payload_type, found["_type"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadBundleError("is not a Sigstore bundle with one signature") from None
    if wrapping != (BUNDLE_TYPE, _PAYLOAD_TYPE, STATEMENT_TYPE):
        raise BadBundleError("does not hold an in-toto statement")
    if (actual := found.get("predicateType")) != predicate_type:
        raise BadBundleError(f"is a statement of type {actual}, not {predicate_type}")
    return found


def sign_with_key(key: PrivateKey, payload: bytes) -> bytes:
    signature = key.sign(_pre_authentication(payload), ec.ECDSA(hashes.SHA256()))
    return canonical(
        {
            "mediaType": BUNDLE_TYPE,
            "verificationMaterial": {"publicKey": {"hint": fingerprint(key.public_key())}},
            "dsseEnvelope": {
                "payload": base64.b64encode(payload).decode(),
                "payloadType": _PAYLOAD_TYPE,
                "signatures": [{"sig": base64.b64encode(signature).decode()}],
            },
        }
    )


def open_with_key(key: PublicKey, bundle: bytes) -> tuple[str, bytes]:
    envelope = json.loads(bundle)["dsseEnvelope"]
    payload = base64.b64decode(envelope["payload"], validate=True)
    [signature] = envelope["signatures"]
    raw = base64.b64decode(signature["sig"], validate=True)
    try:
        key.verify(raw, _pre_authentication(payload), ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        raise BadBundleError("was not signed with this key, or was changed afterwards") from None
    return envelope["payloadType"], payload


def _pre_authentication(payload: bytes) -> bytes:
    return f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload
