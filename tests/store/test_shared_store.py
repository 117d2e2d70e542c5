"""A store in a bucket, against a real MinIO."""

import json
import os
import shutil
import threading
import time

import pytest

from soupctl.engine.config.workspace import Workspace
from soupctl_reconcilers.clients.buckets.bucket import Bucket, BucketError
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.store.store import blob_key
from tests.support.harness import WEIGHTS
from tests.support.servers import S3_PASSWORD


@pytest.fixture
def url(minio):
    return f"{minio.new_bucket()}/team/store"


@pytest.fixture
def shared(applied, url):
    applied.declare("workspace/team", {"store": url})
    applied.ok("store", "copy")
    shutil.rmtree(applied / ".soupctl")
    applied.commit()
    return applied


def test_after_store_copy_the_lock_is_valid_as_it_is(shared):
    assert shared.git("diff", "HEAD~", "--", "soupctl.lock") == ""
    assert shared.is_settled()
    assert shared.drift().code == 0
    assert shared.ok("reproduce", "adapter/router")


def test_a_fresh_clone_reuses_what_a_machine_built_before_it_died(declared, url):
    declared.declare("workspace/team", {"store": url})
    declared.commit()
    log = declared.apply().text
    clone = declared.clone()

    work = clone.apply().work

    assert (work["adapter/router"], work["gate/quality/router"]) == ("reuse", "judge")
    assert clone.lock == declared.lock
    signature = "dist/router/1.0.0/model.sig"
    assert (clone / signature).read_bytes() == (declared / signature).read_bytes()
    assert S3_PASSWORD not in log + clone.lock.decode()


def test_a_folder_published_elsewhere_is_not_here_and_can_be_copied(shared):
    clone = shared.clone()
    assert clone.is_settled()
    assert (clone.drift().addresses("unchecked"), clone.drift("--skip", "release").code) == (
        {"release/router"},
        0,
    )
    clone.apply("--repair")
    assert clone.drift().code == 0


def test_an_altered_object_is_drift_is_never_used_and_can_be_repaired(shared, url, tmp_path):
    key = blob_key(shared.entries["adapter/router"]["outputs"]["files"][WEIGHTS])
    assert shared.is_settled()
    Bucket(url).upload(key, shared.write("junk", "junk"))
    assert "adapter/router" in shared.drift().addresses("resource_drift")
    assert shared.clone().plan().code == 3
    shared.apply("--repair")
    assert shared.drift().code == 0


def test_two_machines_train_one_identity_once(shared, monkeypatch):
    monkeypatch.setenv("SOUPCTL_LEASE_SECONDS", "3")
    shared.duplicate(
        "adapter/router", "adapter/new", {"train.seed": 1, "train.maxSteps": 100, "gates": None}
    )
    shared.commit()
    runs = [w.spawn("apply", "--auto-approve", "-o", "json") for w in (shared, shared.clone())]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert sorted(
        change["work"] for result in results for change in result["resource_changes"]
    ) == ["reuse", "train"]


def test_a_lease_has_one_holder_and_is_renewed_for_as_long_as_it_lives(shared, monkeypatch):
    monkeypatch.setenv("SOUPCTL_LEASE_SECONDS", "1.5")
    events = []

    def hold(seconds):
        with Workspace.read(shared.root).store.lease("sha256:" + "0" * 64, [], Progress()):
            events.append("in")
            time.sleep(seconds if len(events) == 1 else 0)
            events.append("out")

    threads = [threading.Thread(target=hold, args=(2.5,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert events == ["in", "out"] * 4


def test_the_lease_of_a_dead_machine_expires(shared, url, monkeypatch):
    shared.duplicate("adapter/router", "adapter/new", {"train.seed": 1, "gates": None})
    identity = shared.show("adapter/new")["identity"]
    terms = {"holder": "a dead runner", "expires": time.time() + 3}
    Bucket(url).write_if(f"leases/{identity[7:]}", json.dumps(terms).encode(), was=None)
    assert shared.apply().work == {"adapter/new": "train"}
    assert time.time() > terms["expires"]


def test_a_server_that_stops_during_an_upload_leaves_no_part_and_a_retry_finishes(
    shared, minio, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    large = tmp_path / "large"
    large.write_bytes(os.urandom(1 << 20) * 200)
    store = Workspace.read(shared.root).store

    def stop_at_the_first_part():
        while not any(minio.folder.glob("data/.minio.sys/multipart/*/*/*/part.*")):
            time.sleep(0.002)
        minio.stop()

    threading.Thread(target=stop_at_the_first_part, daemon=True).start()
    try:
        with pytest.raises(BucketError, match="cannot upload"):
            store.put_file(large)
        assert "try again" in shared.plan().err
    finally:
        minio.stop()
        minio.start()

    digest = store.cache.digest(large)
    assert not store.has(digest)
    assert store.put_file(large) == digest
    assert store.path(digest).stat().st_size == 200 << 20
    assert shared.drift().code == 0


def test_gc_works_in_a_bucket(shared):
    store = Workspace.read(shared.root).store
    unused = store.put(b"unused")
    time.sleep(0.01)
    assert list(
        shared.ok("gc", "--keep-days", "0", "--auto-approve", "-o", "json").json["blobs"]
    ) == [unused]
    assert shared.drift().code == 0


def test_no_refresh_needs_no_credentials_and_other_commands_say_that_they_do(shared, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert shared.plan("--no-refresh", "--detailed-exitcode").code == 0
    for result in (shared.plan(), shared.drift()):
        assert (result.code, result.err.count("no credentials")) == (1, 1)


def test_a_write_that_was_refused_does_not_fail_the_next(minio):
    bucket = Bucket(minio.new_bucket())
    written = [bucket.write_if(f"key-{n // 4}", b"", was=None) for n in range(120)]
    assert written == [True, False, False, False] * 30
