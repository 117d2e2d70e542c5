import os
import socket
import subprocess
import sys

import httpx2
import pytest

from soupctl_reconcilers import events
from tests.support.following import eventually

ADAPTER = "adapter/router"


def free_url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"http://127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def mlflow_url(tmp_path):
    url, store = free_url(), f"sqlite:///{tmp_path}/mlflow.db"
    script = f"from mlflow.server import app; app.run('127.0.0.1', {url.rpartition(':')[2]})"
    settings = {"_MLFLOW_SERVER_FILE_STORE": store, "_MLFLOW_SERVER_ARTIFACT_ROOT": str(tmp_path)}
    env = os.environ | settings | {"MLFLOW_DISABLE_TELEMETRY": "true"}

    def is_up():
        assert server.poll() is None
        try:
            return httpx2.get(f"{url}/health", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    with subprocess.Popen([sys.executable, "-c", script], env=env, cwd=tmp_path) as server:
        try:
            eventually(is_up)
            yield url
        finally:
            server.kill()


def test_an_interrupted_training_its_scores_and_its_release_are_one_run(
    declared, mlflow_url, monkeypatch
):

    monkeypatch.setenv("WANDB_MODE", "offline")
    trackers = [
        {"mlflow": {"uri": mlflow_url, "experiment": "ours"}},
        {"tensorboard": {"dir": "runs"}},
        {"wandb": {"project": "ours"}},
    ]
    declared.declare("workspace/main", {"trackers": trackers})
    declared.edit(ADAPTER, {"train.maxSteps": 6})
    token = events.CancelToken()

    def stop(event):
        if isinstance(event, events.Advanced) and event.values and event.done == 2:
            token.cancel()

    from soupctl.engine.config.scope import Scope
    from soupctl.operations.apply import apply

    assert apply(declared.root, Scope(), approve=bool, listener=stop, cancel=token).errors
    done = declared.run_without([], "apply", "--auto-approve")
    assert (done.code, "tracker" in done.text) == (0, False), done.text
    digest, score = (
        declared.show(ADAPTER)["digest"],
        declared.show("gate/quality/router")["checks"][0]["value"],
    )

    from mlflow import MlflowClient

    client = MlflowClient(mlflow_url)
    [run] = client.search_runs([client.get_experiment_by_name("ours").experiment_id])
    assert [point.step for point in client.get_metric_history(run.info.run_id, "train/loss")] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert (run.data.params["train.maxSteps"], run.data.params["release/router/1.0.0"]) == (
        "6",
        digest,
    )
    assert (run.data.metrics["gate/quality/fit"], run.info.status) == (score, "FINISHED")

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    [folder] = declared.root.glob("runs/router/*")
    read = EventAccumulator(str(folder)).Reload()
    assert [point.step for point in read.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]
    assert read.Scalars("gate/quality/fit")[0].value == pytest.approx(score)

    offline = list(declared.root.glob(".soupctl/wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in offline}) == 1
    assert all(
        any(word in file.read_bytes() for file in offline)
        for word in (b"train/loss", digest.encode())
    )


def test_a_tracker_that_is_down_is_a_notice(declared):
    declared.declare("workspace/main", {"trackers": [{"mlflow": {"uri": free_url()}}]})
    [notice] = declared.apply().json["notices"]
    assert "the tracker mlflow missed" in notice["detail"]


def test_a_deleted_wandb_run_gets_a_successor_that_its_gates_share(declared, monkeypatch):
    import wandb

    asked, start = [], wandb.init

    def init(**options):
        asked.append(options["id"])
        if options["id"] == asked[0]:
            raise wandb.errors.CommError("run was previously created and deleted")
        return start(**options)

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr(wandb, "init", init)
    declared.declare("workspace/main", {"trackers": [{"wandb": {"project": "ours"}}]})
    assert "tracker" not in declared.apply().text
    assert (len(asked) > 2, len(set(asked))) == (True, 2)
