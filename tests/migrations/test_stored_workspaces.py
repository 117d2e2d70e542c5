"""What an earlier soupctl stored opens whole. A fixture is never regenerated."""

import json
import shutil

import pytest

from tests.support.harness import REPOSITORY, Workspace
from tests.support.releases import problems, verify

FIXTURES = sorted((REPOSITORY / "tests/fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "other")  # Its packages are not today's.
    return Workspace(shutil.copytree(request.param, tmp_path / "stored"))


def test_there_is_a_fixture_for_the_format_that_is_written_now(applied):
    assert f"format-{json.loads(applied.lock)['format_version']}" in {
        path.name for path in FIXTURES
    }


def test_it_plans_as_up_to_date_and_every_byte_checks_out(stored):
    before = stored.files()
    assert stored.is_settled()
    assert stored.drift().code == 0
    assert stored.apply().work == {}
    assert stored.ok("gc", "--keep-days", "0", "--dry-run", "-o", "json").json["blobs"] == {}
    assert stored.files() == before


def test_its_store_alone_gives_every_identity_back_without_work(stored):
    before = stored.entries
    stored.write(
        "soupctl.lock",
        json.dumps(
            {
                "format_version": 1,
                "resources": {"environment/default": before["environment/default"]},
            }
        ),
    )
    shutil.rmtree(stored / "dist")
    assert not {"train", "merge", "evaluate"} & set(stored.apply().work.values())
    assert {a: e["identity"] for a, e in stored.entries.items()} == {
        a: e["identity"] for a, e in before.items()
    }


def test_its_release_verifies(stored):
    assert (
        "router 1.0.0"
        in stored.ok("verify", stored / "dist/router", "--key", stored / "keys/release.pub").out
    )


def test_its_saved_plan_applies(stored):
    assert stored.apply(stored / "saved.plan").work == {"release/router": "publish"}


@pytest.mark.parametrize("name", ["soupctl.lock", "store/store.json", "saved.plan"])
def test_a_newer_format_is_refused_and_left_as_it_is(stored, name):
    stored.write(name, json.dumps(json.loads((stored / name).read_text()) | {"format_version": 99}))
    before = stored.files()
    assert "upgrade soupctl" in stored.apply(stored / "saved.plan", expect=1).err
    assert stored.files() == before


def test_the_later_kinds_open_whole(tmp_path, monkeypatch):
    """Channels, a withdrawal, formats, a canary, a teacher, builders and an import."""
    monkeypatch.setattr("platform.machine", lambda: "other")
    stored = Workspace(shutil.copytree(REPOSITORY / "tests/fixtures/kinds-1", tmp_path / "stored"))
    before, release = stored.files(), stored / "dist/router"
    assert stored.plan("--no-refresh").work == {}
    assert stored.apply("--exclude", "server").work == {}
    assert stored.drift("--exclude", "server").code == 0
    assert stored.ok("gc", "--keep-days", "0", "--dry-run", "-o", "json").json["blobs"] == {}
    assert stored.files() == before
    assert stored.entries["server/prod/router"]["outputs"]["percent"] == 0
    assert verify(stored, release, "--channel", "prod").json["version"] == "1.0.0"
    assert verify(stored, stored / "dist/router-gguf").code == 0
    assert "An example." in problems(verify(stored, release / "0.9.0"))


def test_the_fields_of_0_3_open_whole(tmp_path, monkeypatch):
    """Rivals, a race, commands, images, an `output`, `merged-gguf`, `require` and a voucher."""
    monkeypatch.setattr("platform.machine", lambda: "other")
    stored = Workspace(shutil.copytree(REPOSITORY / "tests/fixtures/fields-1", tmp_path / "stored"))
    before, entries = stored.files(), stored.entries
    assert stored.is_settled()
    assert stored.apply().work == {}
    assert stored.drift().code == 0
    assert stored.ok("gc", "--keep-days", "0", "--dry-run", "-o", "json").json["blobs"] == {}
    assert stored.files() == before
    assert "against rival big" in stored.ok("show", "gate/quality/router").out
    assert "stopped at step 2 of 8" in stored.ok("status").out
    assert verify(stored, stored / "dist/local").code == 0
    stored.ok(
        "verify", stored / "dist/router", "--channel", "prod", "--key", stored / "keys/next.pub"
    )

    kept = {a: e for a, e in entries.items() if not a.startswith(("adapter/", "gate/"))}
    stored.write("soupctl.lock", json.dumps({"format_version": 1, "resources": kept}))
    assert not {"train", "merge", "evaluate"} & set(stored.apply().work.values())
    assert {a: e["identity"] for a, e in stored.entries.items()} == {
        a: e["identity"] for a, e in entries.items()
    }
