import json
import shutil
import signal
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
