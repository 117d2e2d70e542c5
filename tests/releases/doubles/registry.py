"""A real registry, and a front that gives it what it lacks: logins and the referrers API."""

import base64
import hashlib
import http.client
import json
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl

from tests.harness import program
from tests.releases.doubles.server import Double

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
        self.corrupt = None
        """The digest of a blob to serve altered, until it is uploaded again."""

    def answer(self, request):
        if request.path == "/token":
            return self._issue_token(request)
        if challenge := self._challenge(request):
            return 401, b"", {"WWW-Authenticate": challenge}
        if self._is_denied(request):
            return (403,)
        if self.referrers is not None and (asked := request.matches("GET .*/referrers/(.+)")):
            index = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json"}
            listed = {"manifests": self.referrers.get(asked[1], [])}
            return 200, index | listed, {"Content-Type": index["mediaType"]}
        status, body, headers = self._forward(request)
        if request.query.get("digest") == self.corrupt:
            self.corrupt = None
        if request.matches(f"GET .*/blobs/{self.corrupt}"):
            body = body[::-1]
        if self.referrers is not None and request.matches("PUT .*/manifests/.*"):
            headers |= self._note_subject(request)
        return status, body, headers

    def _forward(self, request):
        connection = http.client.HTTPConnection(self.backend)
        connection.request(request.method, request.target, request.body, dict(request.headers))
        with connection.getresponse() as response:
            body = response.read()
        connection.close()
        headers = {k: v for k, v in response.getheaders() if k != "Transfer-Encoding"}
        return response.status, body, headers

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
