"""A stand-in for GitHub's runner. It runs a workflow's own steps, and doubles of the actions."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.doubles.sigstore import REQUEST_TOKEN
from tests.support.forge.github import TOKEN
from tests.support.forge.hosted import REPOSITORY, git
from tests.support.harness import Workspace

FORK = "outsider/adapters"
NOTING_PIP = '{ echo "$@"; cat "$RUNNER_TEMP"/*.txt; } 2>&- >>"$RUNNER_TEMP/pip.log"; true'
"""For where soupctl is installed already."""


@dataclass
class Job:
    code: int = 0
    log: str = ""
    summary: str = ""
    installed: str = ""
    """The arguments of each `pip install`, with any requirements file written out."""
    pythons: list = field(default_factory=list)
    logins: list = field(default_factory=list)
    seconds: Counter = field(default_factory=Counter)
    """By step."""


class Runner:
    """Each job starts with an empty disk, but for what was cached. The repository is private."""

    def __init__(self, remote, folder, api, machine=None):
        """`machine` is the environment of one that really installs."""
        self.remote, self.folder, self.api = remote, folder, api
        self.secrets, self.variables = {}, {}
        self.role, self.sigstore = {}, None
        """What assuming the AWS role gives, and who issues identity tokens."""
        self.pythons_not_offered = ()
        self.environment = machine or self._with_this_install()

    def _with_this_install(self):
        self.add_program("pip", NOTING_PIP)
        self.add_program("python", f'exec {sys.executable} "$@"')
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "ACTIONS_", "GIT_AU", "GIT_COM"))
        }
        return kept | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def add_program(self, name, script):
        (self.folder / "bin").mkdir(parents=True, exist_ok=True)
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def run(self, workflow, ref="main", event=None, *, actor="ada", inputs=None, meanwhile=None):
        """`meanwhile` is called after the checkout."""
        event, self._ref, self._meanwhile = event or {}, ref, meanwhile
        self._temp, self._root = self.folder / "temp", self.folder / "temp/repo"
        shutil.rmtree(self._temp, ignore_errors=True)
        self._temp.mkdir(parents=True)
        (self._temp / "event.json").write_text(json.dumps(event))
        document = self._workflow(workflow, ref)
        [job] = document["jobs"].values()
        head = event.get("pull_request", {}).get("head", {}).get("repo", {}).get("full_name", "")
        is_trusted = head != FORK and actor != "dependabot[bot]"
        self.api.permissions = document["permissions"] if is_trusted else {}
        self._context = {
            "github.token": TOKEN,
            "github.actor": actor,
            "github.repository": REPOSITORY,
            "github.event_name": next(iter(event), "push"),
            "github.event.pull_request.head.repo.full_name": head,
            "runner.temp": str(self._temp),
        }
        values = _within("vars", self.variables) | _within("inputs", inputs or {})
        values |= _within("secrets", self.secrets if is_trusted else {})
        self._job, self._env, self._path, self._to_cache = Job(), {}, [self.folder / "bin"], {}
        self._env = self._filled(job.get("env", {}), values)
        self._job.code = self._steps(job["steps"], values)
        for key, folder in self._to_cache.items() if self._job.code == 0 else ():
            shutil.move(folder, self.folder / key)
        self._job.summary, self._job.installed = self._take("summary"), self._take("pip.log")
        return self._job

    def _workflow(self, name, ref):
        return _read(git(self.remote, "show", f"{ref}:.github/workflows/soupctl-{name}.yml"))

    def _url(self, given):
        return self.remote.as_uri()

    def _forge_variables(self):
        return {"GITHUB_API_URL": self.api.url, "GITHUB_REPOSITORY": REPOSITORY}

    def _steps(self, steps, values):
        for step in steps:
            if not self._evaluate(step.get("if", "'always'"), values):
                continue
            given, began = self._filled(step.get("with", {}), values), time.monotonic()
            code, name = 0, step.get("uses", "").partition("@")[0]
            if name.startswith("./"):
                action = _read(self._root / name / "action.yml")
                defaults = {key: each.get("default") for key, each in action["inputs"].items()}
                assert given.keys() <= defaults.keys()
                code = self._steps(action["runs"]["steps"], _within("inputs", defaults | given))
            elif name:
                code = _ACTIONS[name](self, given) or 0
            else:
                code = self._shell(step, values)
            if not name.startswith("./"):
                label = step.get("name") or name or step["run"]
                self._job.seconds[label] += time.monotonic() - began
            values |= _within(f"steps.{step.get('id')}.outputs", self._pairs("output"))
            values[f"steps.{step.get('id')}.outcome"] = "failure" if code else "success"
            self._path[:0] = self._take("path").split()
            if code and not step.get("continue-on-error"):
                return code
        return 0

    def _shell(self, step, values):
        files = {"STEP_SUMMARY": "summary", "OUTPUT": "output", "PATH": "path"}
        own = {f"GITHUB_{name}": str(self._temp / file) for name, file in files.items()} | {
            "PATH": os.pathsep.join(map(str, [*self._path, self.environment["PATH"]])),
            "XDG_CONFIG_HOME": str(self._temp / "config"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "RUNNER_TEMP": str(self._temp),
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTOR": self._context["github.actor"],
            **self._forge_variables(),
            "GITHUB_EVENT_PATH": str(self._temp / "event.json"),
        }
        if self.sigstore and self.api.permissions.get("id-token") == "write":
            own["ACTIONS_ID_TOKEN_REQUEST_URL"] = f"{self.sigstore.url}/ci-token"
            own["ACTIONS_ID_TOKEN_REQUEST_TOKEN"] = REQUEST_TOKEN
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self._root / self._text(step.get("working-directory", "."), values),
            env=self.environment | own | self._env | self._filled(step.get("env", {}), values),
            capture_output=True,
            text=True,
        )
        self._job.log += done.stdout + done.stderr
        return done.returncode

    def _checkout(self, given):
        depth = () if given.get("fetch-depth") == "0" else ("--depth=1",)
        branch = ("--branch", given.get("ref", self._ref))
        clone = ["git", "clone", "--quiet", *depth, *branch, self._url(given), self._root]
        subprocess.run(clone, check=True)
        if given.get("persist-credentials") == "false":
            away = [
                "git",
                "-C",
                self._root,
                "remote",
                "set-url",
                "origin",
                self._temp / "no-access",
            ]
            subprocess.run(away, check=True)
        if self._meanwhile:
            self._meanwhile()

    def _set_up_python(self, given):
        """Whichever is asked for, it is the one that runs the tests."""
        self._job.pythons.append(given["python-version"])
        self._path.insert(0, self.folder / "bin")
        return int(given["python-version"] in self.pythons_not_offered)

    def _cache(self, given):
        if (self.folder / given["key"]).exists():
            shutil.copytree(self.folder / given["key"], given["path"], symlinks=True)
            (self._temp / "output").write_text("cache-hit=true\n")
        else:
            self._to_cache[given["key"]] = given["path"]

    def _assume_role(self, given):
        self._job.logins.append(given["role-to-assume"])
        self._env |= self.role | {"AWS_REGION": given["aws-region"]}
        return int(self.api.permissions.get("id-token") != "write")

    def _filled(self, mapping, values):
        return {name: self._text(value, values) for name, value in mapping.items()}

    def _text(self, value, values):
        def plain(found):
            return str(found).lower() if isinstance(found, bool) else str(found)

        return re.sub(
            r"\$\{\{(.*?)\}\}", lambda m: plain(self._evaluate(m[1], values)), plain(value)
        )

    def _evaluate(self, expression, values):
        known = self._context | values | _within("env", self._env)

        def in_python(token):
            word = {"&&": "and", "||": "or"}.get(token[0])
            return word or (token[0] if token[0][0] == "'" else repr(known.get(token[0], "")))

        return eval(re.sub(r"'[^']*'|&&|\|\||[a-z][\w.-]*", in_python, expression).strip())

    def _take(self, name):
        path = self._temp / name
        text = path.read_text() if path.exists() else ""
        path.unlink(missing_ok=True)
        return text

    def _pairs(self, name):
        return dict(line.split("=", 1) for line in self._take(name).splitlines())


class GiteaRunner(Runner):
    """Gitea's runner sets GitHub's variables too, and its jobs' own token is not used."""

    def _workflow(self, name, ref):
        git(self.remote, "fetch", "--quiet", "origin")
        return _read(git(self.remote, "show", f"origin/{ref}:.gitea/workflows/soupctl-{name}.yml"))

    def _url(self, given):
        may_push = given.get("token") == self.api.tokens["robot"]
        return self.api.remote_of("robot" if may_push else "outsider")

    def _forge_variables(self):
        site = {"GITHUB_SERVER_URL": self.api.url, "GITHUB_API_URL": f"{self.api.url}/api/v1"}
        return site | {"GITEA_ACTIONS": "true", "GITHUB_REPOSITORY": self.api.name}


_ACTIONS = {
    "actions/checkout": Runner._checkout,
    "actions/setup-python": Runner._set_up_python,
    "actions/cache": Runner._cache,
    "aws-actions/configure-aws-credentials": Runner._assume_role,
}


def pull_request(workspace: Workspace, *, fork=False):
    head = {"repo": {"full_name": FORK if fork else REPOSITORY}}
    base = {"sha": workspace.git("rev-parse", "origin/main"), "ref": "main"}
    base["repo"] = {"full_name": REPOSITORY}
    return {"pull_request": {"number": 7, "head": head, "base": base}}


def _read(source):
    return YAML(typ="safe").load(source)


def _within(context, values):
    return {f"{context}.{name}": value for name, value in values.items()}
