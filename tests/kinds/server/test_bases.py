"""A version answers only on the base that it attests, and with the decoding of its gates."""

import json

import pytest
from ruamel.yaml import YAML

from tests.support.channels import pin, release_anew
from tests.support.doubles.model_servers import Sglang, Vllm
from tests.support.fixtures.servers import base_of
from tests.support.following import serves
from tests.support.gguf_base import write_gguf_base
from tests.support.harness import program
from tests.support.llama import Router, names
from tests.support.releases import RELEASE
from tests.support.tiny import write_tiny_model

SERVER = "server/prod"


def declare_server(workspace, replica, type="vllm", **more):
    workspace.declare("channel/prod", {"versions": {"router": "1.0.0"}})
    spec = {"channel": "prod", "type": type, "urls": [replica.url], "dir": "served"}
    workspace.declare(SERVER, spec | more)


def move_to_another_base(workspace):
    write_tiny_model(workspace / "models/next", seed=1)
    workspace.edit("model/tiny", {"source": "models/next"})
    workspace.edit(RELEASE, {"version": "2.0.0"})
    pin(workspace, "2.0.0")


def test_under_a_loss_gate_a_base_upgrade_and_its_rollback_wait_for_the_server(applied):
    old = base_of(applied)
    with Vllm(old) as replica:
        declare_server(applied, replica)
        applied.apply()
        applied.commit()
        move_to_another_base(applied)
        assert "has the base tiny" in applied.apply(expect=4).text
        assert (names(replica), serves(replica, "1.0.0")) == (["router", "router@1.0.0"], True)

        replica.restart(base_of(applied))
        applied.apply()
        assert (serves(replica, "2.0.0"), applied.drift().code) == (True, 0)
        pin(applied, "1.0.0")
        applied.apply(expect=4)
        assert (names(replica), serves(replica, "2.0.0")) == (["router", "router@2.0.0"], True)

        replica.restart(old)
        applied.apply()
        assert serves(replica, "1.0.0")
    assert applied.ok("try", "router@1.0.0", "Hello", "--max-new-tokens", "2").out


def test_llamacpp_needs_its_base_moved_with_the_version_in_both_directions(declared):
    declared.edit(RELEASE, {"format": "gguf"})
    write_gguf_base(base_of(declared), declared / "old.gguf")
    with Router(program("llama-server"), declared / "served/presets.ini") as replica:
        declare_server(declared, replica, "llamacpp", base="old.gguf")
        declared.apply()
        move_to_another_base(declared)
        assert "set `base` to that one" in declared.apply(expect=4).text
        write_gguf_base(base_of(declared), declared / "new.gguf")
        declared.edit(SERVER, {"base": "new.gguf"})
        declared.apply()
        pin(declared, "1.0.0")
        assert "has the base next" in declared.apply(expect=4).text
        assert serves(replica, "2.0.0")
        declared.edit(SERVER, {"base": "old.gguf"})
        declared.apply()
        assert (serves(replica, "1.0.0"), declared.drift().code) == (True, 0)


def test_under_a_loss_gate_a_server_that_answers_nonsense_gets_no_name(applied, tmp_path):
    write_tiny_model(tmp_path / "other", seed=1)
    with Vllm(tmp_path / "other") as replica:
        declare_server(applied, replica)
        assert "of 8 answers as gated" in applied.apply(expect=4).text
        assert replica.answering() == {}


def test_a_probe_with_nothing_to_compare_is_no_pass_until_someone_says_so(applied):
    evidence = applied.entries["gate/quality/router"]["outputs"]["checks"][0]["adapterScore"]
    with Vllm(base_of(applied)) as replica:
        declare_server(applied, replica)
        applied.apply("--target", "channel/prod")
        applied.blob(evidence["evidence"]).unlink()
        assert "no answers from its gates" in applied.apply("--target", SERVER, expect=4).text
        assert replica.answering() == {}
        applied.apply("--target", SERVER, "--replace", SERVER)
        assert serves(replica, "1.0.0")


def test_one_customer_on_a_new_base_stops_neither_the_others_nor_drift(applied):
    write_tiny_model(applied / "models/next", seed=1)
    applied.declare("model/next", {"source": "models/next"})
    applied.duplicate("adapter/router", "adapter/moved", {"model": "next"})
    applied.duplicate(RELEASE, "release/moved", {"adapter": "moved"})
    with Vllm(base_of(applied)) as replica:
        declare_server(applied, replica)
        applied.apply()
        applied.edit("channel/prod", {"versions.moved": "1.0.0"})
        assert applied.apply(expect=4).addresses("blocked") == {"server/prod/moved"}
        assert (applied.drift().code, serves(replica, "1.0.0")) == (0, True)


def test_sglang_switches_and_recalls_under_traffic(serve):
    workspace, [replica] = serve("sglang")
    replica.is_busy = True
    workspace.apply()
    pin(workspace, "1.1.0")
    workspace.apply()
    assert serves(replica, "1.1.0")
    workspace.edit(RELEASE, {"withdrawn": [{"version": "1.1.0", "reason": "No"}]})
    workspace.apply(expect=4)
    assert replica.answering() == {}


def test_sglangs_reason_is_shown(applied):
    with Sglang(base_of(applied)) as replica:
        declare_server(applied, replica, "sglang", mountPath="/nowhere")
        assert "No adapter found" in applied.apply(expect=4).text


@pytest.mark.parametrize(("version", "code"), [("0.32.1", 4), ("0.33.0", 0), ("1.0.0rc1", 0)])
def test_a_vllm_that_cannot_replace_an_adapter_is_refused(serve, version, code):
    workspace, [replica] = serve("vllm")
    replica.version = version
    assert ("upgrade it to 0.33" in workspace.apply(expect=code).text) == bool(code)


def test_the_probe_and_the_routes_decode_as_the_gates_did(declared):
    settings = json.loads((base_of(declared) / "generation_config.json").read_text())
    declared.write(
        "models/tiny/generation_config.json", json.dumps(settings | {"repetition_penalty": 50.0})
    )
    template = (base_of(declared) / "chat_template.jinja").read_text()
    declared.write("models/tiny/chat_template.jinja", "{% if mode %}{% endif %}" + template)
    declared.edit("model/tiny", {"templateArgs": {"mode": "off"}})
    says = {"name": "says", "metric": "exactMatch", "min": 0.2, "maxNewTokens": 4}
    declared.edit("gate/quality", {"checks": [says]})
    release_anew(declared, "1.0.0", steps=20)
    declared.write("routes.yaml", "model_list:\n- model_name: 'no'\n")
    with Vllm(base_of(declared)) as replica:
        declare_server(declared, replica, routes={"type": "litellm", "path": "routes.yaml"})
        declared.apply()
        assert declared.is_settled()
    as_litellm = YAML(typ="safe", pure=True)
    as_litellm.version = (1, 1)
    theirs, ours = as_litellm.load(declared / "routes.yaml")["model_list"]
    wanted = {"repetition_penalty": 1, "chat_template_kwargs": {"mode": "off"}}
    assert (theirs["model_name"], ours["litellm_params"]["extra_body"]) == ("no", wanted)
    chats = [body for path, body in replica.requests if path.endswith("completions")]
    assert chats
    assert all(wanted.items() <= body.items() for body in chats)
