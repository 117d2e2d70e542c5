"""In-toto statements in DSSE envelopes in Sigstore bundles, signed with a key.

sigstore-python deals in certificates only, so the envelope is made here.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from soupctl_crds.identity import canonical, hex_of
from soupctl_reconcilers.release.keys import PrivateKey, PublicKey, fingerprint

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"


class BadBundleError(Exception):
    """Its text completes a sentence that begins with the file's name."""


def subjects(files: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "digest": {"sha256": hex_of(files[name])}} for name in sorted(files)]


def file_list(files: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The subject's digest and the predicate of an OpenSSF model signature."""
    digests = {name: hex_of(files[name]) for name in sorted(files)}
    whole = hashlib.sha256(b"".join(map(bytes.fromhex, digests.values()))).hexdigest()
    return whole, {
        "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": False},
        "resources": [
            {"name": name, "algorithm": "sha256", "digest": digest}
            for name, digest in digests.items()
        ],
    }


def sign(
    key: PrivateKey, predicate_type: str, subject: list[dict[str, Any]], predicate: Any
) -> bytes:
    payload = canonical(
        {
            "_type": STATEMENT_TYPE,
            "subject": subject,
            "predicateType": predicate_type,
            "predicate": predicate,
        }
    )
    signature = key.sign(_pre_authentication(payload), ec.ECDSA(hashes.SHA256()))
    return canonical(
        {
            "mediaType": _BUNDLE_TYPE,
            "verificationMaterial": {"publicKey": {"hint": fingerprint(key.public_key())}},
            "dsseEnvelope": {
                "payload": base64.b64encode(payload).decode(),
                "payloadType": _PAYLOAD_TYPE,
                "signatures": [{"sig": base64.b64encode(signature).decode()}],
            },
        }
    )


def open_signed(bundle: bytes, key: PublicKey, predicate_type: str) -> dict[str, Any]:
    """The statement, if this key signed it and it is of this type."""
    try:
        document = json.loads(bundle)
        envelope = document["dsseEnvelope"]
        payload = base64.b64decode(envelope["payload"], validate=True)
        [signature] = envelope["signatures"]
        raw = base64.b64decode(signature["sig"], validate=True)
        key.verify(raw, _pre_authentication(payload), ec.ECDSA(hashes.SHA256()))
        statement = dict(json.loads(payload))
        wrapping = document["mediaType"], envelope["payloadType"], statement["_type"]
    except InvalidSignature:
        raise BadBundleError("was not signed with this key, or was changed afterwards") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadBundleError("is not a Sigstore bundle with one signature") from None
    if wrapping != (_BUNDLE_TYPE, _PAYLOAD_TYPE, STATEMENT_TYPE):
        raise BadBundleError("does not hold an in-toto statement")
    if (found := statement.get("predicateType")) != predicate_type:
        raise BadBundleError(f"is a statement of type {found}, not {predicate_type}")
    return statement


def _pre_authentication(payload: bytes) -> bytes:
    return f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload
