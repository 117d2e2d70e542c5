"""A release, as soupctl and as other people's tools see it."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.signing import bundles
from tests.support.harness import WEIGHTS, cli, flip_a_byte, program
from tests.support.tiny import routing_rows

ATTESTATIONS = {
    "provenance": "https://slsa.dev/provenance/v1",
    "bom": "https://cyclonedx.org/bom",
    "gates": "https://soupctl.dev/attestation/gates/v1",
}


@pytest.fixture
def release(applied, tmp_path):
    """A copy in a stranger's hands."""
    return shutil.copytree(applied / "dist/router/1.0.0", tmp_path / "download")


@pytest.fixture
def key(applied):
    return applied / "keys/release.pub"


def private_half(public):
    name = hashlib.sha256(public.read_bytes()).hexdigest()
    return Path(os.environ["XDG_CONFIG_HOME"], "soupctl/keys", f"{name}.pem")


def statement(release, name):
    bundle = json.loads((release / f"attestations/{name}.sigstore.json").read_text())
    return json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def sign_again(release, public):
    files = {
        p.relative_to(release).as_posix(): f"sha256:{sha256(p)}"
        for p in release.rglob("*")
        if p.is_file()
    }
    del files["model.sig"]
    whole, listing = bundles.file_list(files)
    private = load_pem_private_key(private_half(public).read_bytes(), None)
    payload = bundles.statement(layout.PREDICATE_TYPES["model.sig"], {"x": whole}, listing)
    (release / "model.sig").write_bytes(bundles.sign_with_key(private, payload))


def problems(release, key):
    result = cli("verify", release, "--key", key, "-o", "json")
    assert (result.code, result.json["verified"]) == (3, False)
    return " ".join(result.json["problems"])


def test_model_signing_accepts_the_release_and_rejects_a_tampered_copy(release, key):
    command = (
        program("model_signing"),
        "verify",
        "key",
        release,
        "--public_key",
        key,
        "--signature",
        release / "model.sig",
    )
    assert succeeds(*command)
    flip_a_byte(release / "README.md")
    assert not succeeds(*command)


@pytest.mark.parametrize("name", ATTESTATIONS)
def test_cosign_accepts_each_attestation_and_rejects_tampered_weights(release, key, tmp_path, name):
    root = tmp_path / "root.json"
    root.write_text('{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}')
    command = (
        *(
            program("cosign"),
            "verify-blob-attestation",
            "--trusted-root",
            root,
            "--insecure-ignore-tlog",
        ),
        *("--key", key, "--bundle", release / f"attestations/{name}.sigstore.json"),
        *("--type", ATTESTATIONS[name], release / WEIGHTS),
    )
    assert statement(release, name)["predicateType"] == ATTESTATIONS[name]
    assert succeeds(*command)
    flip_a_byte(release / WEIGHTS)
    assert not succeeds(*command)


def test_the_bom_describes_the_real_run(applied, release):
    bom = json.loads(text := (release / "bom.cdx.json").read_text())
    adapter, parts = (
        bom["metadata"]["component"],
        {part["bom-ref"]: part for part in bom["components"]},
    )

    def hashes(component):
        return {file["name"]: file["hashes"][0]["content"] for file in component["components"]}

    def properties(holder):
        return {
            each["name"].removeprefix("soupctl:"): each["value"] for each in holder["properties"]
        }

    assert hashes(adapter)[WEIGHTS] == sha256(release / WEIGHTS)
    assert hashes(parts["base"])["model.safetensors"] == sha256(
        applied / "models/tiny/model.safetensors"
    )
    assert parts["base"]["licenses"] == [{"license": {"id": "Apache-2.0"}}]
    assert hashes(parts["training/tickets"]) == {
        "data/tickets.csv": sha256(applied / "data/tickets.csv")
    }
    assert properties(parts["training/tickets"])["rows"] == "200"
    assert (
        properties(adapter["modelCard"]).items()
        >= {"lora.rank": "16", "learningRate": "0.005"}.items()
    )
    scored = applied.show("gate/quality/router")["checks"][0]["value"]
    assert adapter["modelCard"]["quantitativeAnalysis"]["performanceMetrics"][0]["value"] == str(
        scored
    )
    assert {"torch", "peft", "trl"} <= {
        part["name"] for part in parts.values() if part["type"] == "library"
    }
    [needs] = [
        set(entry["dependsOn"]) for entry in bom["dependencies"] if entry["ref"] == "adapter"
    ]
    assert needs == parts.keys()
    assert set(re.findall(r'"ref": "(.*?)"', text)) <= set(re.findall(r'"bom-ref": "(.*?)"', text))


def test_the_bom_of_one_build_is_always_the_same(applied, tmp_path):
    twin = type(applied)(shutil.copytree(applied.root, tmp_path / "twin"))
    boms = set()
    for workspace in (applied, twin):
        workspace.edit("release/router", {"version": "2"})
        workspace.apply()
        boms.add((workspace / "dist/router/2/bom.cdx.json").read_text())
    assert len(boms) == 1
    assert (
        json.loads(boms.pop())["serialNumber"]
        not in (applied / "dist/router/1.0.0/bom.cdx.json").read_text()
    )


def test_provenance_names_the_commit_the_spec_the_inputs_and_the_environment(applied, release):
    definition = statement(release, "provenance")["predicate"]["buildDefinition"]
    parameters, entries = definition["externalParameters"], applied.entries
    assert parameters["source"] == {
        "commit": applied.git("rev-parse", "HEAD~"),
        "branch": "main",
        "dirty": False,
    }
    assert parameters["spec"] == {
        "train": {"maxSteps": 3, "learningRate": 0.005, "precision": "fp32"}
    }
    assert parameters["release"].items() >= {"name": "router", "version": "1.0.0"}.items()
    digests = {
        each["name"]: each["digest"].get("sha256") for each in definition["resolvedDependencies"]
    }
    assert f"sha256:{digests['model']}" == entries["model/tiny"]["outputs"]["digest"]
    assert f"sha256:{digests['dataset']}" == entries["dataset/tickets"]["outputs"]["digest"]
    assert [definition["internalParameters"]["environment"]] == list(
        entries["environment/default"]["outputs"]["pins"].values()
    )


def test_a_release_holds_no_rows_paths_or_secrets(declared, tmp_path):
    outside = shutil.move(declared / "data/tickets.csv", tmp_path / "tickets.csv")
    declared.edit("dataset/tickets", {"source": str(outside)})
    declared.edit("model/tiny", {"source": str(declared / "models/tiny")})
    declared.commit()
    declared.git("remote", "add", "origin", "https://me:planted@example.invalid/acme/adapters.git")
    declared.apply()
    release = declared / "dist/router/1.0.0"
    statements = [statement(release, name) for name in ATTESTATIONS]
    record = base64.b64decode(statements[0]["predicate"]["runDetails"]["byproducts"][0]["content"])
    said = str([statements, record, *(p.read_text() for p in release.glob("*.[jm]*"))])
    assert "https://example.invalid/acme/adapters.git" in said
    for private in ("planted", str(tmp_path), *(text for text, _ in routing_rows(200))):
        assert private not in said


def test_the_cards_own_lines_verify_the_release_and_load_it_with_stock_peft(
    applied, release, key, monkeypatch
):
    import torch

    shell, python, _ = re.findall(
        r"```\w+\n(.*?)```", (release / "README.md").read_text(), re.DOTALL
    )
    path = f"{Path(program('soupctl')).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        shell, shell=True, check=True, cwd=release, env=os.environ | {"KEY": str(key), "PATH": path}
    )
    shutil.copytree(applied / "models/tiny", release / "tiny")
    monkeypatch.chdir(release)
    exec(python, names := {})
    model, ids = names["model"], torch.tensor([[1, 2, 3]])
    with model.disable_adapter():
        without = model(ids).logits
    assert not torch.equal(model(ids).logits, without)


def test_verify_prints_what_it_was_built_from_and_what_it_scored(applied, release, key):
    result = cli("verify", release, "--key", key)
    assert result.code == 0
    for fact in (
        "router 1.0.0",
        "tiny",
        "tickets",
        applied.git("rev-parse", "HEAD~")[:12],
        "quality/fit",
        "passed",
    ):
        assert fact in result.out


@pytest.mark.parametrize(
    ("tamper", "expected"),
    [
        (lambda r: flip_a_byte(r / WEIGHTS), f"{WEIGHTS} is altered"),
        (lambda r: (r / ".hidden").touch(), ".hidden was added"),
        (lambda r: (r / "bom.cdx.json").unlink(), "bom.cdx.json is missing"),
        (lambda r: (r / "model.sig").unlink(), "model.sig is missing"),
        (lambda r: (r / "model.sig").write_text("[" * 100_000), "not a Sigstore bundle"),
        (lambda r: os.truncate(r / "model.sig", 65 << 20), "limit of 64 MiB"),
        (
            lambda r: (r / "README.md").symlink_to((r / "README.md").rename(r.parent / "card")),
            "README.md is a link",
        ),
        (lambda r: shutil.copy(r / layout.GATES, r / "model.sig"), "is a statement of type"),
    ],
)
def test_verify_fails_on_a_tampered_release_and_names_the_file(release, key, tamper, expected):
    tamper(release)
    assert expected in problems(release, key)


def test_a_release_signed_again_with_another_key_fails(applied, release, key):
    applied.ok("keygen", "keys/other.pub")
    flip_a_byte(release / WEIGHTS)
    sign_again(release, applied / "keys/other.pub")
    assert "model.sig was not signed with this key" in problems(release, key)
    assert "provenance.sigstore.json was not signed" in problems(
        release, applied / "keys/other.pub"
    )


@pytest.mark.parametrize(
    ("tamper", "expected"),
    [
        (lambda r: flip_a_byte(r / WEIGHTS), "is about other files"),
        (
            lambda r: shutil.copy(r / layout.BOM_ATTESTATION, r / layout.GATES),
            "is a statement of type",
        ),
        (lambda r: (r / "bom.cdx.json").write_text("{}"), "not the BOM that is attested"),
        (lambda r: (r / layout.GATES).unlink(), "gates.sigstore.json is missing"),
    ],
)
def test_attestations_are_checked_even_under_a_valid_file_signature(release, key, tamper, expected):
    tamper(release)
    sign_again(release, key)
    assert expected in problems(release, key)


def test_a_release_filed_under_another_version_fails(applied, key):
    shutil.copytree(applied / "dist/router/1.0.0", applied / "dist/router/2.0.0")
    assert "signed as router/1.0.0" in problems(applied / "dist/router/2.0.0", key)


def test_a_missing_or_mismatched_key_stops_apply_before_training(declared, monkeypatch, tmp_path):
    declared.ok("keygen", "keys/other.pub")
    other = private_half(declared / "keys/other.pub").read_text()
    inside = shutil.copy(private_half(declared / "keys/release.pub"), declared / "private.pem")
    for value, message in (
        (tmp_path / "no", "does not exist"),
        (other, "not the private half"),
        (inside, "inside the workspace"),
    ):
        monkeypatch.setenv("SOUPCTL_SIGNING_KEY", str(value))
        result = declared.apply(expect=1)
        assert (message in result.err, result.work) == (True, {})
        assert other.splitlines()[1] not in result.text
    assert "release/router" not in declared.apply("--no-release").work

    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", Path(inside).read_text())
    assert declared.apply().work == {"release/router": "publish"}


def test_a_new_key_or_destination_copies_the_release_and_never_seals_it_again(applied, monkeypatch):
    applied.ok("keygen", "keys/next.pub")
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", "nowhere")
    applied.edit(
        "release/router", {"sign.publicKey": "keys/next.pub", "publish": ["dist", "mirror"]}
    )
    assert applied.apply().work == {"release/router": "publish"}
    assert sha256(applied / "mirror/router/1.0.0/model.sig") == sha256(
        applied / "dist/router/1.0.0/model.sig"
    )
    assert applied.drift().code == 0


def test_a_folder_that_holds_something_else_is_never_overwritten(applied):
    applied.write("dist/router/2.0.0/notes.txt", "mine")
    applied.edit("release/router", {"version": "2.0.0"})
    assert "exists with other content" in applied.apply(expect=4).out
    assert (applied / "dist/router/2.0.0/notes.txt").read_text() == "mine"


def test_dropped_rows_are_counted_in_the_lock_and_the_bom(declared):
    declared.write_tickets(
        [*routing_rows(200), *((f"{n} " + "hello " * 50, "billing") for n in range(9))]
    )
    declared.edit(
        "adapter/router", {"train.maxLength": 40, "train.overflow": "drop", "gates": None}
    )
    declared.edit("release/router", {"ungated": True})
    declared.apply()
    dropped = declared.show("adapter/router")["droppedRows"]
    bom = json.loads((declared / "dist/router/1.0.0/bom.cdx.json").read_text())
    assert dropped > 0
    assert {"name": "soupctl:droppedRows", "value": str(dropped)} in bom["metadata"]["component"][
        "properties"
    ]
    assert statement(declared / "dist/router/1.0.0", "gates")["predicate"]["ungated"]
