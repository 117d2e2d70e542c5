"""What `docker login` left for a registry. No message quotes any of it."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from soupctl_crds.diagnostics import SoupError

REFRESH_TOKEN = "<token>"
"""The user name by which Docker marks an OAuth 2 refresh token."""
_KEYS = {"docker.io": "https://index.docker.io/v1/"}


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.secret}".encode()).decode()


def find_login(host: str) -> Login | None:
    path = Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser() / "config.json"
    if not path.is_file():
        return None
    key = _KEYS.get(host, host)
    try:
        config = json.loads(path.read_bytes())
        helper = config.get("credHelpers", {}).get(key) or config.get("credsStore")
        if helper and (login := _from_helper(helper, key)):
            return login
        entries = config.get("auths", {}).items()
        return next((_from_entry(entry) for k, entry in entries if _host(k) == _host(key)), None)
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"cannot read the credentials for {host} that {path} gives"
        raise SoupError(message, f"run `docker login {host}` again") from None


def _from_entry(entry: dict[str, str]) -> Login | None:
    if token := entry.get("identitytoken"):
        return Login(REFRESH_TOKEN, token)
    if encoded := entry.get("auth"):
        user, _, secret = base64.b64decode(encoded).decode().partition(":")
        return Login(user, secret)
    return Login(entry["username"], entry["password"]) if entry.get("username") else None


def _from_helper(helper: str, key: str) -> Login | None:
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run(
            [program, "get"], input=key, capture_output=True, text=True, timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        remedy = "install it, or remove it from Docker's config.json"
        raise SoupError(f"cannot run {program}", remedy) from None
    if done.returncode:  # As when it has nothing for this registry.
        return None
    answer = json.loads(done.stdout)
    return Login(answer["Username"], answer["Secret"]) if answer["Secret"] else None


def _host(key: str) -> str:
    return key.rpartition("://")[2].partition("/")[0]
