"""Encrypted keys, rotation, and keeping secrets out of everything that is written."""

import base64
import io
import json
from pathlib import Path

from tests.support.doubles import hub, registry, sigstore
from tests.support.releases import FIRST, RELEASE, contents, predicate, problems, succeed, verify
from tests.support.servers import S3_PASSWORD

PASSWORD = "planted-key-pässword"


def encrypted_key(workspace, monkeypatch):
    monkeypatch.setenv("SOUPCTL_SIGNING_PASSWORD", PASSWORD)
    made = workspace.ok("keygen", "keys/next.pub", "--encrypt", "-o", "json").json
    workspace.edit(RELEASE, {"version": "2", "sign.publicKey": "keys/next.pub"})
    return Path(made["private_key"])


def test_an_encrypted_key_needs_its_password_before_training(applied, monkeypatch):
    assert "ENCRYPTED" in encrypted_key(applied, monkeypatch).read_text()
    applied.edit("adapter/router", {"train.seed": 1})
    monkeypatch.setenv("SOUPCTL_SIGNING_PASSWORD", "wrong")
    result = applied.apply(expect=1)
    assert ("the password does not open" in result.err, result.work) == (True, {})
    monkeypatch.delenv("SOUPCTL_SIGNING_PASSWORD")
    assert "set SOUPCTL_SIGNING_PASSWORD" in applied.apply(expect=1).err


def test_on_a_terminal_the_password_is_asked_for_once(applied, monkeypatch):
    encrypted_key(applied, monkeypatch)
    monkeypatch.delenv("SOUPCTL_SIGNING_PASSWORD")
    terminal = io.StringIO(f"{PASSWORD}\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    monkeypatch.setattr("soupctl_reconcilers.releases.signing.keys.getpass", lambda _: input())
    assert applied.apply().work == {RELEASE: "publish"}


def test_a_cosign_key_signs(applied, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", PASSWORD)
    succeed("cosign", "generate-key-pair", cwd=tmp_path)
    applied.write("keys/release.pub", (tmp_path / "cosign.pub").read_bytes())
    applied.edit(RELEASE, {"version": "2"})
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", str(tmp_path / "cosign.key"))
    with monkeypatch.context() as patch:
        patch.setenv("COSIGN_PASSWORD", "wrong")
        assert "the password does not open" in applied.apply(expect=1).err
    applied.apply()
    assert verify(applied, applied / "dist/router").json["version"] == "2"


def test_a_new_key_signs_new_versions_only(applied, monkeypatch):
    before = contents(applied / FIRST)
    encrypted_key(applied, monkeypatch)
    applied.apply()
    assert contents(applied / FIRST) == before
    assert verify(applied, applied / FIRST).code == 0
    assert "not signed with this key" in problems(verify(applied, applied / "dist/router/2"))
    assert applied.drift().code == 0


def test_no_secret_reaches_the_lock_a_plan_a_log_or_an_attestation(
    keyless, instance, front, minio, writable_hub, docker_config, monkeypatch, caplog
):
    front.login = "bearer"
    docker_config({"auths": {front.host: {"auth": registry.BASIC}}})
    keyless.edit("adapter/router", {"train.seed": 1})
    keyless.edit(RELEASE, {"publish": ["dist", front.destination, minio.new_bucket(), "hf://acme"]})
    said = keyless.ok("plan", "--out", keyless / "saved.plan").text + keyless.apply().text
    private = encrypted_key(keyless, monkeypatch).read_text()
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", private)
    keyless.edit(RELEASE, {"version": "3", "sign.keyless": None})
    said += keyless.apply().text + keyless.drift().text + json.dumps(keyless.show(RELEASE))

    for version in ("2", "3"):
        said += str(
            [predicate(keyless / "dist/router" / version, name) for name in ("bom", "gates")]
        )
        provenance = predicate(keyless / "dist/router" / version, "provenance")
        record = base64.b64decode(provenance["runDetails"]["byproducts"][0]["content"])
        said += f"{provenance}{record.decode()}"
    written = b"".join(contents(keyless.root).values()) + (said + caplog.text).encode()
    planted = [PASSWORD, private.splitlines()[1], S3_PASSWORD, hub.TOKEN, sigstore.REQUEST_TOKEN]
    planted += [registry.PASSWORD, registry.BASIC, registry.TOKEN, *instance.tokens]
    assert [secret for secret in planted if secret.encode() in written] == []
