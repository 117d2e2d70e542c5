"""What holds alike on each cloud, with MinIO, Azurite and a double of Google's service."""

import os
import shutil

import pytest

from soupctl_reconcilers.clients.buckets.bucket import Bucket, BucketError
from tests.support import azurite
from tests.support.doubles.s3 import GoogleStorage
from tests.support.harness import WEIGHTS
from tests.support.releases import RELEASE, details, verify


def test_one_bucket_holds_the_source_the_store_and_the_releases(applied, any_bucket):
    bucket = Bucket(any_bucket)
    bucket.upload("exports/2026 Q4/tickets.csv", applied / "data/tickets.csv")
    applied.edit("dataset/tickets", {"source": f"{any_bucket}/exports/**/*.csv"})
    applied.declare("workspace/team", {"store": f"{any_bucket}/store"})
    applied.edit(RELEASE, {"publish": f"{any_bucket}/releases"})
    applied.ok("store", "copy")
    shutil.rmtree(applied / ".soupctl")
    assert "train" not in applied.apply().work.values()
    applied.edit("adapter/router", {"train.seed": 1})
    applied.edit(RELEASE, {"version": "2"})
    assert applied.apply().work["adapter/router"] == "train"
    applied.commit()

    assert applied.clone().is_settled()
    assert verify(applied, f"{any_bucket}/releases/router").json["version"] == "2"
    taken = {
        "source": f"{any_bucket}/releases/router/2",
        "verify": {"publicKey": "keys/release.pub"},
    }
    applied.declare("adapter/copy", {"model": "tiny", "import": taken})
    applied.apply()
    assert applied.stored_weights("adapter/copy") == applied.stored_weights()
    bucket.write(f"releases/router/2/{WEIGHTS}", b"other")
    assert f"{WEIGHTS} is altered" in details(applied.drift(), "resource_drift")


def test_a_conditional_write_loses_to_one_that_came_between(any_bucket):
    bucket = Bucket(f"{any_bucket}/prefix")
    assert bucket.write_if("key", b"first", was=None)
    assert not bucket.write_if("key", b"rival", was=None)
    _, first = bucket.read("key")
    assert bucket.write_if("key", b"second", was=first)
    assert not bucket.write_if("key", b"late", was=first)
    assert bucket.read("key")[0] == b"second"
    for _ in range(2):
        bucket.delete("key")
    assert (bucket.head("key"), list(bucket.list(""))) == (None, [])


def test_a_file_of_several_parts_comes_back_whole(any_bucket, tmp_path):
    (tmp_path / "sent").write_bytes(content := os.urandom(17 << 20))
    Bucket(any_bucket).upload("large", tmp_path / "sent")
    assert Bucket(any_bucket).download("large", tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == content


def test_a_bucket_that_does_not_exist_is_an_error_before_training(declared, any_bucket):
    declared.declare("workspace/team", {"store": f"{any_bucket}-absent"})
    assert f"{any_bucket}-absent" in declared.apply(expect=1).text
    assert not (declared / "soupctl.lock").exists()


def test_a_wrong_token_is_an_error_that_names_the_variables_and_not_the_token(gs, monkeypatch):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", GoogleStorage.TOKEN + "-old")
    with pytest.raises(BucketError, match="401") as refusal:
        Bucket(gs).read("key")
    assert "GOOGLE_*" in refusal.value.diagnostics[0].remedy
    assert "planted" not in str(refusal.value)


def test_a_connection_string_is_enough_and_a_wrong_signature_stays_secret(az, monkeypatch):
    account = f"AccountName={azurite.ACCOUNT};BlobEndpoint={os.environ['AZURE_STORAGE_ENDPOINT']}"
    for name in ("ENDPOINT", "ACCOUNT", "KEY"):
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", "")
    with pytest.raises(BucketError, match="no storage account is named"):
        Bucket(az).head("key")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{account};AccountKey={azurite.KEY};")
    assert Bucket(az).write_if("key", b"", was=None)
    signature = "SharedAccessSignature=sv=2023-11-03&sp=r&sig=planted"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{account};{signature}")
    with pytest.raises(BucketError, match="cannot read") as refusal:
        Bucket(az).read("key")
    assert "planted" not in str(refusal.value)
