"""`ci init`: the action and three workflows, pinned to the soupctl in use."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from soupctl.ci.forges import github
from soupctl.ci.forges.forge import CHECK
from soupctl.engine.config.git import Checkout
from soupctl.engine.config.workspace import Workspace
from soupctl.operations import lock_branch
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.gate import GateSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers import __version__

ACTION = ".github/actions/soupctl/action.yml"
_URL = re.compile(r"(?P<scheme>[\w+]+)://((?P<user>[^/]*)@)?[^/]*(?P<path>.*)")
_GHCR = "oci://ghcr.io/"
_FOR_GHCR = re.compile(r" *# if ghcr\n(.*?) *# end\n", re.DOTALL)
_TEMPLATES = Path(__file__).with_name("templates")
_ACTIONS = (_TEMPLATES / "action.yml", Path(__file__).parents[2] / ACTION)  # Wheel, clone.


@dataclass(frozen=True)
class Setup:
    files: list[str]
    source: str
    needs: list[str]


def write_workflows(
    workspace: Workspace,
    source: str | None,
    branch: str | None,
    runner: str,
    *,
    force: bool,
    update: bool = False,
) -> Setup:
    checkout = Checkout(workspace.root)
    if (top := checkout.top) is None:
        raise SoupError("the workspace is not in a git repository", "run `git init` first")
    source, branch = _pinned(source), branch or checkout.branch or "main"
    values = {
        "SOURCE": source,
        "VERSION": __version__,
        "BRANCH": branch,
        "RUNNER": runner,
        "TRAIN": "false" if workspace.manifests.settings.executor.remote else "true",
        "DIRECTORY": checkout.prefix.rstrip("/") or ".",
    }
    for name, value in values.items():
        if "${{" in value:
            message = (
                f"the {name.lower()} holds `${{{{`, which a workflow would run as an expression"
            )
            raise SoupError(message, "name another")
    values["FILTER"] = re.sub(r"[*?+!\[\]\\]", r"\\\g<0>", branch)
    files = {ACTION: next(filter(Path.is_file, _ACTIONS)).read_text("utf-8")}
    for name in ("plan", "apply", "drift", *["update"] * update):
        template = (_TEMPLATES / f"{name}.yml").read_text("utf-8")
        template = _FOR_GHCR.sub(r"\1" if _publishes_to_ghcr(workspace) else "", template)
        files[f".github/workflows/soupctl-{name}.yml"] = re.sub(
            r"__([A-Z]+)__", lambda found: json.dumps(values[found[1]]), template
        )
    edited = [
        name
        for name, text in files.items()
        if (top / name).exists() and (top / name).read_text("utf-8") != text
    ]
    if edited and not force:
        raise SoupError(f"{some(edited)} would be overwritten", "add `--force` to allow that")
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text, "utf-8")
    return Setup(list(files), source, list(dict.fromkeys(_needs(workspace, source, branch))))


def _publishes_to_ghcr(workspace: Workspace) -> bool:
    releases = (node.spec for node in workspace.graph if isinstance(node.spec, ReleaseSpec))
    return any(place.startswith(_GHCR) for spec in releases for place in spec.publish)


def _pinned(source: str | None) -> str:
    """A git URL that names no revision gets the commit of this install."""
    own, commit = _installed_from()
    if not (source := source or own):
        raise SoupError(
            "it is not known where this soupctl came from", "name a URL with `--source`"
        )
    if not (url := _URL.fullmatch(source)):
        raise SoupError(
            "the source is not a URL",
            "write one that pip installs from, such as `git+https://HOST/PATH`",
        )
    if url["user"] and (":" in url["user"] or not url["scheme"].endswith("ssh")):
        remedy = "leave it out: the workflows are committed"
        raise SoupError("a source may not hold a password or a token", remedy)
    unpinned = source.startswith("git+") and "@" not in url["path"]
    return f"{source}@{commit}" if unpinned and commit else source


def _installed_from() -> tuple[str | None, str | None]:
    recorded = json.loads(metadata.distribution("soupctl").read_text("direct_url.json") or "{}")
    if "vcs_info" in recorded:
        return f"git+{recorded['url']}", recorded["vcs_info"]["commit_id"]
    if "dir_info" in recorded:
        origin, _ = Checkout(Path(url2pathname(urlsplit(recorded["url"]).path))).origin([])
        if origin.commit:
            return f"git+{origin.repository or recorded['url']}", origin.commit
    return recorded.get("url"), None


def _needs(workspace: Workspace, source: str, branch: str) -> Iterator[str]:
    """A runner starts empty, and keeps nothing."""
    if "file://" in source:
        yield f"A source that runners can reach: {source} is on this machine. Use `--source URL`."
    if "://" not in workspace.manifests.settings.store:
        yield "A shared store: a Workspace with `store: s3://...`, then `soupctl store copy`."
    if source.startswith("git+http"):
        yield "If the source is private: the secret SOUPCTL_SOURCE_TOKEN, with which to read it."
    yield (
        "The variables AWS_REGION and AWS_ROLE_ARN, of a role that trusts GitHub's OIDC for "
        "sessions of 6 hours. Or, for the role, the secrets AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY."
    )
    if workspace.manifests.settings.executor.remote:
        yield "A step in the apply workflow that logs in to the cluster."
    for node in workspace.graph:
        match node.spec:
            case ReleaseSpec():
                yield from _of_release(node.address, node.spec, branch)
            case GateSpec(api_keys=keys):
                yield from (
                    f"A judge's or a rival's key: add {key} to the apply workflow's `env`."
                    for key in keys
                )
            case MonitorSpec():
                yield f"A step in the drift workflow that fetches the logs of {node.address}."
    yield (
        f"If `{branch}` is protected, the lock comes back by a pull request from "
        f"`{lock_branch.NAME}`. Leave that branch unprotected, and under Settings > Actions > "
        f'General switch on "{github.PULL_REQUEST_SETTING}".'
    )
    yield (
        f"Require the check `{CHECK}`, which the lock's pull request gets by itself. For "
        'any other required check, choose "Approve workflows to run" on it.'
    )


def _of_release(address: str, spec: ReleaseSpec, branch: str) -> Iterator[str]:
    schemes = {place.partition("://")[0] for place in spec.publish if "://" in place}
    if not schemes:
        yield f"A lasting destination for {address}: `oci://`, `s3://` or `hf://`."
    if any(p.startswith("oci://") and not p.startswith(_GHCR) for p in spec.publish):
        yield "A `docker login` step in each workflow, for the registry."
    if "hf" in schemes:
        yield "The secret HF_TOKEN, with permission to write."
    if spec.sign.keyless:
        workflow = "https://github.com/OWNER/REPO/.github/workflows/soupctl-apply.yml"
        identity = f"{workflow}@refs/heads/{branch}"
        yield f"For {address}, `keyless.identity` must be the workflow's: {identity}."
    else:
        yield f"The private key of {address}, as the secret SOUPCTL_SIGNING_KEY."
