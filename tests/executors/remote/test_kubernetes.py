"""Training and scoring as Jobs, with a real control plane and a real MinIO."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx2
import psutil
import pytest

from soupctl.executors.remote.kubernetes import watch
from tests.executors.remote.fleet import until

PIN = ("--target", "environment/default")


@pytest.fixture
def fleet(on_kubernetes):
    return on_kubernetes


def test_the_pin_is_the_workers_and_the_worker_holds_itself_to_it(fleet):
    def pinned():
        [pin] = fleet.entries["environment/default"]["outputs"]["pins"].values()
        return pin["packages"]["kernels"]

    fleet.declare("environment/default", {"packages": ["kernels"]})
    fleet.configure(image=fleet.image_with("kernels", "1.0"))
    fleet.apply(*PIN)
    assert pinned() == "1.0"
    assert fleet.drift(*PIN).code == 0

    fleet.configure(image=fleet.image_with("kernels", "2.0"))
    [drift] = fleet.apply(expect=3).json["resource_drift"]
    assert drift["address"] == "environment/default"
    assert "on the worker, kernels: expected 1.0, found 2.0" in drift["detail"]
    assert "adapter/router" not in fleet.entries

    fleet.ok("lock", "--update", "environment/default", "--reason", "A new image")
    assert pinned() == "2.0"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"serviceAccountName": "absent"},
            ["cannot be scheduled", "absent", "`serviceAccountName`"],
        ),
        ({"image": "registry.invalid/absent"}, ["cannot pull its image", "imagePullSecrets"]),
        ({"secrets": "absent"}, ["cannot start", "absent", "not found"]),
        ({"namespace": "default"}, ["cannot create a Job", "deploy/rbac.yaml"]),
        ({"resources": {"requests": {"nvidia.com/gpu": 1}}}, ["Limit must be set"]),
    ],
)
def test_a_job_that_cannot_run_says_why_and_is_taken_back(fleet, settings, expected):
    fleet.configure(startTimeoutSeconds=1, **settings)
    error = fleet.failure(*PIN)
    assert [words for words in expected if words not in error] == [], error
    assert fleet.jobs() == []


def test_a_job_that_runs_out_of_memory_says_so_and_is_not_retried(fleet):
    run = fleet.spawn("apply", "--auto-approve", "-o", "json")
    [pod] = until(lambda: fleet.pods("adapter/"), run)
    fleet.kubelet.oom_kill(fleet.namespace, pod.name)
    [error] = json.loads(run.communicate()[0])["errors"]
    assert (run.returncode, error["address"]) == (1, "adapter/router")
    assert "ran out of memory" in error["message"]
    assert "resources.limits.memory" in error["remedy"]
    assert fleet.pods("adapter/") == [pod]


def test_a_worker_without_the_store_fails_with_its_log(fleet):
    fleet.configure(secrets=[])
    result = fleet.apply(*PIN, expect=1)
    assert "no credentials for s3://" in result.err
    assert "kubectl logs" in result.json["errors"][0]["remedy"]

    fleet.configure(secrets="store")
    fleet.apply(*PIN)


def test_a_worker_refuses_a_signing_key(fleet):
    fleet.add_secret("everything", SOUPCTL_SIGNING_KEY="planted-key")
    fleet.configure(secrets=["store", "everything"])
    error = fleet.failure(*PIN)
    assert "SOUPCTL_SIGNING_KEY" in error
    assert "planted-key" not in error


def test_sigterm_leaves_no_job_behind(fleet):
    fleet.apply(*PIN)
    fleet.configure(resources={"limits": {"nvidia.com/gpu": 3}})
    fleet.edit("adapter/router", {"execution.processes": 2})
    run = fleet.spawn("apply", "--auto-approve")
    [job] = until(fleet.jobs, run)
    run.send_signal(signal.SIGTERM)
    assert "interrupted" in "".join(run.communicate())
    assert fleet.jobs() == []
    [container] = job["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "6"}


FORGER = """\
#!{python}
import pathlib, sys
from soupctl.executors.remote.orders import Reply
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import blob_key, open_store

_, _, location, order = sys.argv
store = open_store(location, pathlib.Path(), Cache(pathlib.Path()))
digest = store.put(b"weights")
store.backend.bucket.write(blob_key(digest), {stored!r})
Reply(outputs={{"digest": digest, "files": {{"weights": digest}}}}).send(order, store)
"""


@pytest.mark.parametrize(
    ("stored", "expected"), [(b"garbled", "is altered"), (b"weights", "of another build")]
)
def test_a_result_that_is_not_what_it_claims_is_never_recorded(fleet, stored, expected):
    fleet.apply(*PIN)
    fleet.configure(image=fleet.image_running(FORGER.format(python=sys.executable, stored=stored)))
    assert expected in fleet.failure()
    assert "adapter/router" not in fleet.entries


def test_a_worker_of_another_version_refuses(fleet, monkeypatch):
    monkeypatch.setattr("soupctl.executors.remote.orders.__version__", "99.0")
    assert "and this is 99.0" in fleet.failure(*PIN)


def test_a_pod_that_keeps_filling_its_node_is_not_replaced_for_ever(fleet, monkeypatch):
    def evict():
        [pod] = until(fleet.pods)
        fleet.kubelet.evict_for_shortage(fleet.namespace, pod.name, "low on ephemeral-storage")

    monkeypatch.setattr(watch, "_MOST_SHORTAGES", 1)  # Each replacement takes 10 s or more.
    fleet.configure(image=fleet.image_running("#!/bin/sh\nexec sleep 600\n"))
    with ThreadPoolExecutor() as pool:
        pool.submit(evict)
        error = fleet.failure(*PIN)
    assert "was evicted 1 time: low on ephemeral-storage" in error
    assert fleet.jobs() == []


def test_an_api_server_that_is_away_for_a_moment_fails_nothing(fleet, monkeypatch):
    request, calls = httpx2.HTTPTransport.handle_request, count()

    def unreliable(transport, sent):
        is_ours = sent.headers.get("Authorization") != fleet.cluster.api.headers["Authorization"]
        if is_ours and next(calls) in (1, 3):  # After the dry run: a creation, and a reading.
            raise httpx2.ReadError("Connection aborted")
        return request(transport, sent)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", unreliable)
    assert "trying again" in fleet.apply(*PIN).err
    assert len(fleet.pods()) == 1


def test_a_pod_that_is_stopped_as_it_starts_leaves_at_once_to_be_replaced(fleet):
    run = fleet.spawn("apply", "--auto-approve")
    [pod] = until(lambda: fleet.pods("adapter/"), run)
    until(psutil.Process(pod.process.pid).children)
    pod.process.terminate()
    status = pod.process.wait()
    run.terminate()
    run.communicate()
    assert status == 143
    assert "advance" not in pod.log


def test_a_job_has_the_runtime_class_labels_and_annotations_that_are_asked_for(fleet):
    runtime = {"metadata": {"name": fleet.namespace}, "handler": "nvidia"}
    fleet.cluster.create("/apis/node.k8s.io/v1/runtimeclasses", runtime)
    queue, note = {"kueue.x-k8s.io/queue-name": "gpus"}, {"sidecar.istio.io/inject": "false"}
    fleet.configure(runtimeClassName=fleet.namespace, labels=queue, annotations=note)
    fleet.configure(
        nodeSelector={"pool": "test"}, tolerations=[{"key": "spot", "operator": "Exists"}]
    )
    run = fleet.spawn("apply", "--auto-approve", *PIN)
    [job] = until(fleet.jobs, run)
    _, log = run.communicate()
    assert run.returncode == 0, log
    [pod] = fleet.pods()
    assert pod.manifest["spec"]["runtimeClassName"] == fleet.namespace
    assert pod.manifest["spec"]["tolerations"][0] == {"key": "spot", "operator": "Exists"}
    for metadata in (job["metadata"], pod.manifest["metadata"]):
        assert queue.items() <= metadata["labels"].items()
        assert note.items() <= metadata["annotations"].items()

    fleet.configure(labels={"soupctl.dev/kind": "mine"})
    assert "soupctl sets" in fleet.run("validate").err


def test_a_worker_signs_as_a_builder_with_a_key_that_only_it_has(fleet):
    kept = Path(fleet.ok("keygen", fleet / "keys/builder.pub", "-o", "json").json["private_key"])
    fleet.add_secret("builder", SOUPCTL_BUILDER_KEY=kept.read_text())
    kept.unlink()
    fleet.edit("workspace/main", {"builders": [{"publicKey": "keys/builder.pub"}]})
    assert "SOUPCTL_BUILDER_KEY" in fleet.failure(*PIN)
    fleet.configure(secrets=["store", "builder"])
    assert fleet.apply().work["release/router"] == "publish"
