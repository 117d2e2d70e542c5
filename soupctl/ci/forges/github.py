"""What a GitHub Actions job is told, and the little of the API that the loop needs."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from soupctl.ci.forges.forge import CHECK, Forge, Proposal, PullRequest
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.clients.http import PostError, post_json

PULL_REQUEST_SETTING = "Allow GitHub Actions to create and approve pull requests"

_PAGE = 100
_DEPENDABOT = "dependabot[bot]"
_OPEN_ISSUES = "issues?state=open&"


class GitHub(Forge):
    permission = f'Switch on "{PULL_REQUEST_SETTING}", and use the workflows of `soupctl ci init`.'

    def __init__(self) -> None:
        self._in_a_job, self._pause = "GITHUB_ACTIONS" in os.environ, secrets.token_hex(16)

    @classmethod
    def is_here(cls) -> bool:
        return "GITHUB_ACTIONS" in os.environ or "GITHUB_TOKEN" in os.environ

    def pull_request(self) -> PullRequest:
        try:
            event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            if group := event.get("merge_group"):
                branch = group["base_ref"].removeprefix("refs/heads/")
                return PullRequest(None, group["base_sha"], branch, has_secrets=True)
            pull = event["pull_request"]
        except (KeyError, OSError, ValueError):
            remedy = "elsewhere, use `soupctl plan --since REF -o markdown`"
            raise SoupError("this is not a GitHub job for a pull request", remedy) from None
        base, head = pull["base"], (pull["head"].get("repo") or {}).get("full_name")
        is_own = head == base["repo"]["full_name"] and os.environ.get("GITHUB_ACTOR") != _DEPENDABOT
        return PullRequest(pull["number"], base["sha"], base.get("ref", ""), has_secrets=is_own)

    def keep_comment(self, topic: str, pull: int, markdown: str) -> None:
        body = {"body": _marker(topic) + markdown}
        if ours := _find(topic, f"issues/{pull}/comments?"):
            _call("PATCH", f"issues/comments/{ours['id']}", body)
        else:
            _call("POST", f"issues/{pull}/comments", body)

    def keep_issue(self, topic: str, title: str, markdown: str) -> None:
        ours = _find(topic, _OPEN_ISSUES)
        method, path = ("PATCH", f"issues/{ours['number']}") if ours else ("POST", "issues")
        _call(method, path, {"title": title, "body": _marker(topic) + markdown})

    def close_issue(self, topic: str, markdown: str) -> None:
        if ours := _find(topic, _OPEN_ISSUES):
            _call("POST", f"issues/{ours['number']}/comments", {"body": markdown})
            _call("PATCH", f"issues/{ours['number']}", {"state": "closed"})

    def keep_pull_request(self, proposal: Proposal) -> str:
        """GitHub runs no workflow for what a workflow pushed, so the check is reported here."""
        branch, commit, target, title, body, status, passes = proposal
        owner = os.environ.get("GITHUB_REPOSITORY", "").partition("/")[0]
        query = urlencode({"state": "open", "head": f"{owner}:{branch}", "base": target})
        if found := _call("GET", f"pulls?{query}"):
            opened = _call("PATCH", f"pulls/{found[0]['number']}", {"body": body})
        else:
            pull = {"title": title, "body": body, "head": branch, "base": target}
            opened = _call("POST", "pulls", pull)
        check = {"state": "success" if passes else "failure", "description": status}
        _call("POST", f"statuses/{commit}", check | {"context": CHECK})
        return str(opened["html_url"])

    def summarise(self, markdown: str) -> None:
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a", encoding="utf-8") as summary:
                summary.write(markdown + "\n")

    def notice(self, text: str) -> str:
        return f"::notice::{_escaped(text, '%')}" if self._in_a_job else text

    def before_report(self) -> list[str]:
        return [f"::stop-commands::{self._pause}"] if self._in_a_job else []

    def after_report(self, errors: Iterable[Diagnostic], prefix: str) -> list[str]:
        annotations = (_annotation(found, prefix) for found in errors)
        return [f"::{self._pause}::", *annotations] if self._in_a_job else []


def _annotation(found: Diagnostic, prefix: str) -> str:
    """Return the workflow command that shows an error on its line."""
    where = found.location
    place = {"file": prefix + where.file, "line": where.line, "col": where.column} if where else {}
    properties = ",".join(f"{key}={_escaped(held, '%:,')}" for key, held in place.items() if held)
    return f"::error {properties}::" + _escaped(
        "\n".join(filter(None, (found.message, found.remedy))), "%"
    )


def _marker(topic: str) -> str:
    return f"<!-- soupctl {topic} -->\n"


def _find(topic: str, listing: str) -> dict[str, Any] | None:
    """Return soupctl's own post. Anyone can write the marker, so the author counts too."""
    by_bots = (item for item in _items(listing) if item["user"]["type"] == "Bot")
    return next((i for i in by_bots if (i["body"] or "").startswith(_marker(topic))), None)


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
