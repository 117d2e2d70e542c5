"""Buckets as AWS, Google and others serve them, and the ways in which people log in to them."""

import hashlib
import json
import os

import pytest

from soupctl_reconcilers.clients.buckets.bucket import Bucket, BucketError
from tests.support.doubles import s3
from tests.support.releases import RELEASE, verify
from tests.support.servers import S3_PASSWORD, S3_USER


@pytest.fixture
def odd(minio, monkeypatch):
    """Every bucket is reached through it."""
    with s3.Front(minio.address) as front:
        front.bucket = minio.new_bucket(public=True)
        monkeypatch.setenv("AWS_ENDPOINT_URL", front.url)
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        yield front


@pytest.mark.parametrize("role", ["store", "destination"])
def test_a_service_that_ignores_conditional_writes_is_refused_before_training(declared, odd, role):
    odd.ignores_conditions = True
    if role == "store":
        declared.declare("workspace/team", {"store": odd.bucket})
    else:
        declared.edit(RELEASE, {"publish": odd.bucket})
    assert "ignores conditional writes" in declared.apply(expect=1).err
    assert not (declared / "soupctl.lock").exists() or "adapter/router" not in declared.entries
    assert list(Bucket(odd.bucket).list("")) == []


def test_a_write_that_meets_a_conflict_is_tried_again(applied, odd):
    odd.conflicts = {".*/names/.*": 1, ".*/provenance.sigstore.json": 1, ".*/store.json": 1}
    applied.declare("workspace/team", {"store": f"{odd.bucket}/store"})
    applied.ok("store", "copy")
    applied.edit(RELEASE, {"publish": f"{odd.bucket}/releases"})
    applied.apply()
    assert not any(odd.conflicts.values())
    assert verify(applied, f"{odd.bucket}/releases/router").code == 0
    assert applied.drift().code == 0


def test_a_conflict_that_lasts_is_an_error_and_not_an_object(odd):
    odd.conflicts = {".*/key": 99}
    with pytest.raises(BucketError, match="conflict"):
        Bucket(odd.bucket).write_if("key", b"", was=None)


def test_each_bucket_can_have_a_service_a_region_and_keys_of_its_own(applied, minio, monkeypatch):
    store, releases = minio.new_bucket(), minio.new_bucket(public=True)
    with s3.Front(minio.address) as other:
        own = "SOUPCTL_S3_" + store.removeprefix("s3://").upper().replace("-", "_")
        for name in ("ENDPOINT_URL", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
            monkeypatch.setenv(f"{own}_{name}", os.environ[f"AWS_{name}"])
        monkeypatch.setenv("AWS_ENDPOINT_URL", other.url)
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("AWS_SESSION_TOKEN", "for-the-other-service")
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        applied.declare("workspace/team", {"store": store})
        applied.ok("store", "copy")
        applied.edit(RELEASE, {"publish": releases})
        applied.apply()
        assert applied.drift().code == 0
        assert {request.path.split("/")[1] for request in other.requests} == {releases[5:]}


@pytest.fixture
def aws_config(minio, tmp_path, monkeypatch):
    """Writes the profile `team`, and leaves no other way to the bucket."""

    def write(text):
        (tmp_path / "config").write_text(
            f"[profile team]\nregion = us-east-1\nendpoint_url = http://{minio.address}\n{text}"
        )

    for name in ("ENDPOINT_URL", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.setenv("HOME", str(tmp_path))
    return write


def test_a_profile_gives_the_service_and_the_keys(minio, aws_config, monkeypatch):
    aws_config(f"aws_access_key_id = {S3_USER}\naws_secret_access_key = {S3_PASSWORD}\n")
    url = minio.new_bucket()
    assert Bucket(url).write_if("key", b"", was=None)
    monkeypatch.setenv("AWS_PROFILE", "taem")
    with pytest.raises(BucketError, match="taem"):
        Bucket(url).head("key")


@pytest.mark.parametrize("token", [s3.SSO_TOKEN, "stale"])
def test_single_sign_on_is_used_and_says_when_it_has_expired(
    minio, aws_config, tmp_path, monkeypatch, token
):
    start = "https://sso.example.invalid/start"
    aws_config(
        f"sso_start_url = {start}\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = r\n"
    )
    (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
    login = {"accessToken": token, "expiresAt": "2999-01-01T00:00:00Z"}
    (cache / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(login))
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(cache))
    with s3.SingleSignOn() as portal:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", portal.url)
        bucket = Bucket(minio.new_bucket())
        if token == s3.SSO_TOKEN:
            assert bucket.write_if("key", b"", was=None)
        else:
            with pytest.raises(BucketError, match="aws sso login"):
                bucket.head("key")


def test_a_profile_without_botocore_names_the_extra(applied, minio, aws_config):
    aws_config("")
    applied.declare("workspace/team", {"store": minio.new_bucket()})
    assert "soupctl[aws]" in applied.run_without(["botocore"], "plan").err
