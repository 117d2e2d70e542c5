"""A new key, as consumers see it. It follows docs/how-to/rotate-keys.md."""

import json
import shutil

import pytest

from tests.support.channels import PROD, pin, release_anew
from tests.support.harness import cli
from tests.support.releases import RELEASE, problems

OLD, NEW = "keys/release.pub", "keys/next.pub"


@pytest.fixture
def rotated(applied):
    applied.declare("channel/prod", {"versions": {"router": "1.0.0"}})
    applied.apply()
    applied.ok("keygen", NEW)
    applied.edit(RELEASE, {"sign.publicKey": NEW})
    return applied


def pull(workspace, *keys, at=None, options=("--channel", "prod")):
    trusted = (part for key in keys for part in ("--key", workspace / key))
    return cli("verify", at or workspace / "dist/router", *trusted, *options, "-o", "json")


def test_what_verified_goes_on_verifying_until_it_moves(rotated):
    release_anew(rotated, "1.1.0")
    assert PROD not in rotated.apply().work
    rotated.edit(RELEASE, {"withdrawn": [{"version": "1.1.0", "reason": "No"}]})
    release_anew(rotated, "1.2.0", steps=5)
    rotated.apply()
    assert (pull(rotated, OLD).code, rotated.drift().code, rotated.is_settled()) == (0, 0, True)

    for version, alone in (("1.2.0", 0), ("1.0.0", 3)):
        pin(rotated, version)
        rotated.apply()
        assert pull(rotated, OLD, NEW).json["version"] == version
        assert (pull(rotated, OLD).code, pull(rotated, NEW).code) == (3, alone)


def test_after_a_leak_the_new_key_vouches_for_named_versions_only(rotated):
    first = rotated / "dist/router/1.0.0"
    assert pull(rotated, NEW, at=first, options=()).code == 3
    rotated.edit(RELEASE, {"vouchFor": ["1.0.0"]})
    rotated.apply()
    policy = {"signers": [{"publicKey": NEW}], "revoked": [{"publicKey": OLD}]}
    rotated.write("policy.yaml", json.dumps(policy))
    found = pull(rotated, options=("--channel", "prod", "--policy", rotated / "policy.yaml"))
    assert (found.code, found.json["version"]) == (0, "1.0.0")
    assert pull(rotated, NEW, at=first, options=()).code == 0
    assert (rotated.drift().code, rotated.is_settled()) == (0, True)

    shutil.rmtree(rotated / "dist/router/_vouched")
    assert rotated.drift().code == 3
    rotated.apply()
    assert pull(rotated, NEW).code == 0


def test_a_voucher_does_not_cover_what_the_leaked_key_signed_under_that_version(rotated, tmp_path):
    thief = type(rotated)(shutil.copytree(rotated.root, tmp_path / "thief"))
    for name in (".soupctl", "dist", ".git"):
        shutil.rmtree(thief / name)
    (thief / "soupctl.lock").unlink()
    thief.edit(RELEASE, {"sign.publicKey": OLD})
    release_anew(thief, "1.0.0", steps=5)
    thief.apply()
    rotated.edit(RELEASE, {"vouchFor": ["1.0.0"]})
    rotated.apply()

    shutil.rmtree(first := rotated / "dist/router/1.0.0")
    shutil.copytree(thief / "dist/router/1.0.0", first)
    assert "vouches for" in problems(pull(rotated, NEW, at=first, options=()))


def test_a_version_that_was_never_sealed_cannot_be_vouched_for(rotated):
    rotated.edit(RELEASE, {"vouchFor": ["0.9.0"]})
    assert "router has no version 0.9.0 to vouch for" in rotated.run("plan").err


def test_a_voucher_reaches_every_kind_of_destination(rotated, remote):
    rotated.edit(RELEASE, {"sign.publicKey": OLD, "publish": [remote.destination]})
    rotated.apply()
    rotated.edit(RELEASE, {"sign.publicKey": NEW, "vouchFor": ["1.0.0"]})
    rotated.apply()
    assert pull(rotated, NEW, at=f"{remote.destination}/router").code == 0


def test_a_planned_rotation_after_a_leak_breaks_no_one(rotated):
    rotated.edit(RELEASE, {"vouchFor": ["1.0.0"]})
    rotated.apply()
    rotated.ok("keygen", "keys/third.pub")
    rotated.edit(RELEASE, {"sign.publicKey": "keys/third.pub"})
    assert "written for the last key" in rotated.apply(expect=1).text
    rotated.edit(RELEASE, {"vouchFor": None})
    rotated.apply()
    assert pull(rotated, NEW).code == 0


@pytest.mark.parametrize(("vouched", "code"), [([], 4), (["1.0.0"], 0)])
def test_another_store_takes_an_old_keys_version_only_with_a_voucher(rotated, vouched, code):
    release_anew(rotated, "1.1.0")
    pin(rotated, "1.1.0")
    rotated.edit(RELEASE, {"vouchFor": vouched})
    rotated.apply()
    shutil.rmtree(rotated / ".soupctl")
    pin(rotated, "1.0.0")
    rotated.apply("--target", "channel/prod", expect=code)
    assert pull(rotated, NEW).json["version"] == ("1.1.0" if code else "1.0.0")
