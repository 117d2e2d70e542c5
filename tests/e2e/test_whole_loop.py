import json
import re
import shlex
from pathlib import Path

from ruamel.yaml import YAML

from soupctl_reconcilers.clients.buckets.bucket import Bucket
from tests.kinds.dataset.test_logs_as_data import litellm, user
from tests.support.channels import release_anew
from tests.support.following import publish, push, pushed, serves
from tests.support.forge.github import TOKEN
from tests.support.forge.hosted import REPOSITORY
from tests.support.tiny import routing_rows

PAGE = Path(__file__).parents[2] / "docs/how-to/close-the-loop.md"


def test_logs_become_a_pull_request_a_canary_and_then_prod(
    serve, minio, api, tmp_path, monkeypatch
):
    workspace, [replica] = serve("vllm")
    publish(workspace, tmp_path)
    bucket, api.remote = minio.new_bucket(), workspace.remote
    blocks = re.findall(
        r"```(\w+)\n(.*?)```", PAGE.read_text().replace("s3://acme-logs", bucket), re.DOTALL
    )
    update, show, promote = (shlex.split(text)[1:] for kind, text in blocks if kind == "sh")

    def log(key, rows):
        Bucket(bucket).write(key, "\n".join(map(json.dumps, rows)).encode())

    def export(name, start):
        asked = list(enumerate(routing_rows(start + 20)))[start:]
        rows = (
            litellm(n, user(text), queue, 0) | {"metadata": {"feedback": n % 2}}
            for n, (text, queue) in asked
        )
        log(f"exports/{name}.jsonl", rows)

    def follow():
        workspace.ok(
            "controller", workspace.remote, "--once", "--work-dir", tmp_path / "controller"
        )
        workspace.git("pull", "origin", "main")

    export("first", 300)
    for text in (text for kind, text in blocks if kind == "yaml"):
        address, spec = text.split()[1], YAML(typ="safe").load(text)
        is_new = address in ("dataset/liked", "channel/staging", "monitor/trial")
        (workspace.declare if is_new else workspace.edit)(address, spec)
    release_anew(workspace, "1.2.0", steps=24)
    push(workspace)
    follow()
    assert "No source has moved" in workspace.ok(*update, "--branch", "main").text

    export("second", 400)
    for name, value in {
        "GITHUB_TOKEN": TOKEN,
        "GITHUB_API_URL": api.url,
        "GITHUB_REPOSITORY": REPOSITORY,
    }.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        workspace.ok(*update, "--branch", "main")
    [pull] = api.pulls
    assert "raise release/router to 1.3.0" in pull["body"]
    assert workspace.spec("release/router")["version"] == "1.2.0"
    workspace.git("push", "origin", "origin/soupctl/update:refs/heads/main")
    follow()
    assert re.findall(r"router@(\S+)", pushed(workspace, "routes.yaml")) == ["1.0.0", "1.3.0"]

    workspace.ok(*promote)
    push(workspace)
    follow()
    assert serves(replica, "1.0.0")
    arms = (("1.0.0", 2), ("1.3.0", 10))
    log(
        "live/a.jsonl",
        (
            {"model": f"router@{v}", "metadata": {"feedback": n % k > 0}}
            for v, k in arms
            for n in range(300)
        ),
    )
    assert "better" in workspace.ok(*show).text
    follow()
    assert serves(replica, "1.3.0")
    assert re.findall(r"router@(\S+)", pushed(workspace, "routes.yaml")) == ["1.3.0"]
