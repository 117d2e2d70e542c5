"""The cache and checkouts, which threads and processes share."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.store import cache as caching
from soupctl_reconcilers.store import store as storing
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import Condition, blob_key, open_store
from tests.support.harness import flip_a_byte

WEIGHTS = b"weights" * 100


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return Cache(tmp_path / "cache")


@pytest.fixture
def in_folder(cache, tmp_path):
    return open_store("store", tmp_path, cache)


@pytest.fixture
def in_bucket(cache, tmp_path, minio):
    return open_store(minio.new_bucket(), tmp_path, cache)


@pytest.fixture
def hashed(monkeypatch):
    """Every file that is hashed, once for each time."""
    paths = []
    for module in (caching, storing):
        monkeypatch.setattr(module, "hash_file", lambda path: paths.append(path) or hash_file(path))
    return paths


def settled(path, data):
    path.write_bytes(data)
    time.sleep(0.05)
    return path


def test_a_digest_that_another_process_found_meanwhile_is_not_worked_out_again(
    cache, tmp_path, hashed
):
    first, second = (settled(tmp_path / name, name.encode()) for name in ("first", "second"))
    cache.digest(first)
    Cache(cache.folder).digest(second)

    assert cache.digest(second) == digest_bytes(b"second")
    assert hashed == [first, second]


def test_an_edit_that_keeps_the_size_and_the_modification_time_is_seen(cache, tmp_path):
    path = settled(tmp_path / "rows", b"one")
    cache.digest(path)
    before = path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert {each.digest(path) for each in (cache, Cache(cache.folder))} == {digest_bytes(b"two")}


def test_a_damaged_database_only_costs_time(cache, tmp_path):
    (cache.folder / "memos.db").write_bytes(b"not a database" * 100)
    assert cache.digest(settled(tmp_path / "rows", b"one")) == digest_bytes(b"one")
    assert cache.memo("answer", compute=lambda: 42) == 42


def test_a_folder_in_the_place_of_a_blob_counts_as_gone(in_folder):
    digest = digest_bytes(WEIGHTS)
    in_folder.backend.local(blob_key(digest)).mkdir(parents=True)
    assert in_folder.condition(digest) == (Condition.GONE, None)


def test_a_checkout_from_a_bucket_takes_the_disk_and_the_hashing_of_one_copy(in_bucket, hashed):
    digest = in_bucket.put(WEIGHTS)
    file = in_bucket.checkout({"shards/weights": digest}) / "shards/weights"

    assert file.samefile(in_bucket.cache.blob(digest))
    assert len(hashed) == 1

    flip_a_byte(file)
    in_bucket.checkout({"shards/weights": digest})
    assert file.read_bytes() == WEIGHTS


def test_a_checkout_is_copied_where_there_are_no_hard_links(in_bucket, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    folder = in_bucket.checkout({"weights": in_bucket.put(WEIGHTS)})
    assert (folder / "weights").read_bytes() == WEIGHTS


def test_an_edit_to_a_checkout_never_reaches_a_folder_store(in_folder):
    digest = in_folder.put(WEIGHTS)
    flip_a_byte(in_folder.checkout({"weights": digest}) / "weights")
    assert in_folder.condition(digest, reread=True)[0] is Condition.INTACT


def test_threads_can_start_one_store_and_share_one_checkout(in_folder):
    def work(_):
        name = in_folder.initialise()
        folder = in_folder.checkout({"weights": in_folder.put(WEIGHTS)})
        return name, (folder / "weights").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(32))) == {(in_folder.initialise(), WEIGHTS)}
