"""A base that soupctl writes, and the Server's own gates, on the real llama.cpp."""

import json
import shutil
from itertools import pairwise

import httpx2
import pytest
from ruamel.yaml import YAML

from soupctl_reconcilers.responders.served import Served
from tests.support.channels import release_anew
from tests.support.exam import set_checks
from tests.support.harness import flip_a_byte
from tests.support.llama import ask, likeliest, names
from tests.support.releases import RELEASE, details
from tests.support.tiny import QUEUES, write_tiny_model

SERVER = "server/prod"


@pytest.fixture
def served(serve):
    workspace, [router] = serve("llamacpp")
    workspace.edit(SERVER, {"base": None})
    workspace.router = router
    return workspace


def pin(workspace, version, channel="prod"):
    workspace.declare(f"channel/{channel}", {"versions": {"router": version}})


def release_breakable(workspace):
    """Release 2.0.0 behind a check that fails for as long as there is a file `broken`."""
    is_there = f"os.path.exists({str(workspace / 'broken')!r})"
    workspace.write("same.py", f"import os\ndef score(*_):\n    return not {is_there}\n")
    own = {"name": "own", "metric": "python", "scorer": "same.py", "min": 1, "maxNewTokens": 4}
    set_checks(workspace, own)
    release_anew(workspace, "2.0.0", 26)
    workspace.apply()


def stable(workspace):
    """Return the version that answers as `router`, and the quantization of its base."""
    listed = httpx2.get(f"{workspace.router.url}/v1/models", trust_env=False).json()["data"]
    [arguments] = (dict(pairwise(e["status"]["args"])) for e in listed if e["id"] == "router")
    version = workspace.entries[f"{SERVER}/router"]["outputs"]["seal"]["version"]
    return version, arguments["--model"].split(".")[-2]


def test_a_base_upgrade_its_canary_and_its_rollback_need_no_file_by_hand(served):
    served.apply()
    before = likeliest(ask(served.router))
    shutil.rmtree(served / "models/tiny")
    write_tiny_model(served / "models/next", seed=1)
    served.edit("model/tiny", {"source": "models/next"})
    release_anew(served, "2.0.0", 30)
    pin(served, "2.0.0", "next")
    routes = {"type": "litellm", "path": "routes.yaml"}
    served.edit(SERVER, {"canary": {"channel": "next", "percent": 10}, "routes": routes})
    served.apply()
    assert names(served.router) == ["router", "router@1.0.0", "router@2.0.0"]
    new = likeliest(ask(served.router, "router@2.0.0"))
    assert new != pytest.approx(before, abs=0.02)

    pin(served, "2.0.0")
    served.apply()
    assert likeliest(ask(served.router)) == pytest.approx(new, abs=0.02)
    pin(served, "1.0.0")
    assert served.run_without(["torch"], "apply", "--auto-approve").code == 0
    assert likeliest(ask(served.router)) == pytest.approx(before, abs=0.02)
    assert served.drift().code == 0


def test_an_altered_base_is_drift_and_is_written_again_without_torch(served):
    served.edit(SERVER, {"quantization": "F16"})
    served.apply()
    [file] = served.root.glob("served/_bases/*.f16.gguf")
    written = file.read_bytes()
    flip_a_byte(file)
    assert "the base of 1.0.0 is altered" in served.drift().text
    assert served.run_without(["torch"], "apply", "--auto-approve").code == 0
    assert (file.read_bytes() == written, served.drift().code) == (True, 0)


def test_a_base_that_llamacpp_would_read_otherwise_is_refused_by_the_plan(declared):
    tokenizer = json.loads((declared / "models/tiny/tokenizer.json").read_text())
    declared.write(
        "models/tiny/tokenizer.json", json.dumps(tokenizer | {"normalizer": {"type": "Lowercase"}})
    )
    declared.apply("--target", "model/tiny")
    declared.edit(RELEASE, {"format": "gguf"})
    pin(declared, "1.0.0")
    spec = {"channel": "prod", "type": "llamacpp", "urls": "http://127.0.0.1:9", "dir": "served"}
    declared.declare(SERVER, spec)
    assert "name that file as `base`" in details(declared.plan(), "blocked")


def test_a_version_that_fails_as_it_is_served_never_answers_and_a_rollback_is_not_gated(served):
    served.edit(SERVER, {"gates": "quality"})
    assert "quality/says as served: passed" in served.apply().err
    before = likeliest(ask(served.router))

    release_breakable(served)
    served.write("broken", "")
    pin(served, "2.0.0")
    failed = served.run_without(["torch"], "apply", "--auto-approve", "-o", "json")
    assert (failed.code, failed.json["blocked"][0]["code"]) == (4, "check-failed"), failed.text
    assert "as it is served, router@2.0.0 fails `quality/own`" in details(served.plan(), "blocked")
    assert names(served.router) == ["router", "router@1.0.0"]
    assert likeliest(ask(served.router)) == pytest.approx(before, abs=0.02)

    (served / "broken").unlink()
    served.apply("--replace", SERVER)
    assert "router@2.0.0" in names(served.router)
    served.write("broken", "")
    pin(served, "1.0.0")
    assert "as served" not in served.apply().err


def test_checks_that_share_rows_ask_the_server_once(served, monkeypatch):
    asked, replies = [], Served.replies
    monkeypatch.setenv("SOUPCTL_IN_PROCESS", "1")
    monkeypatch.setattr(Served, "replies", lambda *given: asked.append(1) or replies(*given))
    [says] = (c for c in served.spec("gate/quality")["checks"] if c["name"] == "says")
    set_checks(served, says, says | {"name": "again"})
    release_anew(served, "2.0.0", 26)
    pin(served, "2.0.0")
    served.apply("--exclude", "server")
    served.edit(SERVER, {"gates": "quality"})
    assert "quality/again as served: passed" in served.apply().err
    assert len(asked) == 1


def test_a_quantization_that_fails_never_answers_and_holds_up_no_rollback(served):
    served.edit(SERVER, {"gates": "quality", "quantization": "f16"})
    served.apply()
    release_breakable(served)
    pin(served, "2.0.0")
    served.apply()
    served.write("broken", "")
    served.edit(SERVER, {"quantization": "q8_0"})
    for _ in range(2):
        served.apply(expect=4)
        assert stable(served) == ("2.0.0", "f16")
    pin(served, "1.0.0")
    served.run("apply", "--auto-approve")
    assert stable(served) == ("1.0.0", "f16")


def test_a_version_that_failed_has_no_way_in_as_a_rollback_or_as_an_old_canary(served):
    release_breakable(served)
    pin(served, "2.0.0", "next")
    routes = {"type": "litellm", "path": "routes.yaml"}
    served.edit(SERVER, {"canary": {"channel": "next", "percent": 10}, "routes": routes})
    served.apply()
    served.write("broken", "")
    served.edit(SERVER, {"gates": "quality"})
    pin(served, "2.0.0")
    served.apply(expect=4)
    assert stable(served)[0] == "1.0.0"

    (served / "broken").unlink()
    served.edit(SERVER, {"canary": None})
    release_anew(served, "3.0.0", 28)
    pin(served, "3.0.0")
    served.apply()
    pin(served, "2.0.0")
    assert "router@2.0.0 fails" in details(served.apply(expect=4), "blocked")
    assert stable(served)[0] == "3.0.0"


def test_a_canary_that_failed_holds_up_no_other_version(served):
    release_breakable(served)
    release_anew(served, "3.0.0", 28)
    served.apply()
    pin(served, "3.0.0", "next")
    served.write("broken", "")
    canary, routes = {"channel": "next", "percent": 10}, {"type": "litellm", "path": "routes.yaml"}
    served.edit(SERVER, {"gates": "quality", "canary": canary, "routes": routes})
    served.apply(expect=4)
    (served / "broken").unlink()
    pin(served, "2.0.0")
    served.run("apply", "--auto-approve")
    assert (stable(served)[0], "router@3.0.0" in names(served.router)) == ("2.0.0", False)


def test_no_edit_of_a_gate_holds_up_a_recall_or_the_return_that_follows_it(served):
    served.edit(SERVER, {"gates": "quality"})
    served.apply()
    release_breakable(served)
    pin(served, "2.0.0")
    served.apply()
    set_checks(served, {"name": "fit", "metric": "loss", "max": 20})
    served.edit(RELEASE, {"withdrawn": [{"version": "2.0.0", "reason": "Leaks.", "erase": True}]})
    assert "only answers" in served.apply(expect=1).err
    assert "router" not in names(served.router)
    pin(served, "1.0.0")
    served.apply(expect=1)
    assert stable(served)[0] == "1.0.0"


@pytest.mark.parametrize(
    ("gate", "words"), [("other", "is no gate of adapter/router"), ("quality", "only answers")]
)
def test_a_gate_that_no_server_could_pass_is_refused(declared, gate, words):
    declared.duplicate("gate/quality", "gate/other")
    pin(declared, "1.0.0")
    spec = {"channel": "prod", "type": "vllm", "urls": "http://127.0.0.1:9", "dir": "served"}
    declared.declare(SERVER, spec | {"gates": gate})
    assert words in declared.run("validate").text


def test_the_routes_ask_for_the_output_and_the_server_keeps_to_it(served):
    choices = [*QUEUES, 'a "quoted" \\ one']
    served.edit("adapter/router", {"output": {"choices": choices}})
    served.edit(RELEASE, {"version": "2.0.0"})
    served.edit(SERVER, {"gates": "quality", "routes": {"type": "litellm", "path": "routes.yaml"}})
    pin(served, "2.0.0")
    served.apply()
    [route] = YAML(typ="safe").load(served / "routes.yaml")["model_list"]
    body = {"model": "router", "messages": [{"role": "user", "content": "?"}], "temperature": 5}
    body |= route["litellm_params"]["extra_body"]
    url = f"{served.router.url}/v1/chat/completions"
    replies = (httpx2.post(url, json=body, trust_env=False).json() for _ in range(5))
    assert {reply["choices"][0]["message"]["content"] for reply in replies} <= {*choices}
