"""`verify --dest`, `--base` and `--policy`."""

import json
import shutil

import pytest

from tests.support.harness import WEIGHTS, cli, flip_a_byte
from tests.support.releases import FIRST, RELEASE, contents, problems, verify

SIGNERS = {"signers": [{"publicKey": "keys/release.pub"}]}


def by_policy(workspace, policy, release="dist/router"):
    path = workspace.write("policy.yaml", policy if isinstance(policy, str) else json.dumps(policy))
    return cli("verify", workspace / release, "--policy", path, "-o", "json")


@pytest.mark.parametrize("exists", [False, True])
def test_dest_gets_the_files_and_can_be_asked_for_again(applied, tmp_path, exists):
    dest = tmp_path / "dest"
    if exists:
        dest.mkdir()
    for _ in range(2):
        assert verify(applied, applied / "dist/router", "--dest", dest).json["dest"] == str(dest)
        assert contents(dest) == contents(applied / FIRST)


def test_nothing_is_kept_if_verification_or_the_policy_fails(applied, tmp_path):
    policy = applied.write("policy.yaml", "builder: someone-else")
    assert problems(verify(applied, applied / FIRST, "--dest", tmp_path / "a", "--policy", policy))
    flip_a_byte(applied / FIRST / WEIGHTS)
    assert problems(verify(applied, applied / FIRST, "--dest", tmp_path / "a"))
    assert not (tmp_path / "a").exists()


def test_dest_never_replaces_other_files(applied):
    before = applied.files()
    result = verify(applied, applied / FIRST, "--dest", applied / "data")
    assert (result.code, applied.files()) == (1, before)


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "a\\..\\..\\escaped", "c:escaped"])
def test_not_even_a_signed_name_may_leave_the_folder(applied, tmp_path, name):
    from soupctl_reconcilers.outputs.release import Signer
    from soupctl_reconcilers.releases import layout
    from soupctl_reconcilers.releases.signing import bundles, signers

    sign_statement = signers.signer_for(
        Signer(public_key=(applied / "keys/release.pub").read_text()), applied.root
    )
    whole, listing = bundles.file_list({name: "0" * 64})
    signature = sign_statement(
        bundles.statement(layout.PREDICATE_TYPES["model.sig"], {"x": whole}, listing)
    )
    applied.write(f"{FIRST}/model.sig", signature)
    result = verify(applied, applied / FIRST, "--dest", tmp_path / "dest")
    assert "cannot be a file of a release" in problems(result)


def test_base_must_have_the_attested_files_and_no_others_that_load(applied, tmp_path):
    base = shutil.copytree(applied / "models/tiny", tmp_path / "base")
    (base / "notes.txt").touch()
    assert verify(applied, applied / FIRST, "--base", base).json["checked"] == ["base"]
    flip_a_byte(base / "model.safetensors")
    (base / "config.json").rename(base / "adapter_config.json")
    found = problems(verify(applied, applied / FIRST, "--base", base))
    for words in ("safetensors is altered", " config.json is missing", "_config.json was added"):
        assert words in found
    (tmp_path / "empty").mkdir()
    assert problems(verify(applied, applied / FIRST, "--base", tmp_path / "empty"))


def test_a_release_that_meets_every_demand_verifies(applied, monkeypatch):
    monkeypatch.setenv("SOUPCTL_BUILDER", "https://ci.example.invalid/release")
    applied.git("remote", "add", "origin", "git@example.invalid:acme/adapters.git")
    applied.ok("keygen", "keys/old.pub")
    applied.edit("adapter/router", {"train.seed": 1})
    applied.edit("dataset/tickets", {"license": "cc-by-4.0"})
    applied.edit(RELEASE, {"version": "2"})
    applied.commit()
    applied.apply()
    policy = """
        signers: [{publicKey: keys/old.pub}, {publicKey: keys/release.pub}]
        revoked: [{publicKey: keys/old.pub}]
        builder: https://ci.example.invalid/release
        source: {repository: "https://example.invalid/acme/adapters", branch: main, clean: true}
        gates: [{name: quality, checks: [{name: fit, min: 0, max: 99}]}]
        licenses: {allow: [Apache-2.0, CC BY 4.0]}
    """
    assert by_policy(applied, policy).json["checked"] == ["policy"]


@pytest.mark.parametrize(
    ("demand", "words"),
    [
        ({"revoked": SIGNERS["signers"]}, "which is revoked"),
        ({"builder": "ci"}, "not by ci"),
        ({"source": {"repository": "example.invalid/a"}}, "from no known repository"),
        ({"source": {"branch": "stable"}}, "on main, not on stable"),
        ({"gates": [{"name": "safety"}]}, "did not go through gate `safety`"),
        ({"gates": [{"name": "quality", "checks": [{"name": "x"}]}]}, "no score for `quality/x`"),
        ({"gates": [{"name": "quality", "checks": [{"name": "fit", "min": 99}]}]}, "below 99"),
        ({"gates": [{"name": "quality", "checks": [{"name": "fit", "max": 0}]}]}, "above 0"),
        ({"licenses": {"allow": "MIT"}}, "model/tiny: Apache-2.0 is not in"),
        ({"licenses": {"deny": "MIT"}}, "dataset/tickets: its licence is unknown"),
    ],
)
def test_each_demand_that_is_not_met_fails(applied, demand, words):
    assert words in problems(by_policy(applied, SIGNERS | demand))


def test_a_clean_merge_of_a_dirty_adapter_is_not_clean(applied):
    applied.duplicate("adapter/router", "adapter/dirty", {"train.seed": 1, "gates": None})
    applied.apply()
    sources = [{"adapter": "router"}, {"adapter": "dirty"}]
    applied.declare("adapter/soup", {"model": "tiny", "merge": {"sources": sources}})
    applied.duplicate(RELEASE, "release/soup", {"adapter": "soup", "ungated": True})
    applied.commit()
    applied.apply()
    result = by_policy(applied, SIGNERS | {"source": {"clean": True}}, "dist/soup")
    assert problems(result) == "its ancestor adapter/dirty was not built from a clean tree"


def test_a_key_on_the_command_line_cannot_get_around_the_policy(applied):
    applied.ok("keygen", "keys/other.pub")
    revoking = applied.write("revoking.yaml", "revoked: [{publicKey: keys/release.pub}]")
    assert "revoked" in problems(verify(applied, applied / FIRST, "--policy", revoking))
    listing = applied.write("listing.yaml", "signers: [{publicKey: keys/other.pub}]")
    assert "not among the signers" in verify(applied, applied / FIRST, "--policy", listing).err


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("", "a policy is one mapping"),
        ("source: {}", "demands nothing"),
        ("builder: ci", "without a signer to trust"),
        ("builder: ci\nsigner: []", "policy.yaml:2:1"),
        ("builder: ci\nbuilder: ci", "given twice"),
        ("builder:\nsource: {clean: true}", "`builder` is empty"),
        ("builder: ci\nsigners:\n- publicKey: no.pub", "policy.yaml:3:3"),
    ],
)
def test_a_mistake_in_a_policy_is_an_error_and_never_a_pass(applied, policy, words):
    result = by_policy(applied, policy)
    assert (result.code, words in result.err) == (1, True), result.err


@pytest.mark.parametrize(
    "options", [(), ("--identity", "a"), ("--issuer", "b"), ("--key", "k", "--identity", "a")]
)
def test_verify_needs_exactly_one_whole_signer(applied, options):
    assert cli("verify", applied / FIRST, *options).code == 1


def test_what_git_and_the_hub_add_to_a_download_passes_but_code_does_not(applied, tmp_path):
    for name in (".gitattributes", ".gitignore", ".cache/huggingface/download/model.sig.metadata"):
        applied.write(f"{FIRST}/{name}", "text")
    applied.git("init", FIRST)
    assert verify(applied, applied / FIRST, "--dest", tmp_path / "kept").code == 0
    assert not list((tmp_path / "kept").glob(".*"))
    for name in (".github/run.py", ".cache/huggingface/run.py", "attestations/.gitignore"):
        added = applied.write(f"{FIRST}/{name}", "text")
        assert problems(verify(applied, applied / FIRST)) == f"{name} was added"
        added.unlink()
