"""`ci init`: a forge's pipeline, from the templates, pinned to the soupctl in use.

A template has `__NAME__` for a value, and blocks between `# if NAME` and `# end`.
"""

import json
import platform
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from soupctl import forges
from soupctl.ci.needs import Needs
from soupctl.ci.source import pinned
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state.lockfile import Lock, recorded
from soupctl_crds.diagnostics import SoupError, some
from soupctl_reconcilers import __version__
from soupctl_reconcilers.outputs import EnvironmentOutputs

_TEMPLATES = Path(__file__).with_name("templates")
_ACTION = "actions/soupctl/action.yml"
_ACTIONS = (_TEMPLATES / "action.yml", Path(__file__).parents[2] / ".github" / _ACTION)
"""In a wheel, and in a clone."""
_BLOCK = re.compile(r" *# if (\w+)\n(.*?) *# end\n", re.DOTALL)
_GITLAB_ROOT, _GITLAB_OWN = ".gitlab-ci.yml", ".gitlab/soupctl.yml"


@dataclass(frozen=True)
class Setup:
    files: list[str]
    source: str
    needs: list[str]


def write_pipeline(
    workspace: Workspace,
    forge: str | None,
    source: str | None,
    branch: str | None,
    runner: str | None,
    *,
    force: bool,
    update: bool = False,
) -> Setup:
    checkout = workspace.checkout
    if (top := checkout.top) is None:
        raise SoupError("the workspace is not in a git repository", "run `git init` first")
    forge = forge or type(forges.find(checkout.remote)).__name__.lower()
    source, branch = pinned(source), branch or checkout.branch or "main"
    values = {
        "SOURCE": source,
        "VERSION": __version__,
        "BRANCH": branch,
        "RUNNER": runner or "ubuntu-latest",
        "TRAIN": "false" if workspace.manifests.settings.executor.remote else "true",
        "DIRECTORY": checkout.prefix.rstrip("/") or ".",
    }
    _require_text(values, "$" if forge == "gitlab" else "${{")
    needs = Needs(workspace, forge, source, branch)
    said = list(dict.fromkeys(needs.settings(update=update)))
    if forge == "gitlab":
        flags = {"update": update, "runner": runner, "train": values["TRAIN"] == "true"}
        values["IMAGE"] = f"python:{_python(workspace)}"
        files = {_GITLAB_OWN: _filled("gitlab", values, {name for name in flags if flags[name]})}
        if not (root := top / _GITLAB_ROOT).exists():
            files[_GITLAB_ROOT] = f"include: {_GITLAB_OWN}\n"
        elif _GITLAB_OWN.encode() not in root.read_bytes():
            said.insert(0, f"In {_GITLAB_ROOT}, `include: {_GITLAB_OWN}`, and the stage `test`.")
    else:
        files = _workflows(needs, values, ["plan", "apply", "drift", *["update"] * update])
    _write(files, top, force=force)
    return Setup(list(files), source, said)


def _workflows(needs: Needs, values: dict[str, str], jobs: list[str]) -> dict[str, str]:
    folder, flags = f".{needs.forge}", {needs.forge, *["ghcr"] * needs.logs_in_to_ghcr}
    values = values | {
        "FILTER": re.sub(r"[*?+!\[\]\\]", r"\\\g<0>", values["BRANCH"]),
        "ACTION": f"./{folder}/actions/soupctl",
    }
    files = {f"{folder}/{_ACTION}": next(filter(Path.is_file, _ACTIONS)).read_text("utf-8")}
    for job in jobs:
        variables = needs.variables(job).items()
        env = "".join(f"          {name}: ${{{{ {value} }}}}\n" for name, value in variables)
        files[f"{folder}/workflows/soupctl-{job}.yml"] = _filled(job, values, flags) + env
    return files


def _filled(name: str, values: Mapping[str, str], flags: Collection[str]) -> str:
    template = (_TEMPLATES / f"{name}.yml").read_text("utf-8")
    template = _BLOCK.sub(lambda found: found[2] if found[1] in flags else "", template)
    return re.sub(r"__([A-Z]+)__", lambda found: json.dumps(values[found[1]]), template)


def _require_text(values: Mapping[str, str], special: str) -> None:
    for name in (name for name, value in values.items() if special in value):
        message = f"the {name.lower()} holds `{special}`, which a pipeline would evaluate"
        raise SoupError(message, "name another")


def _python(workspace: Workspace) -> str:
    """Return the version that is pinned for Linux, or else this one."""
    locked = recorded(Lock.read(workspace.root).entries, EnvironmentOutputs).values()
    pins = (
        pin for each in locked for pin in each.pins.values() if pin.platform.startswith("linux")
    )
    return next((pin.python for pin in pins), platform.python_version())


def _write(files: Mapping[str, str], top: Path, *, force: bool) -> None:
    there = {name: (top / name).read_bytes() for name in files if (top / name).exists()}
    if not force and (edited := [name for name in there if there[name] != files[name].encode()]):
        raise SoupError(f"{some(edited)} would be overwritten", "add `--force` to allow that")
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode())
