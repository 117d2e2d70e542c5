"""A private Sigstore: an identity provider, a certificate authority and two logs.

What it signs is real, so every client runs all of its checks.
"""

import base64
import hashlib
import json
import secrets
import struct
import time
from datetime import UTC, datetime, timedelta

import jwt
import rfc8785
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.doubles.server import Double

WORKFLOW = "https://ci.example.invalid/acme/adapters/release.yml@refs/heads/main"
REQUEST_TOKEN = "planted-request-token"
_ISSUER_V1 = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_ISSUER_V2 = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.8")
_TIMESTAMPS = x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2")
_SINCE = {"start": "2020-01-01T00:00:00Z"}
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])


class Sigstore(Double):
    def __init__(self):
        super().__init__()
        self.subject, self.tokens, self.entries = WORKFLOW, [], []
        self._secret = secrets.token_bytes(32)
        self._ca, self._ct, self._log = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
        self._root = (
            self._certificate(self._ca.public_key(), _NAME, timedelta(days=1), "key_cert_sign")
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(self._ca, hashes.SHA256())
        )

    @property
    def trust_config(self):
        service = [{"url": self.url, "majorApiVersion": 1, "validFor": _SINCE, "operator": "test"}]
        authority = {
            "subject": {"organization": "test", "commonName": "test"},
            "uri": self.url,
            "certChain": {
                "certificates": [{"rawBytes": _b64(self._root.public_bytes(Encoding.DER))}]
            },
            "validFor": _SINCE,
        }
        return {
            "mediaType": "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json",
            "trustedRoot": {
                "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
                "certificateAuthorities": [authority],
                "tlogs": [self._describe_log(self._log)],
                "ctlogs": [self._describe_log(self._ct)],
            },
            "signingConfig": {
                "mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
                "caUrls": service,
                "oidcUrls": service,
                "rekorTlogUrls": service,
                "rekorTlogConfig": {"selector": "ANY"},
            },
        }

    def token(self):
        now = int(time.time())
        claims = {"iss": self.url, "sub": self.subject, "aud": "sigstore", "iat": now}
        claims |= {"exp": now + 300, "jti": secrets.token_hex()}
        self.tokens.append(jwt.encode(claims, self._secret))
        return self.tokens[-1]

    def answer(self, request):
        bearer = request.headers.get("Authorization", "").partition(" ")[2]
        match request.path.rstrip("/"):
            case "/ci-token" if bearer == REQUEST_TOKEN:
                return 200, {"value": self.token()}
            case "/.well-known/openid-configuration":
                endpoints = ("authorization_endpoint", "token_endpoint")
                return 200, dict.fromkeys(endpoints, f"{self.url}/login")
            case "/login" if b"code=typed-code" in request.body:
                return 200, {"access_token": self.token()}
            case "/api/v2/signingCert" if bearer in self.tokens:
                return 200, self._certify(bearer, request.json["certificateSigningRequest"])
            case "/api/v1/log/entries":
                return 201, self._record(request.json["spec"]["proposedContent"])
        return 401, {"message": f"cannot accept {bearer}"}

    def _certify(self, token, request):
        subject = jwt.decode(token, self._secret, ["HS256"], audience="sigstore")["sub"]
        key = x509.load_pem_x509_csr(base64.b64decode(request)).public_key()
        name = x509.UniformResourceIdentifier if "://" in subject else x509.RFC822Name
        issuer = self.url.encode()
        leaf = self._certificate(key, x509.Name([]), timedelta(minutes=10), "digital_signature")
        leaf = leaf.add_extension(x509.SubjectAlternativeName([name(subject)]), critical=True)
        for extension in (
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca.public_key()),
            x509.UnrecognizedExtension(_ISSUER_V1, issuer),
            x509.UnrecognizedExtension(_ISSUER_V2, b"\x0c" + _sized(1, issuer)),
        ):
            leaf = leaf.add_extension(extension, critical=False)
        stamp = self._timestamp(leaf.sign(self._ca, hashes.SHA256()).tbs_certificate_bytes)
        leaf = leaf.add_extension(x509.UnrecognizedExtension(_TIMESTAMPS, stamp), critical=False)
        chain = leaf.sign(self._ca, hashes.SHA256()), self._root
        pems = [certificate.public_bytes(Encoding.PEM).decode() for certificate in chain]
        return {"signedCertificateEmbeddedSct": {"chain": {"certificates": pems}}}

    def _timestamp(self, precertificate):
        """A list of one signed certificate timestamp, as RFC 6962 embeds it."""
        when = struct.pack("!Q", int(time.time()) * 1000)
        signed = b"\0\0" + when + b"\0\1" + _key_id(self._ca) + _sized(3, precertificate) + b"\0\0"
        stamp = b"\0" + _key_id(self._ct) + when + b"\0\0\4\3" + _sized(2, _sign(self._ct, signed))
        return b"\4" + _sized(1, _sized(2, _sized(2, stamp)))

    def _record(self, proposed):
        """Each entry is the only leaf of a tree of its own."""
        envelope = json.loads(proposed["envelope"])
        signature = envelope["signatures"][0]["sig"]
        spec = {
            "envelopeHash": _hash(proposed["envelope"].encode()),
            "payloadHash": _hash(base64.b64decode(envelope["payload"])),
            "signatures": [{"signature": signature, "verifier": proposed["verifiers"][0]}],
        }
        body = rfc8785.dumps({"apiVersion": "0.0.1", "kind": "dsse", "spec": spec})
        root, log_id = hashlib.sha256(b"\0" + body).digest(), _key_id(self._log)
        note = f"127.0.0.1 - 1\n1\n{_b64(root)}\n"
        checkpoint = (
            f"{note}\n\u2014 127.0.0.1 {_b64(log_id[:4] + _sign(self._log, note.encode()))}\n"
        )
        entry = {"body": _b64(body), "integratedTime": int(time.time())}
        entry |= {"logID": log_id.hex(), "logIndex": len(self.entries)}
        proof = {"logIndex": 0, "treeSize": 1, "rootHash": root.hex(), "hashes": []}
        entry["verification"] = {
            "signedEntryTimestamp": _b64(_sign(self._log, rfc8785.dumps(entry))),
            "inclusionProof": proof | {"checkpoint": checkpoint},
        }
        self.entries.append(entry)
        return {root.hex(): entry}

    def _certificate(self, key, subject, lifetime, usage):
        uses = "digital_signature content_commitment key_encipherment data_encipherment"
        uses += " key_agreement key_cert_sign crl_sign encipher_only decipher_only"
        now = datetime.now(UTC) - timedelta(seconds=5)
        return (
            x509.CertificateBuilder(
                _NAME, subject, key, x509.random_serial_number(), now, now + lifetime
            )
            .add_extension(x509.KeyUsage(**{u: u == usage for u in uses.split()}), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        )

    def _describe_log(self, key):
        public = {"rawBytes": _b64(_der(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256"}
        return {
            "baseUrl": self.url,
            "hashAlgorithm": "SHA2_256",
            "publicKey": public | {"validFor": _SINCE},
            "logId": {"keyId": _b64(_key_id(key))},
        }


def _b64(data):
    return base64.b64encode(data).decode()


def _der(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def _key_id(key):
    return hashlib.sha256(_der(key)).digest()


def _sign(key, data):
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def _sized(width, data):
    return len(data).to_bytes(width, "big") + data


def _hash(data):
    return {"algorithm": "sha256", "value": hashlib.sha256(data).hexdigest()}
