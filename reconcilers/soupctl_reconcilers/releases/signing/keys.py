"""ECDSA P-256 keys: the public one in the workspace, the private one never."""

import base64
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from getpass import getpass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from soupctl_crds.diagnostics import AbsentKeyError, SoupError
from soupctl_crds.identity import digest_bytes, hex_of
from soupctl_reconcilers.extras import require_extra

VARIABLE = "SOUPCTL_SIGNING_KEY"
PASSWORD = "SOUPCTL_SIGNING_PASSWORD"
_COSIGN_LABELS = (b"ENCRYPTED SIGSTORE PRIVATE KEY", b"ENCRYPTED COSIGN PRIVATE KEY")
_PEM = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*-----", re.DOTALL)
PublicKey = ec.EllipticCurvePublicKey
PrivateKey = ec.EllipticCurvePrivateKey


def pem_of(key: PublicKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, form).decode()


def fingerprint(key: PublicKey) -> str:
    """Return what OpenSSF Model Signing calls the key's hint."""
    return hex_of(digest_bytes(pem_of(key).encode()))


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


def find_private(public: PublicKey, root: Path, variable: str = VARIABLE) -> PrivateKey:
    """No message quotes the variable's value, which may be the key itself."""
    remedy = f"set {variable} to the private key or its path, or use `apply --no-release`"
    faults, locked = list[str](), list[SoupError]()
    for where, pem in sorted(_given(public, root, variable), key=lambda k: b"ENCRYPTED" in k[1]):
        try:
            if (
                isinstance(key := _load_private(pem, where), PrivateKey)
                and key.public_key() == public
            ):
                return key
            faults.append(f"{where} is not the private half of its public key")
        except (ValueError, KeyError, TypeError, UnsupportedAlgorithm):
            _ask.cache_clear()
            if b"ENCRYPTED" not in pem:
                raise SoupError(f"{where} is not a PEM private key", remedy) from None
            message = f"the password does not open {where}"
            locked.append(AbsentKeyError(message, f"check {PASSWORD}"))
    if locked:
        raise locked[0]
    why = ", and ".join(faults) or f"{_kept_at(public)} does not exist"
    raise AbsentKeyError(f"no private key for this release: {why}", remedy)


def _given(public: PublicKey, root: Path, variable: str) -> Iterator[tuple[str, bytes]]:
    """Yield each PEM that may be the key, after the words for where it is."""
    given = os.environ.get(variable, "").strip()
    if "-----BEGIN" in given:
        sources = {variable: given.replace("\\n", "\n").encode()}
    elif paths := [Path(each).expanduser() for each in given.split(os.pathsep) if each]:
        names = _numbered(len(paths), "file", f"the file that {variable} names", variable)
        sources = {name: _read(path, name, root) for name, path in zip(names, paths, strict=True)}
    else:
        kept = _kept_at(public)
        sources = {str(kept): _read(kept, str(kept), root)} if kept.is_file() else {}
    for where, text in sources.items():
        pems = _PEM.findall(text) or [text]
        yield from zip(_numbered(len(pems), "key", where, where), pems, strict=True)


def _numbered(many: int, noun: str, alone: str, among: str) -> list[str]:
    return [alone] if many == 1 else [f"{noun} {n + 1} of {among}" for n in range(many)]


def _read(path: Path, where: str, root: Path) -> bytes:
    if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an overlong name.
        message = f"no private key for this release: {where} does not exist"
        raise SoupError(message, "mend the path, or use `apply --no-release`")
    _require_outside(path, root)
    return path.read_bytes()


def generate(public_path: Path, root: Path, *, encrypt: bool = False) -> Path:
    """Write a new pair, and return where the private key is kept."""
    if public_path.exists():
        raise SoupError(f"{public_path} exists already", "name another file, or delete it first")
    key = ec.generate_private_key(ec.SECP256R1())
    private_path = _kept_at(key.public_key())
    _require_outside(private_path, root)
    protection = (
        serialization.BestAvailableEncryption(_new_password(private_path))
        if encrypt
        else serialization.NoEncryption()
    )
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection
    )
    private_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    private_path.touch(mode=0o600)
    private_path.write_bytes(pem)
    public_path.parent.mkdir(parents=True, exist_ok=True)
    public_path.write_bytes(pem_of(key.public_key()).encode())
    return private_path


def _load_private(pem: bytes, where: str) -> object:
    if b"ENCRYPTED" not in pem:
        return serialization.load_pem_private_key(pem, None)
    is_cosigns = any(label in pem for label in _COSIGN_LABELS)
    password = os.environ.get(PASSWORD, os.environ.get("COSIGN_PASSWORD") if is_cosigns else None)
    secret = os.fsencode(_ask(f"Password for {where}: ") if password is None else password)
    if is_cosigns:
        return serialization.load_der_private_key(_open_cosign_box(pem, secret), None)
    return serialization.load_pem_private_key(pem, secret)


def _open_cosign_box(pem: bytes, password: bytes) -> bytes:
    require_extra("cloud", "opening a key that cosign made")
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    box = json.loads(base64.b64decode(pem.split(b"-----")[2]))
    salt, cost = base64.b64decode(box["kdf"]["salt"]), box["kdf"]["params"]
    secret = Scrypt(salt, SecretBox.KEY_SIZE, cost["N"], cost["r"], cost["p"]).derive(password)
    try:
        return SecretBox(secret).decrypt(
            base64.b64decode(box["ciphertext"]), base64.b64decode(box["cipher"]["nonce"])
        )
    except CryptoError:
        raise ValueError from None


def _new_password(private_path: Path) -> bytes:
    if (password := os.environ.get(PASSWORD)) is None:
        password = _ask(f"A password for {private_path}: ")
        if password != _ask(f"The password for {private_path}, again: "):
            raise SoupError("the two passwords differ", "try again")
    if not password:
        raise SoupError("the password is empty", "choose one, or leave out `--encrypt`")
    return os.fsencode(password)


@cache
def _ask(question: str) -> str:
    """Asked once, before training, so that nobody need be there when it ends."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise SoupError("there is no terminal to ask for the key's password on", f"set {PASSWORD}")
    try:
        return getpass(question)
    except EOFError:
        raise SoupError("no password was given", f"type it, or set {PASSWORD}") from None


def _kept_at(public: PublicKey) -> Path:
    config = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or "~/.config"
    return Path(config).expanduser() / "soupctl" / "keys" / f"{fingerprint(public)}.pem"


def _require_outside(private_path: Path, root: Path) -> None:
    if private_path.resolve().is_relative_to(root.resolve()):
        raise SoupError(
            "a private key may not be inside the workspace, where it could be committed",
            f"keep it elsewhere, through {VARIABLE} or XDG_CONFIG_HOME",
        )
