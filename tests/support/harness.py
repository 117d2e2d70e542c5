"""A real workspace on disk, driven through the command line."""

import copy
import csv
import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from soupctl.cli import main
from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.records.snapshot import read_rows
from tests.support.tiny import routing_rows

REPOSITORY = Path(__file__).parents[2]
NOT_INSTALLED = "not installed: "
WEIGHTS = "adapter_model.safetensors"

ROUTER = {
    "model/tiny": {"source": "models/tiny"},
    "dataset/tickets": {
        "source": "data/tickets.csv",
        "columns": {"prompt": "text", "completion": "queue"},
        "holdout": 0.15,
    },
    "adapter/router": {
        "model": "tiny",
        "gates": ["quality"],
        "train": {"dataset": "tickets", "maxSteps": 3, "learningRate": 5e-3, "precision": "fp32"},
    },
    "gate/quality": {"checks": [{"name": "fit", "metric": "loss", "minGainOverBase": 0.001}]},
    "release/router": {
        "adapter": "router",
        "version": "1.0.0",
        "sign": {"publicKey": "keys/release.pub"},
    },
}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err

    @property
    def work(self):
        return {change["address"]: change["work"] for change in self.json["resource_changes"]}

    @property
    def actions(self):
        return {change["address"]: change["action"] for change in self.json["resource_changes"]}

    def addresses(self, key):
        return {remark["address"] for remark in self.json[key]}


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def program(name):
    """An outside program. A contributor may lack it; CI may not."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(NOT_INSTALLED + name)
    return found


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


class Workspace:
    """Each manifest is a file of its own, so that branches can add them without conflict."""

    def __init__(self, root):
        self.root = root
        (root / "manifests").mkdir(parents=True, exist_ok=True)

    def __truediv__(self, path):
        return self.root / path

    def write(self, path, content):
        (self / path).parent.mkdir(parents=True, exist_ok=True)
        (self / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return self / path

    def write_tickets(self, rows, path="data/tickets.csv"):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([("text", "queue"), *rows])
        return self.write(path, text.getvalue())

    def declare(self, address, spec, labels=None):
        kind, name = address.split("/")
        metadata = {"name": name, **({"labels": labels} if labels else {})}
        manifest = {"apiVersion": "soupctl.dev/v1", "kind": kind.title(), "metadata": metadata}
        self.write(self._file(address), json.dumps(manifest | {"spec": spec}, indent=2) + "\n")

    def declare_router(self, model):
        """A model, a dataset, an adapter of three steps, its gate and its release."""
        shutil.copytree(model, self / "models/tiny")
        self.write_tickets(routing_rows(200))
        for address, spec in ROUTER.items():
            self.declare(address, spec)
        self.ok("keygen")

    def spec(self, address):
        return json.loads((self / self._file(address)).read_text())["spec"]

    def edit(self, address, changes):
        """`{"train.lora.rank": 8}`; None removes a field."""
        spec = self.spec(address)
        for path, value in changes.items():
            *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
            holder = spec
            for part in parents:
                holder = holder[part] if isinstance(part, int) else holder.setdefault(part, {})
            if value is None:
                holder.pop(last, None)
            else:
                holder[last] = copy.deepcopy(value)
        self.declare(address, spec)

    def duplicate(self, address, new_address, changes=None):
        self.declare(new_address, self.spec(address))
        self.edit(new_address, changes or {})

    def remove(self, address):
        (self / self._file(address)).unlink()

    def run(self, *arguments):
        return cli("-C", self.root, *arguments)

    def ok(self, *arguments):
        result = self.run(*arguments)
        assert result.code == 0, result.text
        return result

    def plan(self, *arguments):
        return self.run("plan", "-o", "json", *arguments)

    def drift(self, *arguments):
        return self.run("drift", "-o", "json", *arguments)

    def apply(self, *arguments, expect=0):
        result = self.run("apply", "--auto-approve", "-o", "json", *arguments)
        assert result.code == expect, result.text
        return result

    def show(self, address):
        return self.ok("show", address, "-o", "json").json

    def is_settled(self):
        result = self.plan("--detailed-exitcode")
        assert result.code == 0, result.text
        return True

    def spawn(self, *arguments, env=None, prelude=""):
        """In a process of its own, with the worker that users get. `prelude` runs there first."""
        environment = {k: v for k, v in os.environ.items() if k != "SOUPCTL_IN_PROCESS"}
        script = f"{prelude}\nfrom soupctl.cli import main\nraise SystemExit(main())"
        return subprocess.Popen(
            [sys.executable, "-c", script, *map(str, arguments)],
            cwd=self.root,
            env=environment | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_without(self, modules, *arguments):
        """As on an install that lacks these modules."""
        prelude = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"
        process = self.spawn(*arguments, prelude=prelude)
        out, err = process.communicate(timeout=120)
        return Result(process.returncode, out, err)

    def git(self, *arguments, check=True):
        done = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.root, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout.strip()

    def commit(self, message="Change"):
        if not (self / ".git").exists():
            self.git("init", "--initial-branch=main")
            self.write(".gitignore", "/dist/\n")
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def clone(self, name="clone"):
        self.git("clone", self.root, self.root.parent / name)
        return Workspace(self.root.parent / name)

    @property
    def lock(self):
        return (self / "soupctl.lock").read_bytes()

    @property
    def entries(self):
        return json.loads(self.lock)["resources"]

    def blob(self, digest):
        name = digest.removeprefix("sha256:")
        return self / ".soupctl/store/blobs/sha256" / name[:2] / name

    def rows(self, dataset, side):
        """The numbered records on one side of a dataset that was applied."""
        outputs = DatasetOutputs.model_validate(self.entries[dataset]["outputs"])
        return list(read_rows(self.blob(outputs.digest), outputs, side))

    def stored_weights(self, adapter="adapter/router"):
        return self.blob(self.entries[adapter]["outputs"]["files"][WEIGHTS])

    def files(self):
        """Every file but git's and the notes, for showing that a command wrote nothing."""
        skipped = (
            ".git/",
            ".soupctl/cache/",
            ".soupctl/hold",
            ".soupctl/.gitignore",
            "store/locks/",
        )
        paths = {
            p.relative_to(self.root).as_posix(): p for p in self.root.rglob("*") if p.is_file()
        }
        return {name: p.read_bytes() for name, p in paths.items() if not name.startswith(skipped)}

    def _file(self, address):
        return f"manifests/{address.replace('/', '-')}.yaml"
