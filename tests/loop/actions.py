"""A stand-in for GitHub: its API on loopback, and a runner for the steps of real workflows."""

import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from ruamel.yaml import YAML

from tests.harness import Workspace

TOKEN = "planted-github-token"


class Api(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.comments, self.issues, self.requests = [], [], 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        api.requests += 1
        path = url.path.removeprefix("/repos/acme/adapters/")
        items = api.comments if "comments" in path else api.issues
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        number = int(found[0]) if (found := re.search(r"\d+", path)) else None
        if self.headers["Authorization"] != f"Bearer {TOKEN}" or len(body.get("body", "")) > 65_536:
            return self.send_error(403)
        if self.command == "GET":
            page, size = (int(parse_qs(url.query)[key][0]) for key in ("page", "per_page"))
            listed = [item for item in items if item["on"] == number and item["state"] == "open"]
            reply = listed[(page - 1) * size : page * size]
        elif self.command == "POST":
            index = len(items) + 1
            reply = {
                "id": index,
                "number": index,
                "on": number,
                "state": "open",
                "user": {"type": "Bot"},
                **body,
            }
            items.append(reply)
        else:
            (reply := items[number - 1]).update(body)
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@dataclass
class Job:
    code: int
    log: str
    summary: str
    installed: str
    """The arguments of each `pip install`, with any requirements file written out."""


class Runner:
    """Each job gets a fresh clone. `pip` only takes notes, since soupctl is installed already."""

    def __init__(self, remote, folder, api):
        self.remote, self.folder, self.api, self.jobs = remote, folder, api, 0
        self.secrets, self.variables = {}, {}
        (folder / "bin").mkdir(parents=True)
        pip = folder / "bin/pip"
        pip.write_text(
            '#!/bin/sh\ncd "$RUNNER_TEMP"; { echo "$@"; cat *.txt 2>&-; } >>pip.log; true\n'
        )
        pip.chmod(0o755)

    def run(self, workflow, ref="main", event=None, fork=False, after_checkout=None, inputs=None):
        self.jobs += 1
        temp = self.folder / str(self.jobs)
        temp.mkdir()
        (temp / "event.json").write_text(json.dumps(event or {}))
        subprocess.run(
            ["git", "clone", "--quiet", "--branch", ref, self.remote, temp / "repo"], check=True
        )
        if after_checkout:
            after_checkout()
        self._root, self._log = temp / "repo", []
        self._environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "GIT_AU", "GIT_COM"))
        } | {
            "PATH": os.pathsep.join(
                [str(self.folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "XDG_CONFIG_HOME": str(temp / "config"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "RUNNER_TEMP": str(temp),
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": f"http://127.0.0.1:{self.api.server_port}",
            "GITHUB_REPOSITORY": "acme/adapters",
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "GITHUB_STEP_SUMMARY": str(temp / "summary.md"),
            "GITHUB_OUTPUT": str(temp / "output"),
        }
        values = {
            "github.token": TOKEN,
            **_within("vars", self.variables),
            **_within("inputs", inputs or {}),
        }
        values |= {} if fork else _within("secrets", self.secrets)
        [job] = _read(self._root / f".github/workflows/soupctl-{workflow}.yml")["jobs"].values()
        code = self._steps(job["steps"], values)
        return Job(
            code,
            "".join(self._log),
            (temp / "summary.md").read_text(),
            (temp / "pip.log").read_text(),
        )

    def _steps(self, steps, values):
        def filled(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: values.get(found[1], ""), str(text))

        for step in steps:
            if "if" in step:
                name, wanted = re.fullmatch(r"(\S+) == '(.*)'", step["if"]).groups()
                if values[name] != wanted:
                    continue
            if step.get("uses", "").startswith("./"):
                action = _read(self._root / step["uses"] / "action.yml")
                given = {
                    name: each.get("default") for name, each in action["inputs"].items()
                } | step["with"]
                code = self._steps(action["runs"]["steps"], _within("inputs", given))
            elif "run" in step:
                done = subprocess.run(
                    ["bash", "-eo", "pipefail", "-c", step["run"]],
                    cwd=self._root / filled(step.get("working-directory", ".")),
                    env=self._environment | {k: filled(v) for k, v in step.get("env", {}).items()},
                    capture_output=True,
                    text=True,
                )
                self._log.append(done.stdout + done.stderr)
                code = done.returncode
            else:
                continue
            if code:
                return code
        return 0


def pull_request(workspace: Workspace, *, fork=False):
    head = {"repo": {"full_name": "stranger/adapters" if fork else "acme/adapters"}}
    base = {
        "sha": workspace.git("rev-parse", "origin/main"),
        "repo": {"full_name": "acme/adapters"},
    }
    return {"pull_request": {"number": 7, "head": head, "base": base}}


def _read(path):
    return YAML(typ="safe").load(path)


def _within(context, values):
    return {f"{context}.{name}": value for name, value in values.items()}
