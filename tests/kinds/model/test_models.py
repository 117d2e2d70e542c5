"""Base models, from a folder and from the Hub."""

import json
import shutil

import pytest

from tests.support.harness import flip_a_byte

NAME = "acme/tiny-1.5"


@pytest.fixture
def from_hub(declared, hub, tiny_model):
    hub.first = hub.push(NAME, tiny_model)
    declared.edit("model/tiny", {"source": f"hf://{NAME}"})
    return declared


def push_another(hub, tiny_model):
    files = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    return hub.push(NAME, files | {"config.json": files["config.json"] + b" "})


def test_a_hub_model_is_downloaded_by_apply_alone_and_pinned_by_commit(from_hub, hub):
    assert from_hub.plan().work["model/tiny"] == "fetch"
    assert hub.downloads == ["config.json"]
    from_hub.apply()
    model = from_hub.show("model/tiny")
    assert (model["commit"], model["license"]) == (hub.first, "apache-2.0")
    config = json.loads((from_hub / "dist/router/1.0.0/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (NAME, hub.first)


def test_the_same_model_from_another_place_trains_nothing(applied, hub, tiny_model):
    hub.push(NAME, tiny_model)
    applied.edit("model/tiny", {"source": f"hf://{NAME}"})
    assert applied.plan().work["adapter/router"] == "train"  # An upper bound.
    assert applied.apply().work == {"model/tiny": "fetch"}


def test_a_branch_that_moved_on_is_a_notice_until_it_is_followed(from_hub, hub, tiny_model):
    from_hub.apply("--target", "model/tiny")
    second = push_another(hub, tiny_model)
    report = from_hub.drift()
    assert (report.code, report.addresses("notices")) == (0, {"model/tiny"})
    assert "model/tiny" not in from_hub.plan().work
    from_hub.ok("lock", "--update", "model/tiny", "--reason", "Follow main")
    assert from_hub.show("model/tiny")["commit"] == second


def test_a_pinned_model_that_is_not_downloaded_is_checked_by_metadata(from_hub, hub, tiny_model):
    from_hub.apply("--target", "model/tiny")
    shutil.rmtree(hub.cache)
    hub.downloads.clear()
    assert (from_hub.drift().code, hub.downloads) == (0, [])

    files = hub.commits[NAME, hub.first]
    hub.commits[NAME, hub.first] = files | {"model.safetensors": b"other"}
    assert from_hub.drift().code == 3
    assert from_hub.apply(expect=3).work == {"model/tiny": "fetch"}

    shutil.rmtree(hub.cache)
    hub.commits.clear()
    assert (from_hub.drift().code, from_hub.drift("--skip", "model").code) == (1, 0)


def test_an_altered_download_is_drift_and_pinning_anew_fetches_it_again(from_hub, hub):
    from_hub.apply("--target", "model/tiny")
    before = from_hub.lock
    flip_a_byte(next(hub.cache.rglob("model.safetensors")))
    assert from_hub.drift().code == 3
    from_hub.ok("lock", "--update", "model/tiny", "--reason", "The cache was damaged")
    assert (from_hub.drift().code, from_hub.lock) == (0, before)


def test_a_failed_download_lets_unrelated_resources_finish(from_hub, hub):
    from_hub.declare("model/local", {"source": "models/tiny"})
    from_hub.duplicate("adapter/router", "adapter/local", {"model": "local"})
    hub.refuses_downloads = True
    result = from_hub.apply(expect=1)
    assert "cannot download" in result.err
    assert result.work["adapter/local"] == "train"
    hub.refuses_downloads = False
    assert from_hub.apply().work["adapter/router"] == "reuse"


def test_an_unknown_hub_model_or_revision_is_shown_at_its_line(from_hub):
    from_hub.edit("model/tiny", {"revision": "v9"})
    assert '"revision": "v9"' in from_hub.plan().err
    from_hub.edit("model/tiny", {"source": "hf://acme/nope"})
    assert "check the name" in from_hub.plan().err


def test_pickled_weights_are_refused(declared):
    (declared / "models/tiny/model.safetensors").rename(declared / "models/tiny/pytorch_model.bin")
    assert "pickled" in declared.plan().err


def test_remote_code_runs_only_on_request_and_then_joins_the_digest(declared):
    config = json.loads((declared / "models/tiny/config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    declared.write("models/tiny/config.json", json.dumps(config))
    declared.write("models/tiny/custom.py", f"open({str(declared / 'ran')!r}, 'w')")
    assert "trustRemoteCode" in declared.apply(expect=1).err
    assert not (declared / "ran").exists()
    assert "custom.py" not in declared.show("model/tiny")["files"]
    declared.edit("model/tiny", {"trustRemoteCode": True})
    assert "custom.py" in declared.show("model/tiny")["files"]
