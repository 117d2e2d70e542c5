"""A loopback server whose subclass answers in one method."""

import http.client
import json
import math
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)

    def matches(self, pattern):
        return re.fullmatch(pattern, f"{self.method} {self.path}")


class Double(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.requests = []
        self.failing = None
        """A pattern of `METHOD PATH` that gets an error."""
        self.throttled = {}
        """By such a pattern, for how many seconds from the first request it gets 429."""
        self._reopens = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        """The status, then perhaps a body (bytes, or JSON) and headers."""
        raise NotImplementedError

    def refusal(self, request):
        if self.failing and request.matches(self.failing):
            return (400,)
        for pattern in filter(request.matches, self.throttled):
            reopens = self._reopens.setdefault(pattern, time.time() + self.throttled[pattern])
            if (left := math.ceil(reopens - time.time())) > 0:
                return 429, {"error": "slow down"}, {"Retry-After": left}
        return None

    def forward(self, request, backend):
        connection = http.client.HTTPConnection(backend)
        connection.request(request.method, request.target, request.body, dict(request.headers))
        with connection.getresponse() as response:
            body = response.read()
        connection.close()
        headers = {k: v for k, v in response.getheaders() if k != "Transfer-Encoding"}
        return response.status, body, headers

    def seen(self, pattern):
        return [request for request in self.requests if request.matches(pattern)]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        self._reply(*(self.server.refusal(request) or self.server.answer(request)))

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _reply(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        defaults = {"Content-Length": len(body), "Content-Type": "application/json"}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
