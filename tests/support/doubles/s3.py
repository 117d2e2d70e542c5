"""A front that makes a real MinIO answer as other services do, and AWS's service for SSO."""

import time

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


class SingleSignOn(Double):
    def answer(self, request):
        if request.headers["x-amz-sso_bearer_token"] != SSO_TOKEN:
            return 401, {"message": "expired"}, {"x-amzn-ErrorType": "UnauthorizedException"}
        keys = {"accessKeyId": S3_USER, "secretAccessKey": S3_PASSWORD, "sessionToken": ""}
        return 200, {"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}}
