"""Signing by identity, with the real client against a private Sigstore."""

import io
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.doubles.sigstore import WORKFLOW, Sigstore
from tests.support.harness import WEIGHTS, cli, flip_a_byte, program
from tests.support.releases import RELEASE, details, problems, run, succeed

SECOND = "dist/router/2"


def verify(workspace, instance, *options):
    signer = ("--identity", WORKFLOW, "--issuer", instance.url)
    trust = ("--trust-config", workspace / "keys/trust.json")
    return cli("verify", workspace / SECOND, *signer, *trust, "-o", "json", *options)


def test_a_ci_job_signs_with_a_token_fetched_for_signing_and_it_verifies_offline(keyless, instance):
    keyless.apply()
    before_training, _, when_signing = instance.seen("POST /api/v2/signingCert")
    assert before_training.headers["Authorization"] != when_signing.headers["Authorization"]
    assert len(instance.entries) == 4

    instance.requests = []
    assert verify(keyless, instance).json["signer"] == f"{WORKFLOW} ({instance.url})"
    assert keyless.drift().code == 0  # Version 1.0.0 too, against its key.
    assert (keyless.apply().work, instance.requests) == ({}, [])

    command = re.search(r"```sh\n(.*?)```", (keyless / SECOND / "README.md").read_text(), re.S)[1]
    path = f"{os.path.dirname(program('soupctl'))}{os.pathsep}{os.environ['PATH']}"  # noqa: PTH120
    settings = os.environ | {"TRUST_CONFIG": str(keyless / "keys/trust.json"), "PATH": path}
    subprocess.run(command, shell=True, check=True, cwd=keyless / SECOND, env=settings)


def test_cosign_and_model_signing_check_the_certificate_and_the_log(keyless, instance, front):
    keyless.edit(RELEASE, {"publish": ["dist", front.destination]})
    keyless.apply()
    release = keyless / SECOND
    root = keyless.write("root.json", json.dumps(instance.trust_config["trustedRoot"]))
    options = ("--trusted-root", root, "--certificate-oidc-issuer", instance.url)
    options += ("--type", "slsaprovenance1", "--certificate-identity")
    blob = ("--bundle", release / "attestations/provenance.sigstore.json", release / WEIGHTS)
    succeed("cosign", "verify-blob-attestation", *options, WORKFLOW, *blob)
    assert run("cosign", "verify-blob-attestation", *options, "other", *blob).returncode
    image = ("--allow-http-registry", f"{front.repository}:2")
    succeed("cosign", "verify-attestation", *options, WORKFLOW, *image)

    options = ("--signature", release / "model.sig", "--trust_config", keyless / "keys/trust.json")
    options += ("--identity", WORKFLOW, "--identity_provider", instance.url)
    succeed("model_signing", "verify", "sigstore", release, *options)
    flip_a_byte(release / "README.md")
    assert run("model_signing", "verify", "sigstore", release, *options).returncode


@pytest.mark.parametrize("field", ["identity", "issuer"])
def test_a_token_for_anyone_else_stops_apply_before_training(keyless, instance, field):
    keyless.edit("adapter/router", {"train.seed": 1})
    keyless.edit(RELEASE, {f"sign.keyless.{field}": f"{instance.url}/other"})
    result = keyless.apply(expect=1)
    assert f"the identity token is for {WORKFLOW}" in result.err
    assert (result.work, instance.entries) == ({}, [])


def test_another_identity_issuer_instance_or_log_entry_fails(keyless, instance):
    keyless.apply()
    with Sigstore() as other:
        foreign = keyless.write("other.json", json.dumps(other.trust_config))
    for option in (("--identity", "other"), ("--issuer", "other"), ("--trust-config", foreign)):
        assert "model.sig was not signed by" in problems(verify(keyless, instance, *option))

    bundle = json.loads((keyless / SECOND / "model.sig").read_text())
    [entry] = bundle["verificationMaterial"]["tlogEntries"]
    entry["logIndex"] = "99"
    keyless.write(f"{SECOND}/model.sig", json.dumps(bundle))
    assert "invalid log entry" in problems(verify(keyless, instance))
    assert "model.sig is altered" in details(keyless.drift(), "resource_drift")
    shutil.copy(keyless / "dist/router/1.0.0/model.sig", keyless / SECOND)
    assert "model.sig" in problems(verify(keyless, instance))


def test_a_person_logs_in_once_and_without_a_terminal_is_told_what_to_do(
    keyless, instance, monkeypatch
):
    monkeypatch.delenv("GITHUB_ACTIONS")
    instance.subject = "ada@example.invalid"
    keyless.edit(RELEASE, {"sign.keyless.identity": instance.subject})
    assert "no CI identity" in keyless.apply(expect=1).err

    terminal = io.StringIO("typed-code\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    monkeypatch.setattr("webbrowser.open", lambda url: False)
    assert keyless.apply().work == {RELEASE: "publish"}
    assert len(instance.tokens) == 1
    assert verify(keyless, instance, "--identity", instance.subject).code == 0


def test_a_fresh_clone_takes_a_build_on_the_word_of_its_keyless_signer(keyless):
    keyless.apply()
    keyless.commit()
    clone = keyless.clone()
    shutil.copytree(keyless / "dist", clone / "dist")
    clone.edit(RELEASE, {"version": "3"})
    assert clone.apply().work["adapter/router"] == "fetch"


def test_a_token_that_is_turned_down_is_not_repeated(keyless, instance, monkeypatch):
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", token := instance.token())
    instance.tokens.clear()
    result = keyless.apply(expect=1)
    assert "cannot get a signing certificate" in result.err
    assert token not in result.text


@pytest.mark.parametrize("text", ["[", "{}"])
def test_a_trust_config_that_is_none_is_refused_at_its_line(keyless, text):
    keyless.write("keys/trust.json", text)
    assert "manifests/release-router.yaml:" in keyless.run("validate").err
