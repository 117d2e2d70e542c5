"""What GitHub and Gitea share: the jobs of their Actions, and the shape of their posts."""

import json
import os
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from soupctl.forges.forge import CHECK, Forge, Merged, Post, Proposal, PullRequest
from soupctl_crds.diagnostics import Diagnostic, SoupError

Item = dict[str, Any]
_DEPENDABOT = "dependabot[bot]"
_VERDICTS = ("APPROVED", "CHANGES_REQUESTED", "REQUEST_CHANGES", "DISMISSED")


class Actions(Forge):
    def pull_request(self) -> PullRequest:
        try:
            event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            if group := event.get("merge_group"):
                branch = group["base_ref"].removeprefix("refs/heads/")
                return PullRequest(None, group["base_sha"], branch, has_secrets=True)
            pull = event["pull_request"]
        except (KeyError, OSError, ValueError):
            remedy = "elsewhere, use `soupctl plan --since REF -o markdown`"
            raise SoupError("this is not a CI job for a pull request", remedy) from None
        base, head = pull["base"], (pull["head"].get("repo") or {}).get("full_name")
        is_own = head == base["repo"]["full_name"] and os.environ.get("GITHUB_ACTOR") != _DEPENDABOT
        return PullRequest(pull["number"], base["sha"], base.get("ref", ""), has_secrets=is_own)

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

    @cached_property
    def _pause(self) -> str:
        return secrets.token_hex(16)

    @abstractmethod
    def _is_ours(self, user: Item) -> bool: ...

    def _post(self, folder: str, item: Item) -> Post:
        path, is_ours = f"{folder}/{item.get('number', item['id'])}", self._is_ours(_user(item))
        return Post(path, item["body"] or "", is_ours, item["html_url"])

    def _comments(self, pull: int) -> Iterator[Post]:
        return (
            self._post("issues/comments", c) for c in self._api.items(f"issues/{pull}/comments")
        )

    def _open_issues(self) -> Iterator[Post]:
        listed = self._api.items("issues", state="open")
        return (self._post("issues", each) for each in listed if not each.get("pull_request"))

    def _among(self, pulls: Iterable[Item], proposal: Proposal) -> Post | None:
        for pull in pulls:
            head, base = pull["head"], pull["base"]
            is_own = (head.get("repo") or {}).get("id") == base["repo"]["id"]
            if is_own and (head["ref"], base["ref"]) == (proposal.branch, proposal.target):
                return self._post("pulls", pull)
        return None

    def _add_comment(self, pull: int, body: str) -> None:
        self._api.call("POST", f"issues/{pull}/comments", {"body": body})

    def _open_issue(self, title: str, body: str) -> None:
        self._api.call("POST", "issues", {"title": title, "body": body})

    def _open_pull(self, proposal: Proposal) -> Post:
        branches = {"head": proposal.branch, "base": proposal.target}
        text = {"title": proposal.title, "body": proposal.body}
        return self._post("pulls", self._api.call("POST", "pulls", text | branches))

    def _edit(self, post: Post, body: str, title: str | None = None) -> None:
        self._api.call("PATCH", post.path, {"body": body} | ({"title": title} if title else {}))

    def _close(self, issue: Post, comment: str) -> None:
        self._api.call("POST", f"{issue.path}/comments", {"body": comment})
        self._api.call("PATCH", issue.path, {"state": "closed"})

    def _report(self, proposal: Proposal) -> None:
        """No workflow runs for what a job's own token pushed, so the check is reported here."""
        state = "success" if proposal.passes else "failure"
        status = {"state": state, "description": proposal.status, "context": CHECK}
        self._api.call("POST", f"statuses/{proposal.commit}", status)

    def _approvals_of(self, pull: int, commit: str) -> Iterator[Item]:
        """Yield each reviewer's last verdict, if it approves this commit. A comment is none."""
        reviews = sorted(self._api.items(f"pulls/{pull}/reviews"), key=lambda each: each["id"])
        last = {_user(r).get("login"): r for r in reviews if r["state"] in _VERDICTS}
        for login, review in last.items():
            if login and (review["state"], review["commit_id"]) == ("APPROVED", commit):
                yield review

    @staticmethod
    def _merged_among(pulls: Iterable[Item]) -> list[Merged]:
        return [
            Merged(
                pull["number"],
                pull["html_url"],
                _user(pull).get("login", ""),
                pull["base"]["ref"],
                pull["head"]["sha"],
            )
            for pull in pulls
            if pull["merged_at"]
        ]


def _user(item: Item) -> Item:
    """One that was deleted is null."""
    return item.get("user") or {}


def _annotation(found: Diagnostic, prefix: str) -> str:
    """Return the workflow command that shows an error on its line."""
    where = found.location
    place = {"file": prefix + where.file, "line": where.line, "col": where.column} if where else {}
    properties = ",".join(f"{key}={_escaped(held, '%:,')}" for key, held in place.items() if held)
    return f"::error {properties}::" + _escaped(
        "\n".join(filter(None, (found.message, found.remedy))), "%"
    )


def _escaped(text: object, special: str) -> str:
    return "".join(f"%{ord(c):02X}" if c in special or c in "\r\n" else c for c in str(text))
