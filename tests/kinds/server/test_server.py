import shutil

import pytest
from safetensors.numpy import load_file, save_file

from soupctl.engine.config.scope import Scope
from soupctl.engine.state.lockfile import Lock
from soupctl.operations.live import Applied, Restorer
from soupctl.operations.load import load
from tests.kinds.release.test_reach import without_its_store
from tests.kinds.release.test_withdrawal import withdraw
from tests.support.channels import pin
from tests.support.fixtures.servers import base_of
from tests.support.gguf_base import write_gguf_base
from tests.support.harness import flip_a_byte
from tests.support.llama import ask, likeliest, names

SERVER = "server/prod/router"
TYPES = ["llamacpp", "vllm", "sglang"]


def serves(server, version):
    stable, named = (likeliest(ask(server, name)) for name in ("router", f"router@{version}"))
    return stable == pytest.approx(named, abs=1e-3)


def is_mended(workspace, words):
    lock, drift = (workspace / "soupctl.lock").read_bytes(), workspace.drift()
    assert (drift.code, words in drift.text) == (3, True), drift.text
    workspace.apply()
    assert (workspace / "soupctl.lock").read_bytes() == lock
    return workspace.drift().code == 0


@pytest.mark.parametrize("type", TYPES)
def test_a_version_is_deployed_promoted_rolled_back_and_withdrawn(
    serve, type, monkeypatch, tmp_path
):
    workspace, replicas = serve(type, 2)
    assert workspace.apply().work == {SERVER: "deploy"}
    assert workspace.is_settled()
    pin(workspace, "1.1.0")
    workspace.apply()
    for replica in replicas:
        assert names(replica) == ["router", "router@1.0.0", "router@1.1.0"]
        assert (serves(replica, "1.1.0"), serves(replica, "1.0.0")) == (True, False)
    [held] = (
        s
        for s in workspace.ok("trace", "dataset/tickets", "-o", "json").json["servers"]
        if s["now"]
    )
    assert (held["server"], held["version"]) == ("prod", "1.1.0")

    pin(workspace, "1.0.0")
    with monkeypatch.context() as patch:
        patch.setenv("SOUPCTL_SIGNING_KEY", str(tmp_path / "absent"))
        light = workspace.run_without(["torch", "transformers"], "apply", "--auto-approve")
    assert "no private key" in light.text
    assert all(serves(replica, "1.0.0") for replica in replicas)

    withdraw(workspace, "1.1.0")
    workspace.apply()
    assert [names(replica) for replica in replicas] == [["router", "router@1.0.0"]] * 2
    withdraw(workspace, "1.0.0")
    workspace.apply(expect=4)
    assert [names(replica) for replica in replicas] == [[], []]
    assert not list((workspace / "served/router").iterdir())


@pytest.mark.parametrize("type", ["vllm", "sglang"])
def test_drift_hears_each_fault_of_one_replica_in_three(serve, type):
    workspace, replicas = serve(type, 3)
    workspace.apply()
    odd = replicas[1]
    odd.restart()
    assert is_mended(workspace, f"{odd.url} does not list router")
    odd.swap("router", None)
    assert is_mended(workspace, "router answers as the base model")
    odd.swap("router@1.0.0", workspace / "dist/router/1.1.0")
    assert is_mended(workspace, "router@1.0.0 answers as other weights")
    flip_a_byte(next(workspace.root.glob("served/router/*/adapter_model.safetensors")))
    assert is_mended(workspace, "adapter_model.safetensors")
    shutil.rmtree(workspace / "served")
    assert is_mended(workspace, "lacks the files")


def test_llamacpp_is_caught_with_other_weights_behind_intact_files(serve):
    workspace, [router] = serve("llamacpp")
    presets = workspace / "served/presets.ini"
    presets.write_text(theirs := f"; ours\n[other]\nmodel = {workspace / 'base.gguf'}\n")
    workspace.apply()
    [file] = workspace.root.glob("served/router/*/adapter.gguf")
    right = file.read_bytes()
    shutil.copy(workspace / "dist/router/1.1.0/adapter.gguf", file)
    router.restart()
    ask(router)
    file.write_bytes(right)
    assert is_mended(workspace, "router answers as other weights")
    assert all(line in presets.read_text() for line in theirs.splitlines())
    presets.write_text(theirs)
    router.restart()
    assert is_mended(workspace, "does not list router")


@pytest.mark.parametrize("failing", ["router@1.1.0", "router"])
def test_if_one_replica_fails_the_old_version_serves_everywhere(serve, failing):
    workspace, replicas = serve("vllm", 3)
    workspace.apply()
    before = workspace.entries[SERVER]
    replicas[2].interfere = lambda _, body: (
        (body or {}).get("lora_name") == failing and (500, "out of memory")
    )
    pin(workspace, "1.1.0")
    assert "out of memory" in workspace.apply(expect=4).text
    assert all(serves(replica, "1.0.0") for replica in replicas)
    assert workspace.entries[SERVER] == before


@pytest.mark.slow
def test_a_kill_at_each_step_of_a_switch_leaves_a_gated_version(serve, tmp_path):
    workspace, replicas = serve("vllm", 2)
    workspace.apply()
    old = [dict(replica.adapters) for replica in replicas]
    pin(workspace, "1.1.0")
    shutil.copytree(workspace.root, tmp_path / "before")
    for step in range(4):
        loads = []

        def kill(path, _, loads=loads, step=step):
            if (
                path.endswith("/load_lora_adapter")
                and loads.append(path) is None
                and len(loads) > step
            ):
                run.kill()  # noqa: B023 - it is this round's.

        for replica, adapters in zip(replicas, old, strict=True):
            replica.adapters, replica.interfere = dict(adapters), kill
        shutil.rmtree(workspace.root)
        shutil.copytree(tmp_path / "before", workspace.root)
        run = workspace.spawn("apply", "--auto-approve")
        run.communicate()
        assert run.returncode == -9
        assert all(serves(replica, "1.0.0") or serves(replica, "1.1.0") for replica in replicas)
        workspace.apply()
        assert all(serves(replica, "1.1.0") for replica in replicas)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((200, "<html>"), "does not answer as vllm does"),
        ((307, ""), "a redirect"),
        ((503, ""), "status 503"),
    ],
)
def test_a_server_that_misbehaves_is_unchecked_and_fails_only_itself(serve, reply, words):
    workspace, [replica] = serve("vllm")
    workspace.apply()
    replica.interfere = lambda *_: reply
    drift = workspace.drift()
    assert (drift.code != 0, drift.addresses("unchecked"), words in drift.text) == (
        True,
        {SERVER},
        True,
    )
    pin(workspace, "1.1.0")
    done = workspace.apply(expect=4)
    assert (done.work, words in done.text) == ({"channel/prod/router": "promote"}, True)
    assert "/elsewhere" not in {path for path, _ in replica.requests}


def test_the_first_load_must_differ_from_the_base_and_answer_as_gated(serve):
    workspace, [replica] = serve("vllm")
    replica._chosen = lambda _: (None, replica.base)
    assert "as its base model does" in workspace.apply(expect=4).text
    del replica._chosen
    replica.restart()
    replica.interfere = lambda _, body: (
        (body or {}).get("max_tokens", 1) > 1
        and (200, {"choices": [{"message": {"content": "no idea"}}]})
    )
    assert "0 of 16 answers" in workspace.apply(expect=4).text
    assert "router" not in names(replica)


def test_the_key_and_the_training_rows_go_nowhere(serve, monkeypatch):
    workspace, [replica] = serve("vllm", key="right-key")
    workspace.edit("server/prod", {"apiKeyEnv": "SERVER_KEY"})
    assert "SERVER_KEY is not set" in workspace.apply(expect=4).text
    monkeypatch.setenv("SERVER_KEY", "wrong-key")
    assert "wrong-key" not in workspace.apply(expect=4).text
    monkeypatch.setenv("SERVER_KEY", "right-key")
    assert "right-key" not in workspace.apply().text + (workspace / "soupctl.lock").read_text()
    sent = {
        b["messages"][-1]["content"]
        for _, b in replica.requests
        if b and b.get("max_tokens", 1) > 1
    }
    kept = b"".join(p.read_bytes() for p in (workspace / "served").rglob("*") if p.is_file())
    assert not any(text.encode() in kept for text in sent)
    uses = {
        workspace.ok("trace", "--text", text, "-o", "json").json["rows"][0]["use"] for text in sent
    }
    assert uses == {"held out"}


def test_only_what_soupctl_loaded_is_unloaded_and_only_while_it_is_declared(serve):
    workspace, [replica] = serve("vllm")
    replica._load("router@mine", str(workspace / "dist/router/1.1.0"), False)
    workspace.apply()
    workspace.edit("server/prod", {"suspend": True})
    pin(workspace, "1.1.0")
    replica.requests.clear()
    workspace.apply()
    spec = workspace.spec("server/prod")
    workspace.remove("server/prod")
    assert "router@1.0.0 is still loaded" in workspace.ok("plan").text
    assert replica.requests == []
    workspace.declare("server/prod", spec | {"suspend": False})
    workspace.edit("channel/prod", {"versions": {}})
    workspace.apply()
    assert names(replica) == ["router@mine"]


@pytest.mark.parametrize(
    ("server", "lora", "code", "words"),
    [
        ({"type": "llamacpp", "base": "b.gguf"}, {}, 1, "takes the format `gguf`"),
        ({"type": "llamacpp", "base": "b.gguf\n[x]"}, {}, 1, "error"),
        ({"type": "llamacpp", "base": "a,b.gguf"}, {}, 1, "cannot hold a path with ','"),
        ({"type": "vllm", "urls": ["http://me:secret@127.0.0.1:1"]}, {}, 1, "no password"),
        ({"type": "vllm"}, {"useDora": True}, 4, "with DoRA"),
        ({"type": "vllm"}, {"rank": 600}, 4, "rank over 512"),
        ({"type": "sglang"}, {"useRslora": True}, 4, "ignores `useRslora`"),
    ],
)
def test_what_a_server_cannot_take_is_refused_by_the_plan(declared, server, lora, code, words):
    declared.edit("adapter/router", {"train.lora": lora})
    declared.declare("channel/prod", {"follow": ["router"]})
    declared.declare(
        "server/prod",
        {"channel": "prod", "urls": ["http://127.0.0.1:1"], "dir": "served", **server},
    )
    plan = declared.run("plan", "--no-refresh")
    assert (plan.code, words in plan.text) == (code, True), plan.text


def test_a_gguf_of_another_model_is_refused_by_the_plan(serve):
    workspace, _ = serve("llamacpp")
    workspace.edit("server/prod", {"base": "dist/router/1.0.0/adapter.gguf"})
    assert "is not a model in GGUF" in workspace.apply(expect=4).text


def test_a_replica_that_was_away_at_a_withdrawal_unloads_it_later(serve):
    workspace, [replica] = serve("vllm")
    workspace.apply()
    pin(workspace, "1.1.0")
    workspace.apply()
    withdraw(workspace, "1.0.0")
    replica.interfere = lambda *_: (503, "")
    workspace.apply(expect=4)
    replica.interfere = lambda *_: None
    assert is_mended(workspace, "still serves router@1.0.0")
    assert names(replica) == ["router", "router@1.1.0"]


def test_a_checkout_from_before_a_withdrawal_does_not_put_it_back(serve, tmp_path):
    workspace, [replica] = serve("vllm")
    workspace.edit("release/router", {"publish": [str(tmp_path / "shared")]})
    workspace.edit("server/prod", {"dir": str(tmp_path / "served")})
    workspace.apply()
    stale = without_its_store(workspace)
    withdraw(workspace, "1.0.0")
    workspace.apply(expect=4)
    [tried] = Restorer().restore(Applied(load(stale.root), Lock.read(stale.root)), Scope(), 60)
    assert ("withdrawn" in tried.failure, names(replica)) == (True, [])


def test_an_erasure_names_a_suspended_server(serve):
    workspace, _ = serve("vllm")
    workspace.apply()
    workspace.edit("server/prod", {"suspend": True})
    pin(workspace, "1.1.0")
    withdraw(workspace, "1.0.0", erase=True)
    assert "may survive on server/prod, which is suspended" in workspace.ok("plan").text


def test_a_replica_that_is_away_holds_up_no_repair_behind_routes(serve):
    workspace, [restarted, away] = serve("sglang", 2)
    workspace.edit("server/prod", {"routes": {"type": "litellm", "path": "routes.yaml"}})
    workspace.apply()
    restarted.restart()
    away.interfere = lambda *_: (503, "")
    assert away.url in workspace.run("apply", "--auto-approve").text
    assert names(restarted) == ["router", "router@1.0.0"]


def test_a_reply_without_log_probabilities_is_unchecked(serve):
    workspace, [replica] = serve("vllm")
    workspace.apply()
    reply = {"choices": [{"message": {"content": "billing"}}]}
    replica.interfere = lambda path, _: "chat" in path and (200, reply)
    found = workspace.drift()
    assert (found.code != 3, "gives no log-probabilities" in found.text) == (True, True)


def test_two_servers_cannot_keep_one_release_in_one_folder(serve):
    workspace, _ = serve("vllm")
    workspace.duplicate("server/prod", "server/staging", {"dir": "./served/"})
    assert "give each Server a `dir` of its own" in workspace.run("plan").text


def test_two_servers_cannot_load_one_release_on_one_replica(serve):
    workspace, _ = serve("vllm")
    workspace.duplicate("server/prod", "server/staging", {"dir": "staged"})
    assert "give each Server replicas of its own" in workspace.run("validate").text


def test_llamacpp_tries_a_new_base_first_and_then_moves_every_name_to_it(serve):
    workspace, [router] = serve("llamacpp")
    workspace.apply()
    presets = workspace / "served/presets.ini"
    before, other = presets.read_text(), shutil.copytree(base_of(workspace), workspace / "other")
    weights = load_file(other / "model.safetensors")
    save_file({name: w[::-1].copy() for name, w in weights.items()}, other / "model.safetensors")
    write_gguf_base(other, workspace / "other.gguf")
    workspace.edit("server/prod", {"base": "other.gguf"})
    workspace.apply(expect=4)
    assert presets.read_text().split() == before.split()

    (workspace / "base.gguf").rename(workspace / "moved.gguf")
    workspace.edit("server/prod", {"base": "moved.gguf"})
    workspace.apply()
    assert "base.gguf" not in presets.read_text()
    assert names(router) == ["router", "router@1.0.0"]
    assert workspace.drift().code == 0
