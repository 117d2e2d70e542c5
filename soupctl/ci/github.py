"""What a GitHub Actions job is told, and the little of the API that the loop needs."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.clients.http import PostError, post_json

_PAGE = 100


@dataclass(frozen=True)
class PullRequest:
    number: int
    base: str
    is_fork: bool

    @classmethod
    def of_this_job(cls) -> "PullRequest":
        try:
            pull = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        except (KeyError, OSError, ValueError):
            remedy = "elsewhere, use `soupctl plan --since REF -o markdown`"
            raise SoupError("this is not a GitHub job for a pull request", remedy) from None
        head = (pull["head"].get("repo") or {}).get("full_name")
        return cls(pull["number"], pull["base"]["sha"], head != pull["base"]["repo"]["full_name"])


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
    remedy = "give the job GITHUB_TOKEN, with permission to write pull requests or issues"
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
