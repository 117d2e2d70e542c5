"""The tutorial and each how-to, followed as printed: `make test-docs`.

A test is named after its page. It sets up what the page assumes, and does what the page asks for in
prose. The tiny model stands behind the real one's name, so it gets rows that it can learn.
"""

import json
import os
import re
from pathlib import Path

import pytest

from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.docs.pages import GUIDES
from tests.docs.reader import Reader, one_file_each
from tests.kinds.dataset.test_logs_as_data import litellm, user
from tests.kinds.gate.test_rivals import hosted
from tests.scoring import test_lm_eval as harness
from tests.support.batch.sky import Sky
from tests.support.batch.slurm import Slurm
from tests.support.channels import held
from tests.support.doubles.model_servers import Sglang, Vllm
from tests.support.following import publish, push, pushed, serves
from tests.support.forge.project import Project
from tests.support.forge.repository import SOURCE
from tests.support.harness import Workspace, cli, program
from tests.support.llama import Router
from tests.support.tasks import wrong
from tests.support.tiny import routing_rows

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = routing_rows(160)
HARDER = {"train.learningRate": 5e-3, "train.precision": "fp32", "train.epochs": 4}


@pytest.fixture
def reader(request, here, hub, tiny_model, monkeypatch):
    hub.push(BASE, tiny_model)
    monkeypatch.setenv("PATH", str(Path(program("soupctl")).parent), prepend=os.pathsep)
    failed = request.session.testsfailed
    yield (reader := Reader(GUIDES[request.node.name.removeprefix("test_")], monkeypatch))
    assert not reader.steps or request.session.testsfailed > failed, "the page goes on"


@pytest.fixture
def quickstart(reader, here, monkeypatch):
    assert cli("init", "quickstart").code == 0
    monkeypatch.chdir("quickstart")
    workspace = one_file_each(here / "quickstart")
    workspace.write_tickets(ROWS)
    workspace.edit("dataset/tickets", {"system": "please sort this"})
    workspace.edit("adapter/router", HARDER)
    return workspace


@pytest.fixture
def with_channels(quickstart):
    """As promote.md declares them."""
    quickstart.declare("channel/staging", {"follow": ["router"]})
    after = {"channel": "staging"}
    quickstart.declare("channel/prod", {"versions": {"router": "1.0.0"}, "after": after})
    return quickstart


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def test_tutorial(reader):
    """The tiny model has to learn the answers letter by letter.

    How far it gets is luck, so one version is not held against another, nor need an answer suit
    its question.
    """
    reader.follow(until="soupctl plan")
    manifest = Path("manifests/gardener.yaml")
    text = re.sub(r" *maxDropFromRelease.*\n", "", manifest.read_text())
    text = text.replace("minGainOverBase: 0.01", "min: 0.01")
    text = text.replace("epochs: 3", "maxSteps: 200\n    precision: fp32")
    manifest.write_text(text.replace("learningRate: 1e-3", "learningRate: 5e-3"))
    versions = []
    for after in ("rank: 32", "git revert", "minGainOverBase: 50", "git checkout", None):
        reader.follow(until=after)
        versions.append(Path("dist/gardener/current").read_text())
    assert [version == versions[0] for version in versions] == [True, False, True, True, True]
    assert ["1 trained" in out for out in reader.outputs("apply")] == [True] * 2 + [False] * 4


def test_classify(reader, here):
    Workspace(here).write_tickets(ROWS, "tickets.csv")
    reader.follow(until="soupctl apply")
    one_file_each(Path.cwd()).edit("adapter/tickets", HARDER)
    reader.follow()
    assert ["1 trained" in out for out in reader.outputs("apply")] == [True, False]
    assert "against rival" in reader.outputs("show")[0]


def test_extract(reader):
    reader.follow(until="soupctl apply")
    workspace = one_file_each(Path.cwd())
    orders = ({"message": text, "order": {"team": queue}} for text, queue in ROWS)
    workspace.write("data/orders.jsonl", lines(orders))
    workspace.edit("adapter/extractor", HARDER | {"train.epochs": 10})
    reader.follow()
    assert "against rival smol" in reader.outputs("show gate")[0]
    assert "bestStep" in reader.outputs("show adapter")[0]


def test_replace_a_hosted_model(reader, endpoint):
    turns = ([*user(text), {"role": "assistant", "content": queue}] for text, queue in ROWS)
    Path("train.jsonl").write_text(lines({"messages": each} for each in turns))
    endpoint.reply, reader.stand_ins["https://llm.example.com"] = hosted, endpoint.url
    reader.follow(until="rival:")
    one_file_each(Path.cwd()).edit("adapter/train", HARDER)
    reader.follow(until="optimize")
    asked = len(endpoint.requests)
    reader.follow()
    assert "against rival big-2" in reader.outputs("show")[0]
    assert 0 < asked < len(endpoint.requests)


def test_own_trainer(reader, quickstart):
    quickstart.write("uv.lock", "")
    quickstart.write_tickets(routing_rows(170), "data/export.csv")
    copy = "import shutil, sys\nshutil.copytree(*sys.argv[1:], dirs_exist_ok=True)\n"
    quickstart.write("clean.py", copy)
    reader.stand_ins['"2e-4"'] = '"2e-2", --use_cpu, --bf16, "false", --max_steps, "80"'
    reader.follow()
    assert (quickstart / "dist/router/1.0.0").is_dir()
    assert "170 rows" in reader.outputs("apply")[-1]


def test_convert(reader, here):
    rows = ({"instruction": text, "output": queue} for text, queue in ROWS)
    Path("rows.jsonl").write_text(lines(rows))
    config = {"base_model": BASE, "adapter": "lora", "lora_r": 8, "lora_alpha": 16}
    config |= {"learning_rate": 0.001, "datasets": [{"path": "rows.jsonl", "type": "alpaca"}]}
    Path("config.yaml").write_text(json.dumps(config))
    reader.follow()
    assert "1 to train" in reader.outputs("plan")[0]
    assert "launch" in reader.outputs("convert")[1]


def test_sweep(reader, quickstart):
    reader.follow()
    assert "best" in reader.outputs("compare")[0]


def test_slurm(reader, quickstart, here, monkeypatch):
    reader.stand_ins |= {"partition: gpu": "partition: main", "module load": "echo"}
    monkeypatch.setenv("XDG_STATE_HOME", str(here / "state"))
    with Slurm(here / "slurm") as slurm:
        monkeypatch.setenv("PATH", str(slurm.programs), prepend=os.pathsep)
        reader.follow()
    assert len(slurm.jobs) == 3
    assert (quickstart / "dist/router/1.0.0").is_dir()


def test_rented_gpus(reader, quickstart, s3, here, monkeypatch):
    quickstart.apply("--target", "dataset/tickets")
    reader.stand_ins |= {"s3://bucket": s3, "AWS_REGION": "AWS_REGION, AWS_ENDPOINT_URL"}
    with Sky(here / "sky") as sky:
        monkeypatch.setenv("PATH", str(sky.programs), prepend=os.pathsep)
        reader.follow()
    assert len(sky.jobs) == 3
    assert (quickstart / "dist/router/1.0.0").is_dir()


def test_fleet(reader):
    """Two of the twelve customers are enough."""
    reader.follow(until="soupctl apply")
    manifest = Path("manifests/fleet.yaml")
    text = re.sub(r" *(- \{name: (?!alder|birch)|system:).*\n", "", manifest.read_text())
    manifest.write_text(text.replace("learningRate: 1e-3", "learningRate: 5e-3, precision: fp32"))
    fleet, rows = Workspace(Path.cwd()), routing_rows(400)
    fleet.write_tickets(rows[:160], "data/alder.csv")
    fleet.write_tickets(rows[240:], "data/birch.csv")
    reader.follow(until="version: 1.1.0")
    fleet.write_tickets(rows[:200], "data/alder.csv")
    reader.follow(until="soupctl history")
    assert "1 trained" in reader.outputs("apply")[2]
    assert not list(fleet.root.glob("dist/birch/*/*.safetensors"))

    reader.step()
    reader.stand_ins["SNAPSHOT"] = snapshot = fleet.entries["dataset/birch"]["outputs"]["digest"]
    assert snapshot.removeprefix("sha256:")[:12] in reader.outputs("history")[0]
    customers = json.loads((file := fleet / "manifests/manifestset-customers.yaml").read_text())
    customers["spec"]["inputs"].pop()
    file.write_text(json.dumps(customers))
    (fleet / "data/birch.csv").unlink()
    fleet.edit("channel/prod", {"versions.birch": None})
    reader.follow()
    assert not fleet.blob(snapshot).exists()


def test_debug(reader, quickstart):
    quickstart.apply()
    quickstart.commit()
    quickstart.write_tickets(
        (text, wrong(queue) if n % 2 else queue) for n, (text, queue) in enumerate(ROWS)
    )
    quickstart.apply("--no-release", expect=4)
    broken = quickstart.commit()
    quickstart.write("inbox.csv", "\n".join(["text", *(text for text, _ in ROWS[:60])]))
    reader.stand_ins["trial-4-1e-4"] = "router"
    reader.follow()
    assert "explains" in reader.outputs("blame")[0]
    assert broken[:7] in reader.outputs("bisect")[0]


def test_lm_eval(reader, quickstart):
    quickstart.write("tasks/queues.yaml", harness.TASK)
    quickstart.write("tasks/prompts.py", harness.PROMPTS)
    harness.write_rows(quickstart, 40)
    reader.stand_ins["0.02"] = 0.9  # Without its chat template, the tiny model only guesses.
    reader.follow()
    assert "ours" in reader.outputs("show")[0]


def test_promote(reader, quickstart, here):
    reader.stand_ins["/volume"] = here
    reader.follow(until="# Channel spec")
    assert held(quickstart) == "1.1.0"
    reader.follow()
    assert held(quickstart) == "1.0.0"
    assert (here / "router/adapter_model.safetensors").is_file()


def test_recall(reader, with_channels):
    with_channels.apply()
    with_channels.edit("adapter/router", {"train.seed": 1})
    with_channels.edit("release/router", {"version": "1.1.0"})
    with_channels.edit("channel/prod", {"versions": {"router": "1.1.0"}})
    with_channels.apply()
    reader.follow()
    assert held(with_channels) == "1.0.0"
    assert "misroutes" in reader.outputs("verify")[0]


def test_ci(reader, quickstart, s3, api, here, monkeypatch):
    """The jobs' commands run here. tests/ci/test_workflows.py runs the workflows' own steps."""
    reader.stand_ins |= {"s3://bucket": s3, "git+https://HOST/PATH/soupctl.git": SOURCE}
    quickstart.apply("--no-release")
    quickstart.commit()
    api.remote = here / "remote.git"
    quickstart.git("clone", "--bare", ".", api.remote)
    quickstart.git("remote", "add", "origin", api.remote)
    reader.follow(until="soupctl verify")
    assert len(list(quickstart.root.glob(".github/workflows/*"))) == 3

    def job(command, branch, pull=None):
        quickstart.git("clone", "--branch", branch, api.remote, here / command)
        for name, value in api.job(here, pull).items():
            monkeypatch.setenv(name, value)
        Workspace(here / command).ok("ci", command)

    quickstart.commit()
    quickstart.git("push", "origin", "HEAD:refs/heads/proposal")
    job("plan", "proposal", pull := api.open("proposal"))
    assert len(api.said_on(pull)) == 1
    api.merge(pull)
    job("apply", "main")
    reader.follow()


def test_share_a_repository(reader, quickstart, api, here, monkeypatch):
    quickstart.apply()
    project = Project(quickstart, api, here, monkeypatch)
    project.remove("release/router")
    reader.follow(until="soupctl apply")
    api.review(pull := project.propose(), "reviewer")
    api.merge(pull)
    project.pull()
    with project.variables(api.job(here)):
        reader.follow()
    assert "reviewer" in Path("audit.html").read_text()


def test_llamacpp(reader, with_channels, here):
    with Router(program("llama-server"), here / "served/presets.ini") as replica:
        reader.stand_ins |= {"http://127.0.0.1:8080": replica.url, "/srv/adapters": here / "served"}
        reader.follow()
        assert serves(replica, "1.0.0")


def test_ollama(reader, quickstart):
    program("llama-server")
    reader.follow()
    assert Path("router-local/Modelfile").is_file()


def test_vllm(reader, with_channels, tiny_model, here, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "planted-key")
    with Vllm(tiny_model, "planted-key") as first, Vllm(tiny_model, "planted-key") as second:
        reader.stand_ins |= {
            "http://vllm-0.vllm:8000": first.url,
            "http://vllm-1.vllm:8000": second.url,
            "/mnt/adapters": here / "served",
            "/adapters": here / "served",
        }
        reader.follow()
        assert {*first.adapters} == {*second.adapters} == {"router", "router@1.0.0"}


def test_sglang(reader, with_channels, tiny_model, here):
    with Sglang(tiny_model) as replica:
        reader.stand_ins |= {"http://127.0.0.1:30000": replica.url, "/srv": here}
        reader.follow()
        assert serves(replica, "1.0.0")


def test_close_the_loop(reader, with_channels, tiny_model, s3, api, here, monkeypatch):
    workspace, reader.stand_ins["s3://acme-logs"] = with_channels, s3

    def export(name, start):
        asked = list(enumerate(routing_rows(start + 20)))[start:]
        rows = (
            litellm(n, user(text), queue, 0) | {"metadata": {"feedback": n % 2}}
            for n, (text, queue) in asked
        )
        Bucket(s3).write(f"exports/{name}.jsonl", lines(rows).encode())

    def reconcile():
        """Return the versions that get requests afterwards."""
        workspace.ok("controller", workspace.remote, "--once", "--work-dir", here / "controller")
        workspace.git("pull", "origin", "main")
        return re.findall(r"router@(\S+)", pushed(workspace, "routes.yaml"))

    with Vllm(tiny_model) as replica:
        workspace.apply()
        server = {"channel": "prod", "type": "vllm", "urls": [replica.url], "dir": "served"}
        workspace.declare("server/prod", server)
        publish(workspace, here)
        api.remote = workspace.remote
        export("first", 300)
        reader.follow(until="soupctl ci update")
        workspace.edit("release/router", {"version": "1.1.0"})
        push(workspace)
        reconcile()
        assert "No source has moved" in workspace.ok("ci", "update").text

        export("second", 400)
        for name, value in api.job(here).items():
            monkeypatch.setenv(name, value)
        reader.step()
        workspace.ok("ci", "update")
        [pull] = api.pulls
        assert "raise release/router to 1.2.0" in pull["body"]
        assert workspace.spec("release/router")["version"] == "1.1.0"
        api.merge(pull["number"])
        assert reconcile() == ["1.0.0", "1.2.0"]

        reader.follow()
        push(workspace)
        reconcile()
        assert serves(replica, "1.0.0")
        feedback = (
            {"model": f"router@{version}", "metadata": {"feedback": n % every > 0}}
            for version, every in (("1.0.0", 2), ("1.2.0", 10))
            for n in range(300)
        )
        Bucket(s3).write("live/a.jsonl", lines(feedback).encode())
        assert "better" in workspace.ok("show", "monitor/trial").text
        assert reconcile() == ["1.2.0"]
        assert serves(replica, "1.2.0")


def test_remove_data(reader, with_channels):
    workspace, secret = with_channels, "order 48151623"
    theirs = [(f"{secret} no. {n} {text}", queue) for n, (text, queue) in enumerate(ROWS[:30])]
    workspace.write_tickets([*theirs, *ROWS[30:]])
    workspace.apply()
    workspace.commit()
    weights = workspace.stored_weights().read_bytes()
    rows = workspace.ok("trace", "--text", secret, "-o", "json").json["rows"]
    assert {row["use"] for row in rows} == {"trained", "held out"}
    reader.stand_ins["SNAPSHOT"] = rows[0]["snapshot"]
    reader.follow(until="version: 1.1.0")
    workspace.write_tickets(ROWS[30:])
    reader.follow()

    assert held(workspace) == "1.1.0"
    files = (p for p in workspace.root.rglob("*") if p.is_file() and ".git" not in p.parts)
    assert [
        p for p in files if p.read_bytes() == weights or secret.encode() in p.read_bytes()
    ] == []


def test_rotate_keys(reader, with_channels):
    with_channels.apply()
    reader.follow()
    assert (with_channels / "dist/router/_vouched").is_dir()
