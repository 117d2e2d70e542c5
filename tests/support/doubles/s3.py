"""Fronts that make a real MinIO answer as other services do, and AWS's service for SSO."""

import threading
import time
from itertools import count
from urllib.parse import quote

from tests.support.doubles.server import Double
from tests.support.servers import S3_PASSWORD, S3_USER

SSO_TOKEN = "planted-sso-token"
_CONFLICT = b"<Error><Code>ConditionalRequestConflict</Code></Error>"


class Front(Double):
    """Its clients must not sign their requests: it passes them to a public bucket."""

    def __init__(self, backend):
        super().__init__()
        self.backend = backend
        self.ignores_conditions = False
        """As Google Cloud Storage's XML API does for a PUT."""
        self.conflicts = {}
        """How many conditional writes get S3's 409, by a pattern of the path."""

    def answer(self, request):
        if request.method == "PUT" and "If-None-Match" in request.headers:
            for pattern, left in self.conflicts.items():
                if left and request.matches(f"PUT {pattern}"):
                    self.conflicts[pattern] -= 1
                    return 409, _CONFLICT
            if self.ignores_conditions:
                del request.headers["If-None-Match"]
        return self.forward(request, self.backend)


class GoogleStorage(Double):
    """The XML API, whose conditions on a write go by an object's generation and never by its tag.

    See https://cloud.google.com/storage/docs/request-preconditions.
    """

    TOKEN = "planted-google-token"

    def __init__(self, backend):
        super().__init__()
        self.backend = backend
        self._generations, self._clock, self._one_at_a_time = {}, count(1), threading.Lock()

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.TOKEN}":
            return 401, b"<Error><Code>AuthenticationRequired</Code></Error>"
        del request.headers["Authorization"]
        request.target = quote(request.path) + "".join(request.target.partition("?")[1:])
        is_write = request.method == "PUT" or "uploadId" in request.query
        if is_write:
            del request.headers["If-None-Match"], request.headers["If-Match"]
        with self._one_at_a_time:
            now = self._generations.get(request.path, 0)
            if int(request.headers.get("x-goog-if-generation-match", now)) != now:
                return 412, b"<Error><Code>PreconditionFailed</Code></Error>"
            status, body, headers = self.forward(request, self.backend)
            if status == 200 and is_write and "partNumber" not in request.query:
                now = self._generations[request.path] = next(self._clock)
            if request.method == "DELETE" and self._generations.pop(request.path, None) is None:
                return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        return status, body, headers | ({"x-goog-generation": now} if now else {})


class SingleSignOn(Double):
    def answer(self, request):
        if request.headers["x-amz-sso_bearer_token"] != SSO_TOKEN:
            return 401, {"message": "expired"}, {"x-amzn-ErrorType": "UnauthorizedException"}
        keys = {"accessKeyId": S3_USER, "secretAccessKey": S3_PASSWORD, "sessionToken": ""}
        return 200, {"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}}
