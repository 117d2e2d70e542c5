"""Only a newer commit moves anything back."""

import shutil
import threading
import time

import pytest

from tests.support.channels import PROD, held, pin, release_anew
from tests.support.following import publish, serves
from tests.support.llama import names
from tests.support.releases import RELEASE


@pytest.fixture
def team(serve, tmp_path):
    """A workspace with 1.0.0 served, a clone of it, and the replica."""
    workspace, [replica] = serve("vllm")
    publish(workspace, tmp_path)
    workspace.apply()
    workspace.commit()
    return workspace, workspace.clone(), replica


def state(workspace):
    dist = workspace.root.parent / "dist/router"
    return (dist / "current").read_text().strip(), held(workspace, at=dist)


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_clone_that_has_not_pulled_moves_nothing_back_and_a_revert_does(team, is_committed):
    ours, stale, replica = team
    release_anew(ours, "1.2.0", steps=21)
    pin(ours, "1.2.0")
    if is_committed:
        ours.commit()
    ours.apply()
    ours.commit()
    stale.commit("Something else")

    assert "it was last moved by" in stale.apply(expect=1).err
    assert (state(ours), serves(replica, "1.2.0")) == (("1.2.0", "1.2.0"), True)

    stale.git("pull", "--no-rebase", "--no-edit")
    stale.git("checkout", "HEAD^1", "--", "manifests", "soupctl.lock")
    stale.apply()
    assert (state(ours), serves(replica, "1.0.0")) == (("1.1.0", "1.0.0"), True)


def test_replace_moves_it_all_the_same(team):
    ours, stale, _ = team
    pin(ours, "1.1.0")
    ours.commit()
    ours.apply()
    stale.apply("--target", PROD, "--replace", PROD)
    assert state(ours)[1] == "1.0.0"


def test_an_old_commit_does_not_repeat_a_move_that_was_rolled_back(team):
    ours, _, _ = team
    pin(ours, "1.1.0")
    old = ours.commit()
    ours.apply()
    pin(ours, "1.0.0")
    ours.commit()
    ours.apply()
    ours.commit()
    ours.git("checkout", old)
    assert "does not descend" in ours.apply(expect=1).err
    assert state(ours)[1] == "1.0.0"


def test_a_clone_with_another_store_leaves_a_version_that_it_never_knew(team):
    ours, stale, replica = team
    stale.remove("workspace/main")
    release_anew(ours, "1.2.0", steps=21)
    pin(ours, "1.2.0")
    ours.apply()
    assert "1.2.0, which neither this store nor this checkout knows" in stale.apply(expect=1).err
    assert (state(ours), serves(replica, "1.2.0")) == (("1.2.0", "1.2.0"), True)


def test_of_two_clones_that_deploy_at_once_the_newer_one_serves(team):
    newer, older, replica = team
    release_anew(newer, "1.2.0", steps=21)
    newer.apply()
    pin(newer, "1.1.0")
    newer.commit()
    older.git("pull")
    pin(newer, "1.2.0")
    newer.commit()
    is_loading = threading.Event()
    replica.interfere = lambda path, _: is_loading.set() if "load_lora" in path else None

    first = older.spawn("apply", "--auto-approve")
    assert is_loading.wait(60)
    newer.apply()
    first.communicate(timeout=60)
    assert (state(newer)[1], serves(replica, "1.2.0")) == ("1.2.0", True)


def test_a_failed_deployment_goes_back_to_what_was_serving_and_not_to_the_lock(team):
    ours, other, replica = team
    pin(ours, "1.1.0")
    ours.commit()
    other.git("pull")
    other.apply()
    release_anew(ours, "1.2.0", steps=21)
    pin(ours, "1.2.0")
    refusals = [(500, {})]
    replica.interfere = lambda path, body: (
        refusals.pop() if refusals and (body or {}).get("lora_name") == "router" else None
    )
    ours.apply(expect=4)
    assert serves(replica, "1.1.0")


def test_erased_weights_stay_off_the_server_while_the_destination_is_away(serve, tmp_path):
    ours, [replica] = serve("vllm")
    ours.edit("server/prod", {"dir": str(tmp_path / "served")})
    ours.apply()
    older = type(ours)(shutil.copytree(ours.root, tmp_path / "older"))
    ours.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "No", "erase": True}]})
    ours.apply(expect=4)
    assert "is withdrawn: No" in older.apply(expect=4).text
    assert replica.answering() == {}


def test_a_squash_counts_as_the_move_and_so_its_revert_goes_back(team):
    ours, _, _ = team
    ours.git("checkout", "-b", "feature")
    pin(ours, "1.1.0")
    ours.commit()
    ours.apply()
    ours.commit()
    time.sleep(1.1)
    ours.git("checkout", "main")
    ours.git("merge", "--squash", "feature")
    ours.commit()
    ours.git("revert", "--no-edit", "HEAD")
    ours.apply()
    assert state(ours)[1] == "1.0.0"


def test_a_later_commit_in_a_stale_clone_is_no_squash_of_a_rollback(team):
    ours, stale, replica = team
    pin(ours, "1.1.0")
    ours.commit()
    stale.git("pull")
    ours.apply()
    pin(ours, "1.0.0")
    ours.commit()
    ours.apply()
    time.sleep(1.1)
    stale.commit("Something else")
    stale.apply(expect=1)
    assert (state(ours)[1], serves(replica, "1.0.0")) == ("1.0.0", True)


def test_a_stale_clone_does_not_empty_a_channel(team):
    ours, stale, _ = team
    ours.remove("server/prod")
    ours.remove("channel/prod")
    ours.commit()
    stale.git("pull")
    ours.git("revert", "--no-edit", "HEAD")
    pin(ours, "1.1.0")
    ours.commit()
    ours.apply()
    assert "it was last moved by" in stale.apply(expect=1).err
    assert state(ours)[1] == "1.1.0"


def test_any_checkout_recalls_a_version_that_another_has_deployed(team):
    ours, stale, replica = team
    pin(ours, "1.1.0")
    ours.commit()
    ours.apply()
    stale.edit(RELEASE, {"withdrawn": [{"version": "1.1.0", "reason": "It recites a password"}]})
    stale.run("apply", "--auto-approve")
    assert held(ours, at=ours.root.parent / "dist/router") == "1.0.0"
    assert names(replica) == ["router", "router@1.0.0"]
