"""Kubeconfigs as clouds write them. Whatever kubectl connects with, soupctl does."""

import json
import os
import shutil
import ssl
import subprocess
import sys

import pytest

from soupctl.executors.remote.kubernetes.cluster import Cluster
from soupctl_crds.diagnostics import SoupError
from tests.support.harness import program

PLUGIN = """\
#!{python}
import json, os, pathlib, sys
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert asked["spec"]["cluster"]["server"] and sys.argv[1:] == ["get-token"]
print(json.dumps(asked | {{"status": json.loads(pathlib.Path(os.environ["STATUS"]).read_text())}}))
"""


@pytest.fixture
def token(cluster):
    return cluster.api.headers["Authorization"].removeprefix("Bearer ")


@pytest.fixture
def configure(cluster, tmp_path, monkeypatch):
    """Splits a context over two files, in which every path is relative."""

    def write(user, **server):
        shutil.copy(cluster.folder / "ca.crt", tmp_path)
        server = {"server": cluster.url, "certificate-authority": "ca.crt"} | server
        first = {
            "current-context": "work",
            "contexts": [{"name": "work", "context": {"cluster": "work", "user": "me"}}],
            "users": [{"name": "me", "user": user}],
        }
        second = {
            "current-context": "other",
            "clusters": [{"name": "work", "cluster": server}],
            "users": [{"name": "me", "user": {"token": "shadowed"}}],
        }
        files = [tmp_path / name for name in ("absent", "first", "second")]
        for file, document in zip(files[1:], (first, second), strict=True):
            file.write_text(json.dumps(document))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))

    return write


def plugin(folder, script=None):
    (folder / "login").write_text(script or PLUGIN.format(python=sys.executable))
    (folder / "login").chmod(0o755)
    return {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./login",
        "args": ["get-token"],
        "env": [{"name": "STATUS", "value": str(folder / "status")}],
        "interactiveMode": "Never",
        "provideClusterInfo": True,
    }


def kubectl_connects(folder):
    command = [program("kubectl"), f"--cache-dir={folder / 'cache'}", "get", "--raw", "/apis"]
    return subprocess.run(command, input=b"", capture_output=True).returncode == 0


@pytest.mark.parametrize("login", ["tokenFile", "token plugin", "certificate plugin"])
def test_it_connects_where_kubectl_does(cluster, configure, token, tmp_path, login):
    pair = {
        "clientCertificateData": cluster.certificate.read_text(),
        "clientKeyData": cluster.key.read_text(),
    }
    (tmp_path / "status").write_text(json.dumps(pair if "cert" in login else {"token": token}))
    (tmp_path / "token").write_text(token)
    configure({"tokenFile": "token"} if login == "tokenFile" else {"exec": plugin(tmp_path)})
    assert kubectl_connects(tmp_path)
    assert Cluster("default").job("absent") is None


def test_the_certificate_is_held_to_tls_server_name(configure, token, tmp_path):
    configure({"token": token}, **{"tls-server-name": "other.invalid"})
    assert not kubectl_connects(tmp_path)
    with pytest.raises(SoupError, match=r"other\.invalid"):
        Cluster("default").job("absent")


def test_the_plugin_is_asked_again_once_its_token_is_refused(configure, token, tmp_path):
    (tmp_path / "status").write_text(json.dumps({"token": "expired"}))
    configure({"exec": plugin(tmp_path)})
    api = Cluster("default")
    with pytest.raises(SoupError, match="Unauthorized"):
        api.job("absent")
    (tmp_path / "status").write_text(json.dumps({"token": token}))
    assert api.job("absent") is None


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("#!/bin/sh\necho 'the SSO session has expired' >&2; exit 1", "SSO session has expired"),
        ("#!/bin/sh\necho planted-secret", "`[^ ]*login` gave no credential$"),
        ("#!/absent", "cannot be run"),
    ],
)
def test_a_plugin_that_fails_is_heard(configure, tmp_path, script, cause):
    configure({"exec": plugin(tmp_path, script)})
    with pytest.raises(SoupError, match=cause):
        Cluster("default").job("absent")


def test_a_certificate_that_python_3_13_finds_too_plain_is_taken_as_kubectl_takes_it(
    configure, token, tmp_path, monkeypatch
):
    """The cluster's has no key identifiers and no key usage, like those of older clusters."""
    create = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    configure({"token": token})
    assert kubectl_connects(tmp_path)
    assert Cluster("default").job("absent") is None
