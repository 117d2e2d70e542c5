"""What holds alike for a registry, a bucket and the Hub."""

import shutil

import pytest

from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.support.harness import WEIGHTS, Workspace, cli
from tests.support.releases import FIRST, RELEASE, contents, details, problems, verify


@pytest.fixture
def published(applied, remote):
    applied.edit(RELEASE, {"publish": ["dist", remote.destination]})
    assert applied.apply().work == {RELEASE: "publish"}
    return applied


def test_a_destination_added_later_gets_the_same_bytes_and_only_once(published, remote, tmp_path):
    assert verify(published, remote.at("1.0.0"), "--dest", tmp_path / "got").code == 0
    assert contents(tmp_path / "got") == contents(published / FIRST)
    assert remote.at("1.0.0") in published.show(RELEASE)["locations"]
    assert published.apply().work == {}
    assert published.drift().code == 0

    (published / "soupctl.lock").unlink()
    assert published.apply().work[RELEASE] == "record"


def test_a_rollback_moves_current_and_needs_no_key(published, remote, monkeypatch):
    published.edit(RELEASE, {"version": "2"})
    published.apply()
    assert verify(published, remote.current).json["version"] == "2"

    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", "nowhere")
    published.edit(RELEASE, {"version": "1.0.0"})
    assert published.apply().work == {RELEASE: "promote"}
    assert verify(published, remote.current).json["version"] == "1.0.0"
    assert verify(published, remote.at("2")).code == 0
    assert published.drift().code == 0


def test_a_version_with_other_content_is_never_overwritten(applied, remote, tmp_path):
    rival = Workspace(shutil.copytree(applied.root, tmp_path / "rival"))
    rival.ok("keygen", "keys/rival.pub")
    rival.edit(RELEASE, {"sign.publicKey": "keys/rival.pub"})
    for workspace in (applied, rival):
        workspace.edit(RELEASE, {"version": "2", "publish": remote.destination})
    applied.apply()
    for options in ((), ("--replace", RELEASE)):
        refusal = details(rival.apply(*options, expect=4), "blocked")
        assert f"{remote.at('2')} exists with other content" in refusal
    assert verify(applied, remote.at("2")).code == 0


def test_repair_leaves_alone_what_another_machine_sealed_first(applied, front, tmp_path):
    late = Workspace(shutil.copytree(applied.root, tmp_path / "late"))
    applied.edit(RELEASE, {"version": "2", "publish": front.destination})
    applied.apply()
    late.edit(RELEASE, {"version": "2"})
    late.apply()
    late.edit(RELEASE, {"version": "3", "publish": front.destination})
    late.apply()
    assert late.drift().code == 0
    front.corrupt = late.entries[RELEASE]["outputs"]["seal"]["files"]["model.sig"]
    assert late.apply("--repair").json["repaired"] == [RELEASE]
    found = verify(applied, f"oci://{front.repository}:2").json["files"]
    assert found == applied.entries[RELEASE]["outputs"]["seal"]["files"]


def test_a_fresh_clone_takes_its_build_from_the_destination(published, remote):
    published.commit()
    clone = published.clone()
    clone.edit(RELEASE, {"version": "2", "publish": remote.destination})
    assert clone.apply().work["adapter/router"] == "fetch"
    assert (
        verify(clone, remote.at("2")).json["digest"] == published.show("adapter/router")["digest"]
    )


def test_verify_tells_a_version_that_is_not_there_from_one_that_fails(published, remote):
    assert verify(published, remote.at("9")).code == 1
    published.ok("keygen", "keys/other.pub")
    other = cli("verify", remote.at("1.0.0"), "--key", published / "keys/other.pub", "-o", "json")
    assert "was not signed with this key" in problems(other)


@pytest.fixture
def bucket(applied, minio):
    url = minio.new_bucket()
    applied.edit(RELEASE, {"publish": url})
    return Bucket(f"{url}/router")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda bucket: bucket.write(f"1.0.0/{WEIGHTS}", b"other"), f"{WEIGHTS} is altered"),
        (lambda bucket: bucket.write("1.0.0/extra.py", b""), "extra.py was added"),
        (lambda bucket: bucket.delete("1.0.0/model.sig"), "model.sig is missing"),
        (lambda bucket: bucket.write("current", b"6.6.6"), "which is no release"),
    ],
)
def test_damage_in_a_bucket_is_drift_that_repair_mends(applied, bucket, damage, words):
    applied.apply()
    damage(bucket)
    assert words in details(applied.drift(), "resource_drift")
    assert applied.plan().code == 3
    assert verify(applied, bucket.url).code != 0
    applied.apply("--repair")
    assert applied.drift().code == 0


def test_an_interrupted_upload_to_a_bucket_is_finished(applied, bucket):
    applied.apply()
    locked = applied.lock
    applied.edit(RELEASE, {"version": "2"})
    applied.apply()
    applied.write("soupctl.lock", locked)
    bucket.write("current", b"1.0.0\n")
    for name in ("model.sig", "bom.cdx.json"):
        bucket.delete(f"2/{name}")
    weights = bucket.head(f"2/{WEIGHTS}")

    assert applied.apply().work == {RELEASE: "publish"}
    assert verify(applied, bucket.url).json["version"] == "2"
    assert bucket.head(f"2/{WEIGHTS}") == weights


def test_a_bucket_that_cannot_be_written_stops_apply_before_training(applied, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "planted-wrong-secret")
    applied.edit("adapter/router", {"train.seed": 1})
    applied.edit(RELEASE, {"version": "2"})
    result = applied.apply(expect=1)
    assert (result.work, result.addresses("errors")) == ({}, {RELEASE})
    assert "planted" not in result.text


@pytest.mark.parametrize(
    "destination",
    [
        *("ftp://x/y", "oci://127.0.0.1/Upper", "oci://127.0.0.1/a:1", "s3://b/../c", "hf://a/b/c"),
        *("registry.example.invalid/team", "localhost:5000/team", "s3:/bucket", "~/models"),
    ],
)
def test_an_address_that_cannot_be_published_to_is_refused_at_its_line(applied, destination):
    applied.edit(RELEASE, {"publish": destination})
    result = applied.run("validate")
    assert (result.code, "manifests/release-router.yaml:" in result.err) == (1, True)
