"""`apply --repair`, `reproduce`, and the state of the tree that a build came from."""

import base64
import json
import shutil
import subprocess

import pytest
import torch

from tests.support.harness import WEIGHTS, flip_a_byte
from tests.support.tiny import routing_rows


def test_repair_takes_a_stored_adapter_from_its_release(applied):
    before = applied.files()
    flip_a_byte(applied.stored_weights())
    applied.blob(applied.entries["adapter/router"]["build"]["record"]).unlink()
    applied.blob(applied.entries["dataset/tickets"]["outputs"]["digest"]).unlink()
    result = applied.apply("--repair")
    assert (result.work, set(result.json["repaired"])) == (
        {},
        {"dataset/tickets", "adapter/router", "release/router"},
    )
    assert applied.files() == before


def test_repair_takes_a_published_file_from_another_destination(applied):
    applied.edit("release/router", {"publish": ["dist", "mirror"]})
    applied.apply()
    flip_a_byte(applied.stored_weights())
    flip_a_byte(applied / "dist/router/1.0.0" / WEIGHTS)
    applied.apply("--repair")
    assert applied.drift().code == 0


def test_with_no_intact_copy_repair_names_replace_which_builds_anew(applied):
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    applied.apply()
    flip_a_byte(applied.stored_weights("adapter/other"))
    shutil.rmtree(applied / ".soupctl/cache")
    assert "--replace adapter/other" in applied.apply("--repair", expect=3).out
    assert applied.apply("--replace", "adapter/other").work == {"adapter/other": "train"}
    assert applied.drift().code == 0


def test_lost_evidence_is_scored_again_on_request(applied):
    applied.blob(
        applied.entries["gate/quality/router"]["outputs"]["checks"][0]["adapterScore"]["evidence"]
    ).unlink()
    assert applied.apply("--repair", expect=3).addresses("resource_drift") == {
        "gate/quality/router"
    }
    applied.apply("--replace", "gate/quality/router")
    assert applied.drift().code == 0


def test_reproduce_gives_the_same_bytes_from_the_recorded_inputs(applied):
    applied.write_tickets(routing_rows(20))
    applied.edit("adapter/router", {"train.seed": 9})
    before = applied.files()
    found = applied.ok("reproduce", "adapter/router", "-o", "json").json
    assert (found["identical"], found["differences"]) == (True, [])
    assert applied.files() == before


def test_reproduce_says_how_far_apart_two_builds_are_and_what_differed(applied, monkeypatch):
    def cpu_has_bf16(has):
        features = {**torch.cpu.get_capabilities(), "avx512_bf16": has, "amx_bf16": False}
        monkeypatch.setattr("torch.cpu.get_capabilities", lambda: features)

    cpu_has_bf16(False)
    applied.duplicate("adapter/router", "adapter/auto", {"train.precision": "auto", "gates": None})
    applied.apply()
    cpu_has_bf16(True)
    result = applied.run("reproduce", "adapter/auto", "-o", "json")
    assert result.code == 3
    assert 0 < result.json["distance"]["relative_distance"] < 1
    assert {"path": "precision", "before": "fp32", "after": "bf16"} in result.json["differences"]


def test_a_dirty_build_keeps_a_patch_that_recreates_the_files_it_used(applied):
    applied.write_tickets(routing_rows(210))
    applied.duplicate("adapter/router", "adapter/new")
    applied.duplicate("release/router", "release/new", {"adapter": "new"})
    applied.write("notes.txt", "unrelated")
    applied.apply("--target", "release/new")

    bundle = json.loads(
        (applied / "dist/new/1.0.0/attestations/provenance.sigstore.json").read_text()
    )
    statement = json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))
    source = statement["predicate"]["buildDefinition"]["externalParameters"]["source"]
    assert source["dirty"]
    clone = applied.clone()
    subprocess.run(["git", "apply", applied.blob(source["patch"])], cwd=clone.root, check=True)
    assert clone.show("adapter/new")["identity"] == applied.entries["adapter/new"]["identity"]
    assert not (clone / "notes.txt").exists()


def test_require_clean_tree_releases_only_a_build_from_a_clean_tree(applied):
    applied.edit("adapter/router", {"train.seed": 1})
    applied.edit("release/router", {"version": "2", "requireCleanTree": True})
    assert applied.apply(expect=4).work == {}

    applied.edit("release/router", {"requireCleanTree": None})
    applied.apply("--no-release")
    applied.edit("release/router", {"requireCleanTree": True})
    dirty_lock = applied.lock
    applied.commit()
    assert "--replace adapter/router" in applied.apply(expect=4).out
    applied.apply("--replace", "adapter/router", "--no-release")

    applied.write("soupctl.lock", dirty_lock)
    assert applied.apply().work == {"adapter/router": "reuse", "release/router": "publish"}
    assert (
        "clean"
        in applied.ok("verify", applied / "dist/router", "--key", applied / "keys/release.pub").out
    )


def test_a_release_with_no_copy_left_is_given_up_under_a_new_version(applied):
    flip_a_byte(applied.stored_weights())
    shutil.rmtree(applied / "dist")
    applied.apply("--repair", expect=3)
    both = ("--replace", "adapter/router", "--replace", "release/router")
    assert "raise the version" in applied.apply(*both, expect=4).out
    applied.edit("release/router", {"version": "1.0.1"})
    applied.apply(*both)
    assert applied.drift().code == 0


def test_replacing_a_release_copies_it_again_and_never_seals_it_again(applied):
    before, release = applied.files(), applied.entries["release/router"]["outputs"]
    applied.blob(release["digest"]).unlink()
    applied.blob(release["seal"]["files"]["model.sig"]).unlink()
    assert applied.drift().addresses("resource_drift") == {"release/router"}
    applied.apply("--replace", "release/router")
    assert applied.files() == before


@pytest.mark.parametrize("hide", ["an ignored manifest", "a deleted part of the data"])
def test_a_tree_is_not_clean_if_the_commit_lacks_what_was_built(applied, hide):
    applied.write_tickets(routing_rows(210)[200:], "data/more.csv")
    applied.edit("dataset/tickets", {"source": "data/*.csv"})
    applied.edit("adapter/router", {"train.seed": 1})
    applied.edit("release/router", {"version": "2", "requireCleanTree": True})
    applied.commit()
    assert applied.plan().code == 0
    if hide == "an ignored manifest":
        applied.write(".gitignore", "/dist/\nadapter-*\n")
        applied.git("rm", "--cached", "manifests/adapter-router.yaml")
        applied.commit()
    else:
        (applied / "data/more.csv").unlink()
    assert "requireCleanTree" in applied.plan().json["blocked"][0]["detail"]
