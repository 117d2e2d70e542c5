"""Two teams, each with a key of its own, in one workspace."""

import os

import pytest

from tests.kinds.release.test_release import private_half
from tests.support.harness import cli
from tests.support.releases import RELEASE

VARIABLE = "SOUPCTL_SIGNING_KEY"


@pytest.fixture
def keys(applied):
    applied.ok("keygen", "keys/other.pub")
    applied.edit(RELEASE, {"version": "2"})
    applied.duplicate(RELEASE, "release/other", {"sign.publicKey": "keys/other.pub"})
    applied.declare("channel/prod", {"follow": ["router", "other"]})
    return [private_half(applied / f"keys/{name}.pub") for name in ("release", "other")]


@pytest.mark.parametrize(
    "listed",
    [
        lambda keys: os.pathsep.join(map(str, keys)) + os.pathsep,
        lambda keys: "".join(key.read_text() for key in keys).replace("\n", "\r\n"),
        lambda keys: ",".join(key.read_text().replace("\n", "\\n") for key in keys),
    ],
)
def test_each_release_is_signed_with_its_own_of_the_keys(applied, keys, monkeypatch, listed):
    monkeypatch.setenv(VARIABLE, listed(keys))
    assert applied.apply().json["waiting"] == []
    for name, key in (("router", "release"), ("other", "other")):
        given = ("--channel", "prod", "--key", applied / f"keys/{key}.pub")
        assert cli("verify", applied / f"dist/{name}", *given).code == 0


def test_a_release_whose_key_is_absent_waits_and_holds_up_no_other(applied, keys, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(keys[0]))
    first = applied.apply()
    assert first.work == {RELEASE: "publish", "channel/prod/router": "promote"}
    assert first.addresses("waiting") == {"release/other", "channel/prod/other"}
    assert (applied.apply().work, (applied / "dist/other").exists()) == ({}, False)
    assert "no private key" in applied.apply("--target", "release/other", expect=1).err

    monkeypatch.setenv(VARIABLE, f"{keys[0]}{os.pathsep}{keys[1]}.typo")
    assert f"file 2 of {VARIABLE} does not exist" in applied.apply(expect=1).err
    monkeypatch.setenv(VARIABLE, str(keys[1]))
    assert applied.apply().work == {"release/other": "publish", "channel/prod/other": "promote"}
    assert applied.is_settled()


def test_a_move_whose_key_is_absent_holds_up_no_other_in_its_channel(applied, keys, monkeypatch):
    applied.apply("--target", "release/router", "--target", "release/other")
    applied.declare("channel/prod", {"versions": {"router": "2", "other": "2"}})
    monkeypatch.setenv(VARIABLE, str(keys[0]))
    assert applied.apply("--target", "channel/prod").work == {"channel/prod/router": "promote"}
