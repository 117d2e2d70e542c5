"""A recall, a rollback and a canary's stop go through, whatever else is broken."""

import socket

import pytest

from tests.engine.test_sets import declare_set
from tests.support.channels import PROD, held, pin, pull, release_anew
from tests.support.following import serves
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
    workspace.write("manifests/other.yaml", "# Exported from Google Workspace\nkind: [")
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


@pytest.mark.parametrize("trouble", [drifted_data, unreadable_manifest])
@pytest.mark.parametrize("is_saved_first", [True, False])
def test_a_recall_is_shown_saved_and_applied_amid_trouble(live, trouble, is_saved_first):
    live.edit(RELEASE, RECALL)
    code = None if is_saved_first else trouble(live)
    assert "release/router/1.1.0" in live.run("plan", "--out", live / "recall.plan").text
    live.apply(live / "recall.plan", expect=code or trouble(live))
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


@pytest.mark.parametrize("trouble", [broken_data, unreadable_manifest])
def test_a_rollback_by_git_revert_goes_through(serve, trouble):
    workspace, [replica] = serve("vllm")
    for version in ("1.0.0", "1.1.0"):
        pin(workspace, version)
        workspace.apply()
        workspace.commit()
    workspace.git("revert", "--no-edit", "HEAD")
    workspace.apply(expect=trouble(workspace))
    assert (held(workspace), serves(replica, "1.0.0")) == ("1.0.0", True)


@pytest.mark.parametrize("is_recalled", [False, True])
def test_a_replica_that_is_down_keeps_no_other_from_going_back(serve, is_recalled):
    workspace, [healthy, down] = serve("vllm", replicas=2)
    workspace.apply()
    pin(workspace, "1.1.0")
    workspace.apply()
    down.interfere = lambda *_: (503, {})
    pin(workspace, "1.0.0")
    workspace.edit(RELEASE, RECALL if is_recalled else {})
    for _ in range(2):
        workspace.apply(expect=1)
        assert serves(healthy, "1.0.0")
    down.interfere = lambda *_: None
    workspace.apply()
    assert serves(down, "1.0.0")
    assert workspace.is_settled()


@pytest.mark.parametrize("is_recalled", [False, True])
def test_routes_that_cannot_be_read_hold_up_no_replica(live, is_recalled):
    live.edit("server/prod", {"routes": {"type": "litellm", "path": "routes.yaml"}})
    live.apply()
    live.write("routes.yaml", "router_settings: {a: [")
    live.edit(
        *((RELEASE, RECALL) if is_recalled else ("channel/prod", {"versions.router": "1.0.0"}))
    )
    assert "routes.yaml is not the YAML" in live.apply(expect=1).text
    assert names(live.replica) == ["router@1.0.0"] if is_recalled else serves(live.replica, "1.0.0")


def test_a_rollback_needs_no_cluster(live, monkeypatch, tmp_path, minio):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    live.declare("workspace/main", {"store": f"{minio.new_bucket()}/store"})
    live.ok("store", "copy")
    cluster = {"namespace": "ml", "image": "soupctl@sha256:" + "0" * 64}
    live.edit("workspace/main", {"executor": {"kubernetes": cluster}})
    release_anew(live, "1.2.0", steps=21)
    pin(live, "1.0.0")
    assert "no cluster" in live.apply(expect=1).text
    assert (held(live), serves(live.replica, "1.0.0")) == ("1.0.0", True)


def test_a_registry_that_never_answers_is_asked_once(live, monkeypatch):
    monkeypatch.setattr("soupctl_reconcilers.clients.oci.session._TO_LOOK_UP", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        there = [f"oci://127.0.0.1:{silent.getsockname()[1]}/team"]
        live.edit(RELEASE, RECALL | {"publish": ["dist", *there]})
        assert "it gave no answer" in live.run("apply", "--auto-approve").text
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert names(live.replica) == []


def test_one_customers_misspelt_key_holds_up_no_other_customers_recall(live):
    spec = live.spec(RELEASE) | {"withdrawn": "${withdrawn}"}
    live.remove(RELEASE)
    release = {"kind": "Release", "metadata": {"name": "${name}"}, "spec": spec}
    inputs = [{"nmae": "other"}, {"name": "router", **RECALL}]
    declare_set(live, inputs=inputs, resources=[release])
    assert "no template uses `nmae`" in live.apply(expect=1).text
    assert names(live.replica) == []


@pytest.mark.parametrize(("typo", "code"), [({}, 4), ({"train.maxStep": 1}, 1)])
def test_weights_that_may_be_protected_are_withdrawn_and_not_erased(live, typo, code):
    live.edit("adapter/router", {"lifecycle.preventDestroy": True})
    live.apply()
    live.edit("adapter/router", typo)
    live.edit(RELEASE, {"withdrawn": [RECALL["withdrawn"][0] | {"erase": True}]})
    for _ in range(2):
        live.apply(expect=code)
        assert (verify(live, live / "dist/router/1.1.0").code, names(live.replica)) == (3, [])
        assert live.stored_weights().exists()
