"""ECDSA P-256 keys: the public one in the workspace, the private one never."""

import hashlib
import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from soupctl_crds.diagnostics import SoupError

VARIABLE = "SOUPCTL_SIGNING_KEY"
PublicKey = ec.EllipticCurvePublicKey
PrivateKey = ec.EllipticCurvePrivateKey


def pem_of(key: PublicKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, form).decode()


def fingerprint(key: PublicKey) -> str:
    """What OpenSSF Model Signing calls the key's hint."""
    return hashlib.sha256(pem_of(key).encode()).hexdigest()


def parse_public(pem: bytes, name: str) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        if b"PRIVATE KEY" in pem:
            remedy = "name the public key; if this one was shared, make a new pair"
            raise SoupError(f"{name} is a private key", remedy) from None
        raise SoupError(f"{name} is not a PEM public key", "`soupctl keygen` makes one") from None
    if not (isinstance(key, PublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise SoupError(f"{name} is not an ECDSA P-256 key", "`soupctl keygen` makes one")
    return key


def read_public(path: Path, name: str) -> PublicKey:
    if not path.is_file():
        raise SoupError(
            f"there is no public key at {name}", f"`soupctl keygen {name}` makes a pair"
        )
    return parse_public(path.read_bytes(), name)


def find_private(public: PublicKey, root: Path) -> PrivateKey:
    """No message quotes the variable's value, which may be the key itself."""
    given = os.environ.get(VARIABLE, "").strip()
    remedy = f"set {VARIABLE} to the private key or its path, or use `apply --no-release`"
    if "-----BEGIN" in given:
        pem, where = given.replace("\\n", "\n").encode(), VARIABLE
    else:
        path = Path(given).expanduser() if given else _kept_at(public)
        where = f"the file that {VARIABLE} names" if given else str(path)
        if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an overlong name.
            raise SoupError(f"no private key for this release: {where} does not exist", remedy)
        _require_outside(path, root)
        pem = path.read_bytes()
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SoupError(f"{where} is not an unencrypted PEM private key", remedy) from None
    if not (isinstance(key, PrivateKey) and key.public_key() == public):
        raise SoupError(f"{where} is not the private half of this release's public key", remedy)
    return key


def generate(public_path: Path, root: Path) -> Path:
    """Writes a new pair. Returns where the private key is kept."""
    if public_path.exists():
        raise SoupError(f"{public_path} exists already", "name another file, or delete it first")
    key = ec.generate_private_key(ec.SECP256R1())
    private_path = _kept_at(key.public_key())
    _require_outside(private_path, root)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    private_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    private_path.touch(mode=0o600)
    private_path.write_bytes(pem)
    public_path.parent.mkdir(parents=True, exist_ok=True)
    public_path.write_bytes(pem_of(key.public_key()).encode())
    return private_path


def _kept_at(public: PublicKey) -> Path:
    config = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or "~/.config"
    return Path(config).expanduser() / "soupctl" / "keys" / f"{fingerprint(public)}.pem"


def _require_outside(private_path: Path, root: Path) -> None:
    if private_path.resolve().is_relative_to(root.resolve()):
        raise SoupError(
            "a private key may not be inside the workspace, where it could be committed",
            f"keep it elsewhere, through {VARIABLE} or XDG_CONFIG_HOME",
        )
