"""How far a withdrawal reaches: from other clones, and where other copies and owners are."""

import shutil

import pytest

from tests.kinds.adapter.test_signed_imports import TAKEN, downstream, trusted
from tests.kinds.release.test_withdrawal import REASON, WEIGHTS, withdraw
from tests.support.channels import release_anew
from tests.support.harness import Workspace
from tests.support.releases import RELEASE, verify


def without_its_store(workspace):
    ignored = shutil.ignore_patterns("store", "cache", "dist")
    return Workspace(shutil.copytree(workspace.root, workspace / "../other", ignore=ignored))


def survivors(workspace):
    return workspace.entries["release/router/1.0.0"]["outputs"]["survivors"]


def test_a_destination_that_left_with_an_earlier_version_is_named(applied):
    release_anew(applied, "1.1.0")
    applied.edit(RELEASE, {"publish": ["new"]})
    applied.apply()
    withdraw(applied, "1.0.0")
    assert "dist, which has left `publish`" in applied.ok("plan").text
    withdraw(applied, "1.0.0", erase=True)
    applied.apply()
    assert survivors(applied) == ["a copy may survive in dist, which has left `publish`"]


@pytest.mark.parametrize(("format", "file"), [("peft", WEIGHTS), ("gguf", "adapter.gguf")])
def test_a_clone_erases_an_old_version_and_survives_losing_its_lock(
    applied, tmp_path, format, file
):
    shared = tmp_path / "shared"
    applied.edit(RELEASE, {"publish": [str(shared)], "format": format, "version": "2"})
    applied.apply()
    release_anew(applied, "3")
    applied.apply()
    before, clone = applied.lock, without_its_store(applied)
    withdraw(clone, "2")
    clone.apply("--target", "release/router/2")
    shutil.rmtree(clone / ".soupctl")
    withdraw(clone, "2", erase=True)
    clone.apply("--target", "release/router/2")
    assert [(shared / "router" / version / file).exists() for version in "23"] == [False, True]

    done = clone.entries["release/router/2"]["outputs"]
    shutil.rmtree(clone / ".soupctl")
    clone.write("soupctl.lock", before)
    clone.apply("--target", "release/router/2")
    assert clone.entries["release/router/2"]["outputs"] == done


def test_another_signers_copy_under_the_same_version_stays(applied, tmp_path):
    shared, other = tmp_path / "shared", without_its_store(applied)
    (other / "soupctl.lock").unlink()
    shutil.rmtree(other / "keys")
    shutil.rmtree(other / ".soupctl")
    other.ok("keygen")
    other.edit("adapter/router", {"train.seed": 7})
    other.edit(RELEASE, {"publish": [str(shared)]})
    other.apply()
    release_anew(applied, "1.1.0")
    applied.edit(RELEASE, {"publish": ["dist", str(shared)]})
    applied.apply()
    withdraw(applied, "1.0.0", erase=True)
    applied.apply()
    assert verify(other, shared / "router/1.0.0").code == 0
    assert not (applied / "dist/router/1.0.0" / WEIGHTS).exists()
    assert survivors(applied) == [f"1.0.0 in {shared} is another signer's, and stays"]
    assert applied.is_settled()


def test_a_clone_imports_no_weights_that_its_lock_has_as_withdrawn(applied):
    shutil.copytree(applied / "dist/router/1.0.0", applied / "vendor")
    release_anew(applied, "1.1.0")
    withdraw(applied, "1.0.0", erase=True)
    applied.apply()
    clone = without_its_store(applied)
    clone.declare(
        TAKEN, {"model": "tiny", "import": {"source": "vendor", "verify": trusted(clone)}}
    )
    assert REASON in clone.apply("--target", TAKEN, expect=4).text


def test_an_unverified_import_heeds_the_notice_of_a_sibling(applied):
    applied.edit(RELEASE, {"version": "1.0.1"})
    applied.apply()
    ours = downstream(applied, "ours", str(applied / "dist/router/1.0.1"), verify=None)
    withdraw(applied, "1.0.0")
    applied.apply()
    assert "withdrawn" in ours.apply(expect=3).text


def test_prevent_destroy_protects_an_adapter_that_the_release_has_left(applied):
    applied.duplicate("adapter/router", "adapter/next", {"train.seed": 7})
    applied.edit("adapter/router", {"lifecycle": {"preventDestroy": True}})
    applied.edit(RELEASE, {"adapter": "next", "version": "1.1.0"})
    applied.apply()
    withdraw(applied, "1.0.0", erase=True)
    assert "of adapter/router forbids `erase`" in applied.apply(expect=4).text
    assert applied.stored_weights().exists()
