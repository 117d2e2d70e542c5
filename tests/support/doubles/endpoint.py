"""A server on loopback that stands in for a judge or a webhook."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    authorization: str | None
    body: dict


class Endpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.statuses = []
        """What the next requests get, before all goes well. With None, it hangs up."""
        self.reply = lambda body: {}
        """One that holds an `error` is sent with status 400, as OpenAI's API does."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.requests.append(Request(self.path, self.headers["Authorization"], body))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status is None:
            return
        content = self.server.reply(body)
        reply = json.dumps(content).encode()
        self.send_response(400 if status == 200 and "error" in content else status)
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass
