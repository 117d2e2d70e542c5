"""Releases on the Hub."""

import pytest

from tests.support.harness import WEIGHTS
from tests.support.releases import FIRST, RELEASE, contents, details, problems, verify

NAME = "acme/ticket-router"


@pytest.fixture
def hub(applied, writable_hub):
    applied.edit(RELEASE, {"publish": f"hf://{NAME}"})
    return writable_hub


def test_a_version_is_one_tagged_commit_even_if_tagging_fails_at_first(applied, hub):
    applied.apply()
    assert [asked["visibility"] for asked in hub.created] == ["private"]
    files = dict(hub.files(NAME, "1.0.0"))
    del files[".gitattributes"]
    assert files == contents(applied / FIRST)

    applied.edit(RELEASE, {"version": "2"})
    hub.failing = "POST .*/tag/.*"
    applied.apply(expect=1)
    hub.failing = None
    applied.apply()
    assert hub.messages == ["Release router 1.0.0", "Release router 2"]
    assert hub.refs[NAME]["2"] == hub.refs[NAME]["main"]


@pytest.mark.parametrize(
    ("ref", "more"), [("main", {}), ("v1", {}), ("main", {"model.sig": b"{}"})]
)
def test_a_repository_with_other_files_is_left_alone(applied, hub, ref, more):
    hub.refs[NAME][ref] = hub.push(NAME, {"model.safetensors": b"someone's model"} | more)
    assert "holds files that are no release" in applied.apply(expect=1).err
    assert hub.messages == []


def test_another_releases_repository_is_left_alone(applied, hub):
    applied.apply()
    applied.duplicate(RELEASE, "release/other", {"version": "2"})
    assert "no release of other" in applied.apply(expect=1).err
    assert hub.messages == ["Release router 1.0.0"]


def test_repair_knows_its_repository_by_a_tag_when_main_has_no_signature(applied, hub):
    applied.apply()
    hub.push(NAME, {"README.md": b"Moved."})
    applied.edit(RELEASE, {"version": "2"})
    applied.apply("--repair")
    assert verify(applied, f"hf://{NAME}").json["version"] == "2"


@pytest.mark.parametrize("ref", ["main", "1.0.0"])
def test_an_edit_on_the_hub_is_drift_that_repair_mends(applied, hub, ref):
    applied.apply()
    hub.refs[NAME][ref] = hub.push(NAME, hub.files(NAME, "main") | {WEIGHTS: b"other"})
    assert f"hf://{NAME}@{ref}" in details(applied.drift(), "resource_drift")
    assert f"{WEIGHTS} is altered" in problems(verify(applied, f"hf://{NAME}@{ref}"))
    applied.apply("--repair")
    assert applied.drift().code == 0


def test_a_tag_on_another_version_fails(applied, hub):
    applied.apply()
    hub.refs[NAME]["2"] = commit = hub.refs[NAME]["1.0.0"]
    assert "signed as router/1.0.0" in problems(verify(applied, f"hf://{NAME}@2"))
    assert verify(applied, f"hf://{NAME}@{commit}").code == 0


def test_without_a_token_a_private_repository_is_unchecked_and_not_gone(applied, hub, monkeypatch):
    applied.apply()
    monkeypatch.delenv("HF_TOKEN")
    result = applied.drift()
    assert (result.code, result.addresses("unchecked")) == (1, {RELEASE})


def test_the_hub_is_left_alone_for_as_long_as_it_asks_and_its_reason_is_shown(
    applied, writable_hub, monkeypatch
):
    applied.edit(RELEASE, {"publish": "hf://acme"})
    writable_hub.throttled = {"POST .*/commit/main": 1}
    applied.apply()
    assert len(writable_hub.seen("POST .*/commit/main")) == 2

    monkeypatch.setattr(writable_hub, "_commit", lambda *_: (400, {"error": "Over your quota"}))
    applied.edit(RELEASE, {"version": "2"})
    assert "Over your quota" in applied.apply(expect=1).err
