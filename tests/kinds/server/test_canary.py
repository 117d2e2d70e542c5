import json
import random

import pytest
from ruamel.yaml import YAML

from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.benchmarks.canary_simulation import verdicts
from tests.support.channels import held, pin, release_anew
from tests.support.following import controller, eventually, locked, publish, push, pushed, serves
from tests.support.llama import names
from tests.support.releases import RELEASE
from tests.support.tiny import routing_rows

MONITOR, PROD = "monitor/trial", "channel/prod/router"


def on_trial(workspace, routes="litellm", **monitor):
    compare = {"baseline": "prod", "candidate": "staging", "score": "meta.feedback"}
    workspace.declare("channel/staging", {"follow": ["router"]})
    workspace.declare(
        MONITOR, {"release": "router", "source": "logs/*.jsonl", "compare": compare, **monitor}
    )
    workspace.edit("channel/prod", {"after": {"channel": "staging", "monitor": "trial"}})
    canary = {"channel": "staging", "percent": 10, "monitor": "trial"}
    workspace.edit(
        "server/prod", {"canary": canary, "routes": {"type": routes, "path": "routes.yaml"}}
    )


def log(workspace, means, rows=1500, name="a", ids=True):
    lots = random.Random(0)
    lines = (
        {"model": f"openai/router@{version}", "meta": {"feedback": int(lots.random() < mean)}}
        | ({"id": f"{version}-{n}"} if ids else {})
        for version, mean in zip(("1.0.0", "1.1.0"), means, strict=True)
        for n in range(rows)
    )
    workspace.write(f"logs/{name}.jsonl", "\n".join(map(json.dumps, lines)) + '\n{"model": "rou')


def weights(workspace):
    entries = YAML(typ="safe").load(workspace / "routes.yaml")["model_list"]
    ours = (entry["litellm_params"] for entry in entries if entry["model_name"] == "router")
    return {each["model"].partition("@")[2]: each["weight"] for each in ours}


@pytest.fixture
def trial(serve):
    workspace, [replica] = serve("vllm")
    on_trial(workspace)
    workspace.write(
        "routes.yaml", "# Ours.\nmodel_list:\n- model_name: other\nrouter_settings: {}\n"
    )
    workspace.apply()
    assert names(replica) == ["router", "router@1.0.0", "router@1.1.0"]
    assert weights(workspace) == {"1.0.0": 90, "1.1.0": 10}
    return workspace


def test_a_candidate_waits_until_it_is_shown_to_be_no_worse(trial):
    pin(trial, "1.1.0")
    assert trial.apply().addresses("waiting") == {PROD}
    log(trial, (0.7, 0.8), rows=40)
    for copy in range(40):
        log(trial, (0.7, 0.8), rows=40, name=f"again-{copy}")
    assert trial.show(MONITOR)["verdict"] == "undecided"
    log(trial, (0.7, 0.8))
    assert trial.show(MONITOR)["verdict"] == "better"
    trial.apply()
    assert (held(trial), weights(trial)) == ("1.1.0", {"1.1.0": 100})
    assert all(
        each in (trial / "routes.yaml").read_text()
        for each in ("# Ours.", "other", "router_settings")
    )
    assert trial.is_settled()


def test_worse_takes_the_share_to_zero_for_good(trial):
    trial.commit()
    log(trial, (0.8, 0.7), ids=False)
    assert trial.drift().code == 3
    trial.apply()
    assert (weights(trial), trial.drift().code) == ({"1.0.0": 100}, 0)
    log(trial, (0.7, 0.8))
    trial.git("checkout", "soupctl.lock", "routes.yaml")
    trial.apply()
    assert (weights(trial), trial.show(MONITOR)["verdict"]) == ({"1.0.0": 100}, "worse")
    pin(trial, "1.1.0")
    assert "finds it worse" in trial.apply(expect=4).text
    assert held(trial) == "1.0.0"


def test_the_controller_stops_a_worse_canary_though_a_pinned_source_has_grown(trial, tmp_path):
    trial.edit("dataset/tickets", {"pinned": True})
    trial.edit(MONITOR, {"source": str(tmp_path / "logs" / "*.jsonl")})
    trial.apply()
    publish(trial, tmp_path)
    with controller(trial) as running:
        eventually(lambda: running.metric("healthy"))
        trial.write_tickets(routing_rows(300))
        push(trial)
        eventually(lambda: running.metric('applies_total{result="drift"}'))
        log(trial, (0.8, 0.7))
        (trial / "logs").rename(tmp_path / "logs")
        eventually(lambda: locked(trial, "server/prod/router")["percent"] == 0, seconds=30)
        assert "router@1.1.0" not in pushed(trial, "routes.yaml")


@pytest.mark.parametrize("text", ["model_list: 5", "- a list", "a: " + "[" * 5000])
def test_a_file_that_holds_no_routes_is_named(trial, text):
    trial.write("routes.yaml", text)
    assert "routes.yaml is not the YAML of litellm" in trial.run("plan").text


def test_a_score_out_of_range_is_named_and_lets_nothing_in(trial):
    log(trial, (0.7, 0.8))
    trial.write("logs/b.jsonl", '\n{"model": "router@1.1.0", "meta": {"feedback": 5}}\n')
    assert "logs/b.jsonl:2" in trial.drift().text
    pin(trial, "1.1.0")
    assert trial.apply().addresses("waiting") == {PROD}


def test_edited_routes_are_put_back(trial):
    routes = trial / "routes.yaml"
    routes.write_text(routes.read_text().replace("weight: 10", "weight: 50"))
    assert trial.drift().code == 3
    trial.apply()
    assert weights(trial) == {"1.0.0": 90, "1.1.0": 10}


def test_a_rewrite_is_written_and_each_release_has_a_verdict_from_a_bucket(serve, minio):
    workspace, _ = serve("sglang")
    bucket = minio.new_bucket()
    on_trial(workspace, "inferenceModelRewrite", release=None, source=f"{bucket}/logs/*.jsonl")
    workspace.apply()
    assert YAML(typ="safe").load(workspace / "routes.yaml")["spec"] == {
        "poolRef": {"group": "inference.networking.k8s.io", "name": "prod"},
        "rules": [
            {
                "matches": [{"model": {"type": "Exact", "value": "router"}}],
                "targets": [
                    {"modelRewrite": "tiny:router@1.0.0", "weight": 90},
                    {"modelRewrite": "tiny:router@1.1.0", "weight": 10},
                ],
            }
        ],
    }
    log(workspace, (0.8, 0.5))
    Bucket(bucket).upload("logs/a.jsonl", workspace / "logs/a.jsonl")
    assert workspace.show(f"{MONITOR}/router")["verdict"] == "worse"


def test_a_field_of_the_drift_signals_is_refused_beside_compare(serve):
    workspace, _ = serve("vllm")
    on_trial(workspace, window=100)
    assert "`window` has no effect beside `compare`" in workspace.run("validate").text


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_the_verdict_holds_over_a_hundred_looks(share):
    equal, beyond = (verdicts(0.8, mean, 20_000, share) for mean in (0.8, 0.76))
    assert equal["worse"] <= 50
    assert beyond["better"] + beyond["noWorse"] <= 50


def test_a_fall_of_a_tenth_is_caught_within_1500_rows():
    assert verdicts(0.8, 0.7, 3000, 0.5)["worse"] >= 900


def test_rows_that_cannot_be_read_never_speak_for_the_candidate(trial):
    log(trial, (0.7, 0.8))
    pin(trial, "1.1.0")
    trial.write("logs/b.jsonl", '{"model": "router@1.1.0", "meta": {"feedback": 0\n' * 2000)
    assert "1,999 rows that could change the verdict" in trial.apply().json["waiting"][0]["detail"]
    trial.write("logs/b.jsonl", "{torn\n{torn\n")
    trial.apply()
    assert held(trial) == "1.1.0"


@pytest.mark.parametrize("version", ["1.1.0", "1.1.1"])
def test_a_worse_version_stays_out_of_an_emptied_channel_under_any_number(trial, version):
    log(trial, (0.8, 0.7))
    trial.apply()
    trial.edit("release/router", {"withdrawn": [{"version": "1.0.0", "reason": "No"}]})
    trial.edit("release/router", {"version": version})
    trial.apply(expect=4)
    pin(trial, version)
    assert "finds it worse" in trial.apply(expect=4).text


def test_a_worse_canary_is_stopped_while_its_successor_cannot_be_planned(trial):
    log(trial, (0.8, 0.7))
    trial.edit("release/router", {"version": "1.2.0"})
    trial.write("data/tickets.csv", "")
    trial.apply(expect=1)
    assert weights(trial) == {"1.0.0": 100}


@pytest.mark.parametrize("trouble", ["the remote is away", "its own manifest is broken"])
def test_the_controller_stops_a_worse_canary_by_itself(trial, tmp_path, trouble):
    trial.edit(MONITOR, {"source": str(tmp_path / "logs" / "*.jsonl")})
    publish(trial, tmp_path)
    with controller(trial) as running:
        eventually(lambda: running.metric("healthy"))
        if trouble == "the remote is away":
            trial.remote.rename(tmp_path / "away")
        else:
            trial.edit("server/prod", {"tpye": "vllm"})
            push(trial)
        eventually(lambda: not running.metric("healthy"))
        log(trial, (0.8, 0.7))
        (trial / "logs").rename(tmp_path / "logs")
        [routes] = tmp_path.glob("controller/*/routes.yaml")
        eventually(lambda: "router@1.1.0" not in routes.read_text(), seconds=30)
        if not trial.remote.exists():
            (tmp_path / "away").rename(trial.remote)
        eventually(lambda: "router@1.1.0" not in pushed(trial, "routes.yaml"))


def test_a_typo_in_its_channel_stops_no_healthy_canary(trial):
    trial.edit("channel/staging", {"folow": ["x"]})
    assert trial.run("apply", "--auto-approve").code == 1
    assert weights(trial) == {"1.0.0": 90, "1.1.0": 10}


def test_a_channel_does_not_return_to_a_version_that_has_since_been_found_worse(serve):
    workspace, [replica] = serve("vllm")
    for version in ("1.1.0", "1.0.0"):
        pin(workspace, version)
        workspace.apply()
    on_trial(workspace)
    workspace.apply()
    log(workspace, (0.8, 0.6))
    workspace.apply()
    pin(workspace, "1.1.0")
    assert "finds it worse" in workspace.apply(expect=4).text
    assert (held(workspace), serves(replica, "1.0.0")) == ("1.0.0", True)


def test_a_worse_canary_regains_no_share_while_its_monitor_is_broken(trial):
    release_anew(trial, "1.2.0", steps=21)
    log(trial, (0.8, 0.6))
    trial.edit("channel/staging", {"follow": None, "versions": {"router": "1.1.0"}})
    trial.apply()
    trial.edit("channel/prod", {"after": None, "versions.router": "1.2.0"})
    trial.apply()
    pin(trial, "1.0.0")
    trial.edit(MONITOR, {"windw": 1})
    trial.apply(expect=1)
    assert weights(trial) == {"1.0.0": 100}


def test_worse_weights_do_not_come_in_as_another_release(trial):
    log(trial, (0.8, 0.6))
    trial.apply()
    trial.duplicate(RELEASE, "release/twin")
    trial.edit("channel/staging", {"follow": ["router", "twin"]})
    trial.edit("channel/prod", {"versions.twin": "1.1.0"})
    assert "these weights were found worse" in trial.apply(expect=4).text
    assert "channel/prod/twin" not in trial.entries
