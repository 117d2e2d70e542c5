"""Releases in a registry, as oras and cosign see them."""

import json
import os

import httpx2
import pytest

from soupctl_reconcilers.clients.oci.session import Session
from soupctl_reconcilers.releases import layout
from tests.support.doubles import registry
from tests.support.harness import WEIGHTS, flip_a_byte
from tests.support.releases import FIRST, RELEASE, contents, details, problems, run, succeed, verify


@pytest.fixture
def workspace(applied, front):
    applied.edit(RELEASE, {"publish": ["dist", front.destination]})
    return applied


def manifest(front, reference="1.0.0"):
    return json.loads(succeed("crane", "manifest", f"{front.repository}:{reference}"))


def put(front, tag, document):
    url = f"{front.url}/v2/{front.repository.partition('/')[2]}/manifests/{tag}"
    headers = {"Content-Type": document["mediaType"]}
    httpx2.put(url, json=document, headers=headers, trust_env=False).raise_for_status()


def fallback_tag(front):
    return succeed("crane", "digest", f"{front.repository}:1.0.0").strip().replace(":", "-")


def test_oras_pulls_the_same_files_from_a_modelpack_artifact(workspace, front, tmp_path):
    workspace.apply()
    succeed("oras", "pull", "--plain-http", f"{front.repository}:1.0.0", "-o", tmp_path / "pulled")
    assert contents(tmp_path / "pulled") == contents(workspace / FIRST)
    found = manifest(front)
    assert found["artifactType"] == "application/vnd.cncf.model.manifest.v1+json"
    types = {
        each["annotations"]["org.cncf.model.filepath"]: each["mediaType"]
        for each in found["layers"]
    }
    assert types[WEIGHTS] == "application/vnd.cncf.model.weight.v1.raw"
    config = json.loads(succeed("crane", "blob", f"{front.repository}@{found['config']['digest']}"))
    assert config["modelfs"]["diffIds"] == [layer["digest"] for layer in found["layers"]]
    digest = fallback_tag(front).replace("-", ":")
    assert verify(workspace, f"oci://{front.repository}@{digest}").json["version"] == "1.0.0"


@pytest.mark.parametrize("referrers", [None, {}], ids=["fallback tag", "referrers API"])
def test_cosign_verifies_the_attached_attestations(workspace, front, tmp_path, referrers):
    front.referrers = referrers
    workspace.apply()
    workspace.ok("keygen", "keys/other.pub")
    root = tmp_path / "root.json"
    root.write_text('{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}')

    def cosign(key, kind):
        options = ("--trusted-root", root, "--insecure-ignore-tlog", "--allow-http-registry")
        target = ("--key", workspace / key, "--type", kind, f"{front.repository}:1.0.0")
        return run("cosign", "verify-attestation", *options, *target)

    for name in layout.ATTESTATIONS:
        done = cosign("keys/release.pub", layout.PREDICATE_TYPES[name])
        assert done.returncode == 0, done.stderr
    assert cosign("keys/other.pub", "slsaprovenance1").returncode != 0
    assert bool(front.seen("PUT .*/manifests/sha256-.*")) == (referrers is None)
    assert workspace.drift().code == 0


def test_a_failed_push_leaves_no_tag_holds_up_no_other_and_resumes(workspace, front):
    workspace.edit(RELEASE, {"version": "2", "publish": [front.destination, "dist"]})
    front.failing = "PUT .*/manifests/2"
    assert "manifests/release-router.yaml" in workspace.apply(expect=1).err
    assert verify(workspace, f"oci://{front.repository}:2").code == 1
    signature = (workspace / "dist/router/2/model.sig").read_bytes()

    front.failing, front.requests = None, []
    workspace.apply()
    assert not front.seen("PUT .*/(blobs/|manifests/sha256-).*")
    assert (workspace / "dist/router/2/model.sig").read_bytes() == signature
    assert workspace.drift().code == 0


@pytest.mark.parametrize(
    ("scheme", "source"),
    [("basic", "auth"), ("bearer", "auth"), ("bearer", "identitytoken"), ("bearer", "helper")],
)
def test_dockers_credentials_are_used(workspace, front, docker_config, monkeypatch, scheme, source):
    front.login = scheme
    result = workspace.apply(expect=1)
    assert f"docker login {front.host}" in result.err

    answer = json.dumps({"Username": registry.USER, "Secret": registry.PASSWORD})
    helper = workspace.write("bin/docker-credential-test", f"#!/bin/sh\necho '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(helper.parent), prepend=os.pathsep)
    entry = {source: registry.BASIC if source == "auth" else registry.REFRESH_TOKEN}
    stored = {"credsStore": "test"} if source == "helper" else {"auths": {front.url: entry}}
    docker_config(stored)
    workspace.apply()
    assert verify(workspace, f"oci://{front.repository}").code == 0


def test_a_port_out_of_range_is_refused(workspace, front):
    host, _, port = front.host.partition(":")
    result = verify(workspace, f"oci://{host}:{int(port) + 2**16}/team/router:1.0.0")
    assert (result.code, "not a registry's address" in result.err) == (1, True)


def test_plain_http_is_for_loopback_only():
    """Nothing is sent here."""
    local, remote = Session("127.0.0.1:5000", "a"), Session("registry.example.invalid", "a")
    assert (local.url.scheme, remote.url.scheme) == ("http", "https")
    elsewhere = httpx2.URL("http://storage.example.invalid/")
    assert not any([local.permits(elsewhere), remote.permits(elsewhere), remote.permits(local.url)])
    assert remote.permits(elsewhere.copy_with(scheme="https"))


@pytest.mark.parametrize("what", ["tag", "current", "blob", "attestations"])
def test_damage_in_a_registry_is_drift_that_repair_mends(workspace, front, what):
    workspace.apply()
    found = manifest(front)
    if what == "blob":
        front.corrupt = workspace.entries[RELEASE]["outputs"]["seal"]["files"][WEIGHTS]
    elif what == "attestations":
        index = manifest(front, fallback_tag(front))
        put(front, fallback_tag(front), index | {"manifests": index["manifests"][1:]})
    else:
        put(front, "1.0.0" if what == "tag" else what, found | {"layers": found["layers"][1:]})
    assert front.destination in details(workspace.drift(), "resource_drift")
    assert workspace.apply("--repair").json["repaired"] == [RELEASE]
    assert workspace.drift().code == 0


def test_a_registry_that_is_down_is_unchecked_and_hides_no_other_drift(workspace, front):
    workspace.apply()
    front.failing = ".*"
    result = workspace.drift()
    assert (result.code, result.addresses("unchecked")) == (1, {RELEASE})
    front.requests = []
    assert (workspace.plan("--no-refresh").work, front.requests) == ({}, [])
    flip_a_byte(workspace / FIRST / WEIGHTS)
    assert workspace.drift().code == 3


@pytest.mark.parametrize("name", ["../escaped", WEIGHTS])
def test_a_layer_that_is_not_signed_is_never_downloaded(workspace, front, tmp_path, name):
    workspace.apply()
    found = manifest(front)
    extra = found["config"] | {
        "annotations": dict.fromkeys(found["layers"][0]["annotations"], name)
    }
    put(front, "1.0.0", found | {"layers": [*found["layers"], extra]})
    front.requests = []
    result = verify(workspace, f"oci://{front.repository}:1.0.0", "--dest", tmp_path / "in/side")
    assert name in problems(result)
    assert not (tmp_path / "in").exists()
    assert not front.seen(f"GET .*{extra['digest']}")


def test_after_a_rotation_an_old_version_is_attested_by_its_own_signer(
    workspace, front, monkeypatch
):
    workspace.ok("keygen", "keys/next.pub")
    workspace.edit(RELEASE, {"sign.publicKey": "keys/next.pub"})
    with monkeypatch.context() as patch:
        patch.setenv("SOUPCTL_SIGNING_KEY", "nowhere")
        assert "no private key" in workspace.apply(expect=1).err
        assert not front.seen("PUT .*")
    workspace.apply()
    assert workspace.drift().code == 0


@pytest.mark.parametrize("quirk", ["redirect", "empty"])
def test_a_registry_that_only_seems_to_keep_referrers_gets_the_tag(workspace, front, quirk):
    front.quirk = quirk
    workspace.apply()
    assert len(manifest(front, fallback_tag(front))["manifests"]) == len(layout.ATTESTATIONS)
    assert workspace.drift().code == 0
    assert not front.seen("GET /-/.*")


def test_with_immutable_tags_a_version_is_published_and_the_remedy_is_named(workspace, front):
    front.immutable = ".*"
    workspace.apply()
    workspace.edit(RELEASE, {"version": "2"})
    said = workspace.apply(expect=1).err
    assert "2 is published" in said
    assert "because the tag is immutable" in said
    assert "exempt `current`" in said
    assert verify(workspace, f"oci://{front.repository}:2").code == 0

    front.immutable = "(?!current).*"
    workspace.apply()
    assert verify(workspace, f"oci://{front.repository}").json["version"] == "2"


def test_a_registry_is_left_alone_for_as_long_as_it_asks(workspace, front):
    front.throttled = {"PUT .*/manifests/1.0.0": 1}
    workspace.apply()
    assert len(front.seen("PUT .*/manifests/1.0.0")) == 2
