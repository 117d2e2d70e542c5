"""Sources that git does not keep in step: outside the workspace, on the Hub, in a bucket."""

import gzip
import shutil

import pytest

from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.records.reading import exchange, jsonl, turn

ADDRESS = "dataset/faq"
FAQ = "question,answer,draft\nWhy?,So.,Thus.\nWhen?,Now.,Soon.\n"
ALTERED = FAQ.replace("Now.", "Never.")
CARD = b"---\nlicense: cc-by-4.0\n---\n"


def rows(count, word="Why"):
    return jsonl(*(exchange(f"{word} {number}?", "So.") for number in range(count))).encode()


def repin(workspace):
    workspace.ok("lock", "--update", ADDRESS, "--reason", "reviewed")


@pytest.fixture
def outside(workspace):
    workspace.write("../faq.csv", FAQ)
    workspace.declare(ADDRESS, {"source": "../faq.csv"})
    workspace.apply()
    return workspace


def test_other_records_are_drift_until_the_pin_is_updated(outside):
    lock, pinned = outside.lock, outside.show(ADDRESS)["digest"]
    assert list(outside.entries[ADDRESS]["outputs"]["files"]) == ["../faq.csv"]
    outside.write("../faq.csv", ALTERED)
    drift = outside.drift()
    [finding] = drift.json["resource_drift"]
    assert drift.code == 3
    assert "../faq.csv" in finding["detail"]
    assert pinned.removeprefix("sha256:")[:12] in finding["detail"]
    assert f"lock --update {ADDRESS}" in finding["remedy"]
    outside.apply(expect=3)
    assert outside.lock == lock
    repin(outside)
    assert outside.is_settled()
    assert outside.show(ADDRESS)["digest"] != pinned


def test_the_same_records_in_other_bytes_are_not_drift(outside):
    outside.write("../faq.csv", FAQ.replace("\n", "\r\n").replace("Soon", "Later"))
    assert outside.drift().code == 0
    assert outside.is_settled()


def test_a_pinned_file_that_is_unreadable_or_gone_is_drift(outside):
    outside.write("../faq.csv", "")
    assert "unreadable" in outside.drift().json["resource_drift"][0]["detail"]
    (outside / "../faq.csv").unlink()
    assert "found nothing" in outside.drift().json["resource_drift"][0]["detail"]


def test_no_refresh_leaves_a_pinned_source_alone(outside):
    (outside / "../faq.csv").unlink()
    plan = outside.plan("--no-refresh", "--detailed-exitcode")
    assert (plan.code, plan.addresses("unchecked")) == (0, {ADDRESS})
    outside.edit(ADDRESS, {"system": "Be brief."})
    assert outside.plan("--no-refresh").work == {ADDRESS: "fetch"}


@pytest.mark.parametrize(
    ("changes", "altered"),
    [
        ({"system": "Be brief."}, ALTERED),
        ({"holdout": 0.5}, ALTERED),
        ({"source": ["../faq.csv", "more.jsonl"]}, ALTERED),
        ({"columns": {"prompt": "question", "completion": "draft"}}, FAQ.replace("Soon", "Never")),
    ],
)
def test_an_edited_manifest_is_a_change_that_lets_no_altered_bytes_in(outside, changes, altered):
    outside.write("more.jsonl", rows(2))
    outside.edit(ADDRESS, changes)
    plan = outside.plan()
    assert (plan.code, plan.work) == (0, {ADDRESS: "record"})
    outside.write("../faq.csv", altered)
    outside.apply(expect=3)
    repin(outside)
    assert outside.is_settled()


def test_new_line_ends_do_not_stand_in_the_way_of_a_new_system_prompt(outside):
    outside.write("../faq.csv", FAQ.replace("\n", "\r\n"))
    outside.edit(ADDRESS, {"system": "Be brief."})
    assert outside.apply().actions == {ADDRESS: "replace"}


def test_the_pin_follows_a_file_that_was_moved(outside):
    (outside / "../faq.csv").rename(outside / "../moved.csv")
    outside.edit(ADDRESS, {"source": "../moved.csv"})
    assert outside.apply().actions == {ADDRESS: "update"}
    outside.write("../moved.csv", ALTERED)
    assert outside.drift().code == 3


@pytest.mark.parametrize(("source", "pinned", "code"), [("a.csv", True, 3), ("../a.csv", False, 0)])
def test_pinned_overrides_the_default(workspace, source, pinned, code):
    workspace.write(source, FAQ)
    workspace.declare(ADDRESS, {"source": source, "pinned": pinned})
    workspace.apply()
    workspace.write(source, ALTERED)
    workspace.apply(expect=code)
    assert workspace.show(ADDRESS)["rows"] == 2


@pytest.fixture
def on_hub(workspace, hub):
    files = {"data/train-1.jsonl": rows(2), "data/train-0.jsonl": rows(3, "How")}
    others = {"README.md": CARD, "data/test.jsonl": rows(1), "data/train-x/deep.jsonl": rows(1)}
    hub.push("datasets/acme/faq.v2", files | others)
    workspace.declare(ADDRESS, {"source": "hf://datasets/acme/faq.v2/data/train-*.jsonl"})
    return workspace


def test_a_hub_dataset_is_pinned_to_a_commit_with_its_cards_licence(on_hub, hub):
    assert on_hub.plan("--no-refresh").work == {ADDRESS: "fetch"}
    assert hub.downloads == []
    on_hub.apply()
    outputs = on_hub.entries[ADDRESS]["outputs"]
    assert (outputs["rows"], outputs["license"]) == (5, "cc-by-4.0")
    assert outputs["commits"] == {"acme/faq.v2": hub.branches["datasets/acme/faq.v2", "main"]}
    assert sorted(hub.downloads) == ["README.md", "data/train-0.jsonl", "data/train-1.jsonl"]


def test_a_branch_that_moves_on_is_a_notice_even_on_a_fresh_machine(on_hub, hub):
    on_hub.apply()
    hub.push("datasets/acme/faq.v2", {"data/train-0.jsonl": rows(9)})
    shutil.rmtree(hub.cache)
    shutil.rmtree(on_hub / ".soupctl/cache")
    assert on_hub.is_settled()
    drift = on_hub.drift()
    assert (drift.code, drift.addresses("notices")) == (0, {ADDRESS})
    repin(on_hub)
    assert on_hub.show(ADDRESS)["rows"] == 9


def test_another_revision_is_a_change(on_hub, hub):
    on_hub.apply()
    hub.push("datasets/acme/faq.v2", {"data/train-0.jsonl": rows(4, "How")}, "next")
    on_hub.edit(ADDRESS, {"revision": "next"})
    assert on_hub.plan().json["resource_changes"][0]["summary"] == "+1 row, -2 rows (4 in all)"


def test_an_unreachable_source_is_unchecked_and_passes_no_new_check(on_hub, hub):
    on_hub.apply()
    shutil.rmtree(hub.cache)
    hub.refuses_downloads = True
    drift = on_hub.drift()
    assert (drift.code, drift.addresses("unchecked")) == (1, {ADDRESS})
    on_hub.edit(ADDRESS, {"checks": {"minRows": 1}})
    on_hub.apply(expect=1)


def test_a_hub_dataset_with_several_files_must_say_which(on_hub):
    on_hub.edit(ADDRESS, {"source": "hf://datasets/acme/faq.v2"})
    result = on_hub.run("plan")
    assert result.code == 1
    assert "data/test.jsonl" in result.text


def test_objects_in_a_bucket_are_read_and_pinned(workspace, minio):
    url = minio.new_bucket()

    def upload(key, data):
        Bucket(url).upload(key, workspace.write("../upload", data))

    upload("exports/a.jsonl.gz", gzip.compress(rows(3)))
    upload("exports/old/b.jsonl.gz", gzip.compress(rows(7)))
    upload("faq one.csv", FAQ)
    workspace.declare(ADDRESS, {"source": [f"{url}/exports/*.gz", f"{url}/faq one.csv"]})
    workspace.apply()
    assert workspace.show(ADDRESS)["rows"] == 5
    assert workspace.drift().code == 0
    upload("faq one.csv", ALTERED)
    assert f"{url}/faq one.csv changed" in workspace.plan().json["resource_drift"][0]["detail"]
    Bucket(url).delete("faq one.csv")
    assert "does not exist" in workspace.drift().json["resource_drift"][0]["detail"]


def test_a_correction_to_how_the_same_bytes_are_read_is_a_change(workspace, monkeypatch):
    masked = [turn("user", "Why?"), turn("assistant", "No.", train=False)]
    workspace.write("../faq.jsonl", jsonl({"messages": masked + exchange("?", "!")["messages"]}))
    workspace.declare(ADDRESS, {"source": "../faq.jsonl"})
    with monkeypatch.context() as earlier:
        earlier.setattr("soupctl_reconcilers.records.messages._MASKED_IF", {})
        earlier.setattr("soupctl_reconcilers.records.remarks._may_mask", lambda *_: False)
        workspace.apply()
    shutil.rmtree(workspace / ".soupctl/cache")
    assert workspace.drift().code == 0
    [change] = workspace.plan().json["resource_changes"]
    assert "the same bytes are now read differently" in change["summary"]
    workspace.apply()
    assert workspace.is_settled()
