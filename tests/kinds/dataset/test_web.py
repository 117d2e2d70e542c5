"""A source at an `https://` address."""

import hashlib
import ssl
import subprocess

import pytest

from soupctl_reconcilers.clients import http, web
from tests.support.doubles.server import Double
from tests.support.harness import program
from tests.support.releases import FIRST, contents, details, predicate

ADDRESS = "dataset/tickets"
CSV = {"Content-Type": "text/csv"}


class Site(Double):
    def __init__(self, tls):
        super().__init__(tls)
        self.pages, self.sent = {}, 0

    def answer(self, request):
        status, body, headers = self.pages.get(request.path, (404, b"", {}))
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        if request.headers["If-None-Match"] == tag:
            return (304,)
        self.sent += status == 200
        return status, body, headers | {"ETag": tag}


@pytest.fixture
def site(declared, tmp_path, monkeypatch):
    key, certificate = tmp_path / "site.key", tmp_path / "site.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setattr(http, "_tls", lambda: ssl.create_default_context(cafile=certificate))
    with Site(tls) as site:
        site.pages["/planted/rows.csv"] = 200, (declared / "data/tickets.csv").read_bytes(), CSV
        declared.edit(ADDRESS, {"source": f"{site.url}/planted/rows.csv?dl=planted"})
        yield site


def test_it_is_kept_and_pinned_and_a_release_does_not_give_its_address(declared, site):
    declared.apply()
    sent = site.sent
    assert declared.is_settled()
    assert site.sent == sent
    published = repr([contents(declared / FIRST), predicate(declared / FIRST, "provenance")])
    assert "https://127.0.0.1/.../rows.csv" in published
    assert "planted" not in published

    _, rows, _ = site.pages["/planted/rows.csv"]
    site.pages["/planted/rows.csv"] = 200, rows + b"One more,billing\n", CSV
    assert "changed" in details(declared.plan(), "resource_drift")
    site.pages["/planted/rows.csv"] = 403, b"", {}
    assert ADDRESS in declared.drift().addresses("unchecked")
    site.pages.clear()
    assert "does not exist" in details(declared.drift(), "resource_drift")


def test_a_redirect_is_followed_unless_it_leaves_tls(declared, site):
    declared.edit(ADDRESS, {"source": f"{site.url}/latest.csv"})
    site.pages["/latest.csv"] = 302, b"", {"Location": f"http://{site.host}/planted/rows.csv"}
    assert "without TLS" in declared.plan().text
    site.pages["/latest.csv"] = 302, b"", {"Location": "/planted/rows.csv"}
    declared.apply("--target", ADDRESS)
    assert declared.show(ADDRESS)["rows"] == 200


def test_a_login_page_and_a_file_past_the_limit_are_refused(declared, site, monkeypatch):
    with monkeypatch.context() as small:
        small.setattr(web, "LARGEST_FILE", 100)
        assert "is over the limit" in declared.plan().text
    site.pages["/planted/rows.csv"] = (
        200,
        b"<p>Log in",
        {"Content-Type": "text/html; charset=utf-8"},
    )
    assert "gives a web page" in declared.plan().text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://127.0.0.1/rows.csv?X-Amz-Signature=planted", "holds a credential"),
        ("https://127.0.0.1/rows.csv?sv=1&sig=planted", "holds a credential"),
        ("https://planted@127.0.0.1/rows.csv", "not the address of a file"),
        ("http://127.0.0.1/rows.csv", "not a kind of source"),
        ("gs://bucket", "names no object"),
    ],
)
def test_an_address_that_cannot_be_used_is_refused(workspace, source, expected):
    workspace.declare(ADDRESS, {"source": source})
    result = workspace.run("validate")
    assert (result.code, expected in result.text) == (1, True)
    assert "planted" not in result.text
