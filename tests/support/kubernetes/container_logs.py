"""The kubelet's `containerLogs`, from which the API server answers `pods/log`."""

import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.kubernetes.control_plane import LOOPBACK


class LogServer(ThreadingHTTPServer):
    def __init__(self, cluster, find_pod):
        super().__init__((LOOPBACK, 0), _Handler)
        self.find_pod = find_pod
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cluster.certificate, cluster.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):  # A reader may leave at any time.
            super().handle()

    def do_GET(self):
        url = urlsplit(self.path)
        namespace, name, container = url.path.removeprefix("/containerLogs/").split("/")
        pod, query = self.server.find_pod(namespace, name), dict(parse_qsl(url.query))
        started = pod and pod.process
        self.send_response(200 if started else 400)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if started:
            for at, line in _lines(pod, query):
                self._send(f"{at} ".encode() + line if query.get("timestamps") == "true" else line)
        else:
            why = pod.waiting["reason"] if pod and pod.waiting else "ContainerCreating"
            text = f'container "{container}" in pod "{name}" is waiting to start: {why}'
            self._send(text.encode())
        self._send(b"")

    def _send(self, chunk):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, *_):
        pass


def _lines(pod, query):
    since = query.get("sinceTime", "").removesuffix("Z")
    sent = max(0, len(pod.lines) - int(query["tailLines"])) if "tailLines" in query else 0
    while True:
        with pod.more_output:
            new, done = pod.lines[sent:], pod.output_ended or query.get("follow") != "true"
            if not (new or done):
                pod.more_output.wait()
        yield from ((at, line) for at, line in new if at >= since)
        sent += len(new)
        if done:
            return
