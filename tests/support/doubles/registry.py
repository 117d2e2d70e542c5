"""A real registry, and a front that gives it what it lacks: logins and the referrers API."""

import base64
import hashlib
import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl

from tests.support.doubles.server import Double
from tests.support.harness import program

USER, PASSWORD = "tester", "planted-registry-password"
REFRESH_TOKEN, TOKEN = "planted-refresh-token", "planted-bearer-token"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@contextmanager
def crane():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    host = f"127.0.0.1:{address[1]}"
    command = [program("crane"), "registry", "serve", "--address", host]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                with socket.socket() as client:
                    if client.connect_ex(address) == 0:
                        break
                time.sleep(0.05)
            yield host
        finally:
            process.kill()


class Front(Double):
    def __init__(self, backend):
        super().__init__()
        self.backend = backend
        self.login = None
        """`basic` or `bearer`."""
        self.referrers = None
        """By subject, once it has that API."""
        self.quirk = None
        """How it answers that API without having it: `redirect`, as ghcr.io does, or `empty`."""
        self.immutable, self._tags = None, {}
        """A pattern of the tags that cannot be moved."""
        self.corrupt = None
        """The digest of a blob to serve altered, until it is uploaded again."""

    def answer(self, request):
        if request.path == "/token":
            return self._issue_token(request)
        if request.path.startswith("/-/"):
            return 429, b"<html>", {"Retry-After": 60}
        if challenge := self._challenge(request):
            return 401, b"", {"WWW-Authenticate": challenge}
        if self._is_denied(request):
            return (403,)
        if refusal := self._refusal_to_move(request):
            return refusal
        if self.quirk and request.matches("GET .*/referrers/.+"):
            moved = 303, b"", {"Location": "/-/v2/packages/container/package/referrers%2Fsha256"}
            return moved if self.quirk == "redirect" else (200, {"manifests": []})
        if self.referrers is not None and (asked := request.matches("GET .*/referrers/(.+)")):
            index = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json"}
            listed = {"manifests": self.referrers.get(asked[1], [])}
            return 200, index | listed, {"Content-Type": index["mediaType"]}
        status, body, headers = self.forward(request, self.backend)
        if request.query.get("digest") == self.corrupt:
            self.corrupt = None
        if request.matches(f"GET .*/blobs/{self.corrupt}"):
            body = body[::-1]
        if self.referrers is not None and request.matches("PUT .*/manifests/.*"):
            headers |= self._note_subject(request)
        return status, body, headers

    def _refusal_to_move(self, request):
        """Amazon ECR's, word for word."""
        if not (put := request.matches("PUT /v2/(.+)/manifests/([^:]+)")):
            return None
        held = self._tags.setdefault(request.path, request.body)
        if held == request.body or not (self.immutable and re.fullmatch(self.immutable, put[2])):
            return None
        message = (
            f"The image tag '{put[2]}' already exists in the '{put[1]}' repository and cannot be "
            "overwritten because the tag is immutable."
        )
        return 400, {"errors": [{"code": "TAG_INVALID", "message": message}]}

    def _challenge(self, request):
        given = request.headers.get("Authorization", "")
        if self.login == "basic" and given != f"Basic {BASIC}":
            return 'Basic realm="test"'
        if self.login == "bearer" and not given.startswith(f"Bearer {TOKEN}:"):
            return f'Bearer realm="{self.url}/token",service="test"'
        return None

    def _is_denied(self, request):
        """A token for pulls may not push, nor learn whether a repository exists."""
        if not request.headers.get("Authorization", "").endswith(":pull"):
            return False
        return request.method not in ("GET", "HEAD") or not self.seen("PUT .*")

    def _issue_token(self, request):
        form = request.query | dict(parse_qsl(request.body.decode()))
        known = request.headers.get("Authorization") == f"Basic {BASIC}"
        if (known or form.get("refresh_token") == REFRESH_TOKEN) and form["service"] == "test":
            return 200, {"access_token": f"{TOKEN}:{form['scope'].rpartition(':')[2]}"}
        return (401,)

    def _note_subject(self, request):
        manifest = json.loads(request.body)
        if "subject" not in manifest:
            return {}
        digest = f"sha256:{hashlib.sha256(request.body).hexdigest()}"
        entry = {key: manifest[key] for key in ("mediaType", "artifactType", "annotations")}
        subject = manifest["subject"]["digest"]
        entry |= {"digest": digest, "size": len(request.body)}
        self.referrers.setdefault(subject, []).append(entry)
        return {"OCI-Subject": subject}
