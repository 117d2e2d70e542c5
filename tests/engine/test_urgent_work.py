"""A recall, a rollback and a canary's stop go through, whatever else is broken."""

import pytest

from tests.support.channels import PROD, held, pin, pull, release_anew
from tests.support.llama import names
from tests.support.releases import RELEASE, verify
from tests.support.tiny import routing_rows

SERVER = "server/prod/router"
RECALL = {"withdrawn": [{"version": "1.1.0", "reason": "It recites a password"}]}


@pytest.fixture
def live(serve):
    """With 1.1.0 in prod and on a replica, and 1.0.0 there before it."""
    workspace, [replica] = serve("vllm")
    workspace.replica = replica
    workspace.edit("dataset/tickets", {"pinned": True})
    workspace.apply()
    pin(workspace, "1.1.0")
    workspace.apply()
    return workspace


def drifted_data(workspace):
    workspace.write_tickets(routing_rows(300))
    return 3


def broken_data(workspace):
    workspace.write("data/other.csv", "no,known\nlayout,here\n")
    workspace.declare("dataset/other", {"source": "data/other.csv"})
    return 1


def unreadable_manifest(workspace):
    workspace.write("manifests/other.yaml", "kind: [")
    return 1


def typo_in_its_own_adapter(workspace):
    workspace.edit("adapter/router", {"train.maxStep": 1})
    return 1


def typo_in_a_release_of_the_same_channel(workspace):
    workspace.declare("release/other", {"adaptor": "router"})
    workspace.edit("channel/prod", {"versions.other": "1.0.0"})
    return 1


def another_registry_is_away(workspace):
    workspace.duplicate(RELEASE, "release/other", {"publish": ["oci://127.0.0.1:1/team"]})
    workspace.duplicate("adapter/router", "adapter/other", {"train.maxSteps": 20})
    workspace.edit("release/other", {"adapter": "other"})
    return 1


TROUBLES = pytest.mark.parametrize(
    "trouble",
    [
        drifted_data,
        broken_data,
        unreadable_manifest,
        typo_in_its_own_adapter,
        typo_in_a_release_of_the_same_channel,
        another_registry_is_away,
    ],
)


@TROUBLES
def test_a_recall_goes_through_and_the_other_trouble_is_reported(live, trouble):
    code = trouble(live)
    live.edit(RELEASE, RECALL)
    done = live.apply(expect=code)
    assert {"release/router/1.1.0", PROD, SERVER} <= done.work.keys()
    assert done.json["errors"] or done.json["resource_drift"]
    assert (verify(live, live / "dist/router/1.1.0").code, pull(live).code) == (3, 3)
    assert names(live.replica) == []


@TROUBLES
def test_a_rollback_goes_through_and_nothing_else_does(live, trouble):
    code = trouble(live)
    pin(live, "1.0.0")
    live.declare("channel/new", {"versions": {"router": "1.0.0"}})
    assert live.apply(expect=code).work.keys() == {PROD, SERVER}
    assert held(live) == "1.0.0"
    assert live.replica.answering()["router"] == live.replica.answering()["router@1.0.0"]


def test_a_rollback_reaches_the_destinations_that_are_not_away(live):
    live.edit(RELEASE, {"publish": ["dist", "oci://127.0.0.1:1/team"]})
    pin(live, "1.0.0")
    assert "127.0.0.1:1" in live.apply("--target", PROD, expect=1).text
    assert held(live) == "1.0.0"


def test_a_recall_does_not_wait_for_a_training(live):
    live.edit(RELEASE, RECALL)
    release_anew(live, "1.2.0", steps=21)
    pin(live, "1.2.0")
    log = live.apply().err
    assert log.index(f"{SERVER}: done: nothing") < log.index("adapter/router: done")
    assert (held(live), names(live.replica)) == ("1.2.0", ["router", "router@1.2.0"])


def test_a_saved_recall_goes_through_though_other_data_has_drifted_since(live):
    live.edit(RELEASE, RECALL)
    live.run("plan", "--out", live / "recall.plan")
    drifted_data(live)
    live.apply(live / "recall.plan", expect=3)
    assert names(live.replica) == []


def test_nothing_is_moved_while_the_store_is_not_known(live):
    live.write("manifests/other.yaml", "kind: Workspace\nspec: [")
    pin(live, "1.0.0")
    assert live.run("apply", "--auto-approve", "--target", PROD).code == 1
    assert held(live) == "1.1.0"


@pytest.mark.parametrize("trouble", [unreadable_manifest, typo_in_a_release_of_the_same_channel])
def test_a_scoped_command_needs_only_its_own_manifests(live, trouble):
    trouble(live)
    pin(live, "1.0.0")
    assert live.plan("--target", PROD).work == {PROD: "promote"}
    live.apply("--target", PROD)
    assert live.show(PROD)["version"] == "1.0.0"
    assert live.run("plan").code == 1


def test_a_scope_with_a_broken_manifest_in_it_is_refused_and_forgets_nothing(live):
    lock = live.lock
    typo_in_its_own_adapter(live)
    for target in ("gate/quality", RELEASE, "adapter/router"):
        assert "maxStep" in live.run("apply", "--auto-approve", "--target", target).err
    assert live.lock == lock
