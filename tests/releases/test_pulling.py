"""`verify --channel NAME --dest DIR --update`, as an init container runs it."""

import os
import shutil

import pytest

from tests.support.channels import POINTER, pin, pull
from tests.support.harness import WEIGHTS, Workspace, flip_a_byte
from tests.support.killing import states_at_each_write
from tests.support.releases import FIRST, RELEASE, contents, problems, verify


@pytest.fixture
def dest(staged, tmp_path):
    """It holds 1.0.0, and prod has moved on."""
    folder = tmp_path / "volume/router"
    assert pull(staged, "--dest", folder, "--update").code == 0
    shutil.copy(staged / POINTER, tmp_path / "older")
    pin(staged, "1.1.0")
    staged.apply()
    return folder


def test_update_replaces_the_folder_in_one_step(staged, dest, tmp_path):
    old, new = contents(staged / FIRST), contents(staged / "dist/router/1.1.0")
    assert "give `--update`" in pull(staged, "--dest", dest).text
    (dest.parent / ".router.soupctl/router.prod.sequence").write_text("1")
    with states_at_each_write(dest.parent, tmp_path) as states:
        assert pull(staged, "--dest", dest, "--update").code == 0
    assert [contents(state / "router") for state in states] == [old]
    assert contents(dest) == new


def test_an_older_pointer_is_refused(staged, dest, tmp_path):
    pull(staged, "--dest", dest, "--update")
    shutil.copy(tmp_path / "older", staged / POINTER)
    assert "is an older pointer" in problems(pull(staged, "--dest", dest, "--update"))
    assert contents(dest) == contents(staged / "dist/router/1.1.0")


def test_the_pointer_of_another_channel_release_or_signer_is_refused(staged, dest, tmp_path):
    stranger = Workspace(shutil.copytree(staged.root, tmp_path / "stranger"))
    stranger.ok("keygen", "keys/other.pub")
    stranger.edit(RELEASE, {"sign.publicKey": "keys/other.pub"})
    stranger.duplicate(RELEASE, "release/other", {"sign.publicKey": "keys/release.pub"})
    stranger.edit("channel/prod", {"after": None, "versions.other": "1.1.0"})
    stranger.apply("--replace", "channel/prod/router")
    for source, words in {
        staged / POINTER.replace("prod", "staging"): "pointer of router in staging",
        stranger / POINTER.replace("router", "other"): "pointer of other in prod",
        stranger / POINTER: "not signed with this key",
    }.items():
        shutil.copy(source, staged / POINTER)
        assert words in problems(pull(staged, "--dest", dest, "--update"))
    assert contents(dest) == contents(staged / FIRST)


def test_a_version_that_does_not_verify_leaves_the_folder_alone(staged, dest):
    flip_a_byte(staged / "dist/router/1.1.0" / WEIGHTS)
    assert "is altered" in problems(pull(staged, "--dest", dest, "--update"))
    shutil.rmtree(staged / "dist/router/1.1.0")
    shutil.copytree(staged / FIRST, staged / "dist/router/1.1.0")
    assert "that the pointer names" in problems(pull(staged, "--dest", dest, "--update"))
    assert contents(dest) == contents(staged / FIRST)


def test_a_mount_point_and_a_folder_of_other_files_are_refused(staged, dest, monkeypatch):
    for folder, words in {
        staged / "data": "holds something else",
        staged / "dist/router/1.1.0/x": "inside the release",
    }.items():
        assert words in pull(staged, "--dest", folder, "--update").text
    assert (staged / "data/tickets.csv").exists()
    monkeypatch.setattr(os.path, "ismount", lambda path: path == dest)
    assert "a folder inside the volume" in pull(staged, "--dest", dest, "--update").text


def test_name_and_version_are_demands(staged):
    assert verify(staged, staged / FIRST, "--name", "router", "--version", "1.0.0").code == 0
    assert "not other 1.0.0" in problems(verify(staged, staged / FIRST, "--name", "other"))
    assert "not router 1.1.0" in problems(pull(staged, "--version", "1.1.0"))
    assert pull(staged, channel="beta").code == 1
