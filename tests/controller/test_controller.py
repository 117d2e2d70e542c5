import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.kinds.dataset.test_teachers import taught
from tests.support.channels import pin, release_anew
from tests.support.doubles.model_servers import Vllm
from tests.support.fixtures.servers import base_of
from tests.support.following import controller, eventually, locked, publish, push, serves

DEPLOY = Path(__file__).parents[2] / "deploy/controller.yaml"


@pytest.fixture
def team(serve, tmp_path):
    workspace, [replica] = serve("vllm")
    publish(workspace, tmp_path)
    return workspace, replica


def is_put_back(replica, version):
    replica.restart()
    eventually(lambda: serves(replica, version))
    return True


def test_it_follows_commits_and_keeps_serving_through_every_fault(team, tmp_path):
    workspace, replica = team
    with controller(workspace) as running:
        assert serves(replica, "1.0.0")
        pin(workspace, "1.1.0")
        push(workspace)
        eventually(lambda: locked(workspace, "server/prod/router")["seal"]["version"] == "1.1.0")
        assert is_put_back(replica, "1.1.0")

        workspace.write("manifests/broken.yaml", "kind: [")
        push(workspace)
        eventually(lambda: running.metric('applies_total{result="error"}'))
        assert (is_put_back(replica, "1.1.0"), running.metric("healthy")) == (True, 0)
        assert "broken.yaml" in running.log()

    with controller(workspace) as running:
        assert is_put_back(replica, "1.1.0")
        workspace.git("push", "--force", "origin", "HEAD~1:main")
        eventually(lambda: running.metric("force_pushes_total") and running.metric("healthy"))

        workspace.remote.rename(tmp_path / "away")
        eventually(lambda: running.metric("git_failures_total"))
        assert is_put_back(replica, "1.1.0")
        (tmp_path / "away").rename(workspace.remote)
        eventually(lambda: running.metric("healthy"))
        metrics = running.get("/metrics").text
    assert running.returncode == 0
    assert all(each.name.startswith("soupctl_") for each in text_string_to_metric_families(metrics))
    if promtool := shutil.which("promtool"):  # Debian's `prometheus` has it, and conda-forge's not.
        subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)


def test_a_training_holds_up_neither_a_restart_nor_a_rollback_and_survives_sigterm(team):
    workspace, replica = team
    release_anew(workspace, "1.2.0", steps=100_000)
    push(workspace)
    with controller(workspace) as running:
        eventually(lambda: "starting to train" in running.log())
        assert is_put_back(replica, "1.0.0")
        pin(workspace, "1.1.0")
        push(workspace)
        eventually(lambda: serves(replica, "1.1.0"))
        eventually(lambda: running.log().count("starting to train") == 2)
        eventually(lambda: list(workspace.root.parent.glob("store/checkpoints/*/*/*")))
        running.send_signal(signal.SIGTERM)
        assert running.wait(60) == 0


def test_a_failed_training_waits_for_a_change(team):
    workspace, replica = team
    release_anew(workspace, "1.2.0")
    workspace.write("rewards.py", "def score(output, expected, row):\n    raise ValueError('no')\n")
    workspace.edit(
        "adapter/router", {"train.method": "grpo", "train.rewards": ["rewards.py:score"]}
    )
    push(workspace)
    with controller(workspace) as running:
        eventually(lambda: running.metric('applies_total{result="error"}') >= 4)
        assert running.log().count("starting to train") == 1
        assert serves(replica, "1.0.0")


def test_a_teacher_that_was_away_is_asked_again(team):
    workspace, _ = team
    with Vllm(base_of(workspace)) as teacher:
        teacher.interfere = lambda *_: (401, {})
        taught(workspace, {"url": f"{teacher.url}/v1", "model": "big"}, n=12)
        push(workspace)
        with controller(workspace) as running:
            eventually(lambda: "status 401" in running.log())
            teacher.interfere = lambda *_: (200, {"choices": [{"message": {"content": "bug"}}]})
            eventually(lambda: locked(workspace, "dataset/taught"), seconds=30)


def test_a_controller_that_loses_its_lease_stops_before_its_next_round(team, cluster):
    workspace, _ = team
    release_anew(workspace, "1.2.0", steps=100_000)
    push(workspace)
    namespace = cluster.new_namespace()
    cluster.kubectl("--namespace", namespace, "apply", "--filename", DEPLOY)
    env = {"KUBECONFIG": str(cluster.kubeconfig_for(namespace, "soupctl-controller"))}
    with controller(workspace, "--namespace", namespace, env=env, interval=600) as running:
        eventually(lambda: running.metric("building"))
        lease = cluster.kubectl("--namespace", namespace, "get", "leases", "-o", "name").stdout
        taken = json.dumps({"spec": {"holderIdentity": "another"}})
        cluster.kubectl("--namespace", namespace, "patch", lease.strip(), "--patch", taken)
        eventually(lambda: not running.metric("building"), seconds=60)


def test_of_two_controllers_one_acts_with_no_more_rights_than_are_shipped(team, cluster):
    workspace, replica = team
    namespace = cluster.new_namespace()
    cluster.kubectl("--namespace", namespace, "apply", "--filename", DEPLOY)
    env = {"KUBECONFIG": str(cluster.kubeconfig_for(namespace, "soupctl-controller"))}
    with (
        controller(workspace, "--namespace", namespace, env=env) as first,
        controller(workspace, "--namespace", namespace, env=env, name="second") as second,
    ):
        eventually(lambda: first.metric("healthy"))
        assert (first.metric("leader"), second.metric("leader"), second.log()) == (1, 0, "")
        first.send_signal(signal.SIGTERM)
        eventually(lambda: second.metric("healthy"), seconds=12)
        assert is_put_back(replica, "1.0.0")
    events = json.loads(
        cluster.kubectl("--namespace", namespace, "get", "events", "-o", "json").stdout
    )
    assert "Applied" in {event["reason"] for event in events["items"]}


def test_a_recall_in_a_broken_commit_is_applied_and_stays(team):
    workspace, replica = team
    with controller(workspace) as running:
        workspace.write("manifests/broken.yaml", "kind: [")
        workspace.edit("release/router", {"withdrawn": [{"version": "1.0.0", "reason": "No"}]})
        push(workspace)
        eventually(lambda: locked(workspace, "release/router/1.0.0"))
        eventually(lambda: running.metric('applies_total{result="error"}') >= 3)
        assert replica.answering() == {}


def test_it_says_which_of_the_store_and_the_replicas_is_away_and_outlasts_both(team, tmp_path):
    workspace, replica = team
    header = tmp_path / "store/store.json"
    with controller(workspace) as running:
        eventually(lambda: running.metric("healthy"))
        replica.interfere = lambda *_: (503, {})
        eventually(lambda: running.metric('unreachable{what="replica"}'))
        assert (running.metric("healthy"), "status 503" in running.log()) == (0, True)
        replica.interfere = lambda *_: None
        eventually(lambda: running.metric("healthy"))

        intact = header.read_bytes()
        header.write_text("{")
        eventually(lambda: running.metric('unreachable{what="store"}'))
        assert (running.metric("healthy"), "store.json" in running.log()) == (0, True)
        header.write_bytes(intact)
        eventually(lambda: running.metric("healthy"))
        assert is_put_back(replica, "1.0.0")


@pytest.fixture
def silent():
    """The address of a git remote that accepts, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"git://127.0.0.1:{server.getsockname()[1]}/adapters.git"


def follow(tmp_path, remote):
    [clone] = (tmp_path / "controller").iterdir()
    subprocess.run(["git", "config", "remote.origin.url", remote], cwd=clone, check=True)


def test_a_remote_that_never_answers_is_given_up_on(team, tmp_path, silent):
    workspace, replica = team
    with controller(workspace, env={"SOUPCTL_GIT_TIMEOUT": "2"}) as running:
        follow(tmp_path, silent)
        eventually(lambda: running.metric('unreachable{what="remote"}'))
        assert "no full answer from the remote in 2 s" in running.log()
        assert is_put_back(replica, "1.0.0")


def test_one_that_is_stuck_says_so_hands_over_and_heeds_sigterm(team, cluster, tmp_path, silent):
    workspace, _ = team
    namespace = cluster.new_namespace()
    cluster.kubectl("--namespace", namespace, "apply", "--filename", DEPLOY)
    env = {"KUBECONFIG": str(cluster.kubeconfig_for(namespace, "soupctl-controller"))}
    options = "--namespace", namespace
    with (
        controller(workspace, *options, "--stuck-after", 8, env=env) as first,
        controller(workspace, *options, env=env, name="second") as second,
    ):
        eventually(lambda: first.metric("healthy"))
        follow(tmp_path, silent)
        eventually(lambda: second.metric("healthy"), seconds=60)
        assert (first.get("/healthz").status_code, first.metric("healthy")) == (503, 0)
        first.send_signal(signal.SIGTERM)
        assert first.wait(30) == 0
