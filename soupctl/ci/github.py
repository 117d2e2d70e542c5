"""What a GitHub Actions job is told, and the little of the API that the loop needs."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.clients.http import PostError, post_json

CHECK = "plan"
"""The name of the plan workflow's job."""
PULL_REQUEST_SETTING = "Allow GitHub Actions to create and approve pull requests"

_PAGE = 100
_DEPENDABOT = "dependabot[bot]"
_LOCK_TITLE = "Update soupctl.lock"
_ABOUT_THE_LOCK = """\
This records what soupctl has already built and published. Merge it when it suits you: until then,
every workflow counts it in. Each apply replaces this branch, so add nothing to it.

The latest apply:

"""


@dataclass(frozen=True)
class PullRequest:
    """Or a group of them in a merge queue, which has no number."""

    number: int | None
    base: str
    branch: str
    has_secrets: bool

    @classmethod
    def of_this_job(cls) -> "PullRequest":
        try:
            event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            if group := event.get("merge_group"):
                branch = group["base_ref"].removeprefix("refs/heads/")
                return cls(None, group["base_sha"], branch, has_secrets=True)
            pull = event["pull_request"]
        except (KeyError, OSError, ValueError):
            remedy = "elsewhere, use `soupctl plan --since REF -o markdown`"
            raise SoupError("this is not a GitHub job for a pull request", remedy) from None
        base, head = pull["base"], (pull["head"].get("repo") or {}).get("full_name")
        is_own = head == base["repo"]["full_name"] and os.environ.get("GITHUB_ACTOR") != _DEPENDABOT
        return cls(pull["number"], base["sha"], base.get("ref", ""), has_secrets=is_own)


def propose_lock(branch: str, commit: str, target: str, markdown: str) -> str:
    """Gives a line for the log. The lock is safe on its branch, so nothing here fails the run."""
    safe = f"The lock is safe on `{branch}`. Merge that into `{target}` when it suits you."
    if "GITHUB_ACTIONS" not in os.environ and "GITHUB_TOKEN" not in os.environ:
        return safe
    status = {"state": "success", "description": "Only the lock, as applied"}
    pull = {"title": _LOCK_TITLE, "body": _ABOUT_THE_LOCK + markdown}
    try:
        address = _open_pull_request(branch, commit, target, pull, status)
        said = f"The lock's pull request is {address}"
    except SoupError as error:
        said = (
            f"{safe} Its pull request could not be made ready ({error}). Switch on "
            f'"{PULL_REQUEST_SETTING}", and use the workflows of `soupctl ci init`.'
        )
    summarise(said)
    return f"::notice::{_escaped(said, '%')}"


def propose_update(branch: str, commit: str, target: str, markdown: str, *, passes: bool) -> str:
    if "GITHUB_ACTIONS" not in os.environ and "GITHUB_TOKEN" not in os.environ:
        return f"Open a pull request from `{branch}` into `{target}`."
    status = {"state": "success" if passes else "failure", "description": "Planned by `ci update`"}
    pull = {"title": "Take in the sources that have moved", "body": markdown}
    return f"The pull request is {_open_pull_request(branch, commit, target, pull, status)}"


def _open_pull_request(
    branch: str, commit: str, target: str, pull: dict[str, str], status: dict[str, str]
) -> str:
    """Keeps one pull request open for the branch, and gives its address.

    GitHub runs no workflow unasked for what a workflow pushed, so the plan's check is reported
    from here.
    """
    owner = os.environ.get("GITHUB_REPOSITORY", "").partition("/")[0]
    query = urlencode({"state": "open", "head": f"{owner}:{branch}", "base": target})
    if found := _call("GET", f"pulls?{query}"):
        opened = _call("PATCH", f"pulls/{found[0]['number']}", {"body": pull["body"]})
    else:
        opened = _call("POST", "pulls", pull | {"head": branch, "base": target})
    _call("POST", f"statuses/{commit}", status | {"context": CHECK})
    return str(opened["html_url"])


def summarise(markdown: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as summary:
            summary.write(markdown + "\n")


def annotation(found: Diagnostic, prefix: str) -> str:
    """The workflow command that shows an error on its line. `prefix` leads to the workspace."""
    where = found.location
    place = {"file": prefix + where.file, "line": where.line, "col": where.column} if where else {}
    properties = ",".join(f"{key}={_escaped(held, '%:,')}" for key, held in place.items() if held)
    return f"::error {properties}::" + _escaped(
        "\n".join(filter(None, (found.message, found.remedy))), "%"
    )


class StickyPost:
    """The one comment, or the one issue, that is kept up to date for a workspace."""

    def __init__(self, topic: str) -> None:
        self._marker = f"<!-- soupctl {topic} -->\n"

    def comment(self, pull: int, markdown: str) -> None:
        body = {"body": self._marker + markdown}
        if ours := self._find(f"issues/{pull}/comments?"):
            _call("PATCH", f"issues/comments/{ours['id']}", body)
        else:
            _call("POST", f"issues/{pull}/comments", body)

    def open_issue(self, title: str, markdown: str) -> None:
        ours = self._find("issues?state=open&")
        method, path = ("PATCH", f"issues/{ours['number']}") if ours else ("POST", "issues")
        _call(method, path, {"title": title, "body": self._marker + markdown})

    def close_issue(self, markdown: str) -> None:
        if ours := self._find("issues?state=open&"):
            _call("POST", f"issues/{ours['number']}/comments", {"body": markdown})
            _call("PATCH", f"issues/{ours['number']}", {"state": "closed"})

    def _find(self, listing: str) -> dict[str, Any] | None:
        """Anyone can write the marker, so the author counts too."""
        by_bots = (item for item in _items(listing) if item["user"]["type"] == "Bot")
        return next(
            (item for item in by_bots if (item["body"] or "").startswith(self._marker)), None
        )


def _items(listing: str) -> Iterator[dict[str, Any]]:
    for page in count(1):
        items = _call("GET", f"{listing}per_page={_PAGE}&page={page}")
        yield from items
        if len(items) < _PAGE:
            return


def _call(method: str, path: str, body: object = None) -> Any:
    remedy = "give the job GITHUB_TOKEN, with the permissions that `soupctl ci init` writes"
    api, repository, token = map(
        os.environ.get, ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
    )
    if not (api and repository and token):
        raise SoupError("there is no way to GitHub's API from here", remedy)
    retries = 0 if method == "POST" else 3  # Posting again could post twice.
    try:
        url = f"{api}/repos/{repository}/{path}"
        return json.loads(
            post_json(url, body, method=method, retries=retries, timeout=30, key=token)
        )
    except PostError as error:
        raise SoupError(f"GitHub {error}", remedy) from None


def _escaped(text: object, special: str) -> str:
    return "".join(f"%{ord(c):02X}" if c in special or c in "\r\n" else c for c in str(text))
