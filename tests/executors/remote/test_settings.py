"""What `executor.kubernetes` says before any cluster has answered."""

import json
import socket

import pytest

from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.mirror import Mirror, mirrored
from soupctl_reconcilers.store.store import open_store
from tests.support.tasks import planned

KUBERNETES = {"namespace": "ml", "image": "registry.invalid/worker"}


def on_kubernetes(workspace, store, **settings):
    executor = {"kubernetes": KUBERNETES | settings}
    workspace.declare("workspace/main", {"store": store, "executor": executor})


@pytest.mark.parametrize(
    ("store", "settings", "expected"),
    [
        ("store", {}, "cannot reach a store that is a folder"),
        ("s3://b", {"resources": {"limits": {"memory": "16GB"}}}, "`16GB` is not a quantity"),
        ("s3://b", {"tolerations": [{"effect": "NoSchedule"}]}, "has no `key`"),
        ("s3://b", {"image": "https://registry.invalid/worker"}, "is not an image"),
        ("s3://b", {"secrets": "AWS_SECRET=planted"}, "give the name alone"),
    ],
)
def test_settings_that_cannot_work_are_refused(workspace, store, settings, expected):
    on_kubernetes(workspace, store, **settings)
    result = workspace.run("validate")
    assert result.code == 1
    assert expected in result.text
    assert "manifests/workspace-main.yaml:" in result.text


def test_plan_needs_no_cluster_and_apply_says_what_it_lacks(declared, minio, monkeypatch):
    on_kubernetes(declared, minio.new_bucket())
    assert planned(declared)["estimate"] == {"steps": 3}  # This machine's memory says nothing.
    assert "set KUBECONFIG" in declared.apply(expect=1).text

    kubeconfig = declared.write("kubeconfig", "token: [planted")
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    error = declared.apply(expect=1).text
    assert "no usable current context" in error
    assert "planted" not in error

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
        }
        kubeconfig.write_text(json.dumps(document))
        assert f"cannot create a Job in namespace ml at {server}" in declared.apply(expect=1).text
    assert not (declared / "soupctl.lock").exists()


def test_gc_and_a_purge_reach_the_checkpoints_that_workers_left(applied, tmp_path):
    data, cache = applied.entries["dataset/tickets"]["outputs"], Cache(tmp_path / "worker")
    store = open_store(".soupctl/store", applied.root, cache)
    for run, rows in (("ours", data["train"]["digest"]), ("theirs", "sha256:" + "0" * 64)):
        (step := cache.checkpoints(run, [rows]) / "step-1").mkdir()
        (step / "weights").write_bytes(b"so far")
        Mirror(store, run).keep(step)

    applied.ok("gc", "--auto-approve")
    assert mirrored(store).keys() == {"ours", "theirs"}
    applied.ok("gc", "--auto-approve", "--purge", data["digest"])
    assert mirrored(store).keys() == {"theirs"}
    applied.ok("gc", "--auto-approve", "--keep-days", "0")
    assert mirrored(store) == {}


@pytest.mark.parametrize(
    ("executor", "expected"),
    [
        ({"slurm": {"time": "4:00"}}, "under 5 minutes"),
        ({"slurm": {"time": "4h"}}, "not a time limit"),
        ({"slurm": {"partition": "gpu; id"}}, "give the name alone"),
        ({"slurm": {"options": ["-p gpu"]}}, "one long option"),
        ({"slurm": {"options": ["--exp=NONE"]}}, "decides `--exp` itself"),
        ({"slurm": {"gpus": 1, "options": ["--gres=gpu:2"]}}, "ask for GPUs too"),
        ({"slurm": {}, "kubernetes": KUBERNETES}, "keep one executor"),
        ({"skypilot": {}}, "has no soupctl"),
        ({"skypilot": {"setup": "x", "secrets": "SOUPCTL_SIGNING_KEY"}}, "which may sign"),
        ({"skypilot": {"setup": "x"}}, "cannot reach a store that is a folder"),
    ],
)
def test_what_slurm_or_skypilot_could_not_do_is_refused(workspace, executor, expected):
    workspace.declare("workspace/main", {"executor": executor})
    result = workspace.run("validate")
    assert (result.code, expected in result.text) == (1, True), result.text
