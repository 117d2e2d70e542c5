"""What the controller tells Prometheus and Kubernetes' probes."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    generate_latest,
)

from soupctl_crds.diagnostics import SoupError

RESULTS = ("ok", "blocked", "drift", "error")
NEEDS = ("remote", "store", "replica")


class Metrics:
    def __init__(self) -> None:
        self.registry, self.is_ready, self.is_stuck = CollectorRegistry(), False, False

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, namespace="soupctl", registry=self.registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(name, about, labels, namespace="soupctl", registry=self.registry)

        self.applies = counter("applies", "Applies, by how they ended.", "result")
        self.changes = counter("changes", "Resources that were changed, by the work done.", "work")
        self.restores = counter(
            "restores", "Attempts to put a server back between applies.", "result"
        )
        self.git_failures = counter("git_failures", "Fetches and pushes that failed.")
        self.force_pushes = counter("force_pushes", "Times that the branch was found rewritten.")
        self.healthy = gauge(
            "healthy", "1 if the branch is applied in full, and all could be reached."
        )
        self.unreachable = gauge("unreachable", "1 if the last round could not reach it.", "what")
        self.leader = gauge("leader", "1 if this controller is the one that acts.")
        self.building = gauge("building", "1 while it trains, generates or scores.")
        self.last_success = gauge(
            "last_success_timestamp_seconds", "When an apply last ended well."
        )
        self.commit = gauge("commit_info", "The commit that was last tried.", "commit")
        for result in RESULTS:
            self.applies.labels(result)


@contextmanager
def listening(address: str, metrics: Metrics) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            ready = HTTPStatus.OK if metrics.is_ready else HTTPStatus.SERVICE_UNAVAILABLE
            alive = HTTPStatus.SERVICE_UNAVAILABLE if metrics.is_stuck else HTTPStatus.OK
            known = {"/metrics": HTTPStatus.OK, "/healthz": alive, "/readyz": ready}
            status = known.get(path := self.path.partition("?")[0], HTTPStatus.NOT_FOUND)
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.end_headers()
            self.wfile.write(
                generate_latest(metrics.registry) if path == "/metrics" else status.phrase.encode()
            )

        def log_message(self, *_: object) -> None:
            return

    host, _, port = address.rpartition(":")
    try:
        server = ThreadingHTTPServer((host, int(port)), Handler)
    except (OSError, ValueError, OverflowError) as error:
        raise SoupError(
            f"cannot listen on `{address}`: {error}", "write `--listen HOST:PORT`"
        ) from None
    with server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
