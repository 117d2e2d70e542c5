"""GitLab, whose pull requests are merge requests and whose comments are notes."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from soupctl.forges.api import Api
from soupctl.forges.forge import CHECK, Forge, Merged, Post, Proposal, PullRequest
from soupctl_crds.diagnostics import SoupError


class GitLab(Forge):
    job_variable = "GITLAB_CI"
    hosts = re.compile(r"^gitlab\.")
    token = own_hosts_token = "GITLAB_TOKEN"
    permission = "GITLAB_TOKEN needs the scope `api`, and the role Developer."

    def pull_request(self) -> PullRequest:
        names = ("IID", "DIFF_BASE_SHA", "TARGET_BRANCH_NAME", "SOURCE_PROJECT_ID", "PROJECT_ID")
        try:
            number, base, branch, source, own = (os.environ[f"CI_MERGE_REQUEST_{n}"] for n in names)
        except KeyError:
            remedy = "elsewhere, use `soupctl plan --since REF -o markdown`"
            raise SoupError("this is not a CI job for a merge request", remedy) from None
        merged_with = os.environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA")
        return PullRequest(int(number), merged_with or base, branch, has_secrets=source == own)

    def merged(self, commit: str) -> list[Merged]:
        found = self._api.get(f"repository/commits/{commit}/merge_requests", absent=(404,)) or ()
        return [
            Merged(
                each["iid"],
                each["web_url"],
                each["author"]["username"],
                each["target_branch"],
                each["sha"],
            )
            for each in found
            if each["state"] == "merged"
        ]

    def _connect(self) -> Api | None:
        url, project = map(os.environ.get, ("CI_API_V4_URL", "CI_PROJECT_PATH"))
        if not (url and project):
            if self._remote is None:
                return None
            url, project = f"{self._remote.site}/api/v4", self._remote.path
        return self._api_at(url, f"projects/{quote(project, safe='')}", self.token)

    @cached_property
    def _me(self) -> int:
        return int(self._api.get("/user")["id"])

    def _post(self, folder: str, item: dict[str, Any]) -> Post:
        path, body = f"{folder}/{item.get('iid', item['id'])}", item.get(_text_key(folder))
        return Post(path, body or "", item["author"]["id"] == self._me, item.get("web_url", ""))

    def _comments(self, pull: int) -> Iterator[Post]:
        notes = f"merge_requests/{pull}/notes"
        return (self._post(notes, note) for note in self._api.items(notes))

    def _open_issues(self) -> Iterator[Post]:
        listed = self._api.items("issues", state="opened", author_id=self._me)
        return (self._post("issues", issue) for issue in listed)

    def _pull_for(self, proposal: Proposal) -> Post | None:
        listed = self._api.items("merge_requests", state="opened", **_branches(proposal))
        own = (each for each in listed if each["source_project_id"] == each["target_project_id"])
        return next((self._post("merge_requests", each) for each in own), None)

    def _add_comment(self, pull: int, body: str) -> None:
        self._write("POST", f"merge_requests/{pull}/notes", body)

    def _open_issue(self, title: str, body: str) -> None:
        self._write("POST", "issues", body, title=title)

    def _open_pull(self, proposal: Proposal) -> Post:
        fields = _branches(proposal) | {"title": proposal.title}
        made = self._write("POST", "merge_requests", proposal.body, **fields)
        return self._post("merge_requests", made)

    def _edit(self, post: Post, body: str, title: str | None = None) -> None:
        self._write("PUT", post.path, body, **({"title": title} if title else {}))

    def _close(self, issue: Post, comment: str) -> None:
        self._write("POST", f"{issue.path}/notes", comment)
        self._api.call("PUT", issue.path, {"state_event": "close"})

    def _report(self, proposal: Proposal) -> None:
        status = {"state": "success" if proposal.passes else "failed", "name": CHECK}
        status |= {"ref": proposal.branch, "description": proposal.status}
        self._api.call("POST", f"statuses/{proposal.commit}", status)

    def _approvers(self, pull: Merged) -> Iterator[str]:
        """An approval names no commit, and may outlast a push, so the times tell."""
        versions = self._api.items(f"merge_requests/{pull.number}/versions")
        pushed = max(datetime.fromisoformat(version["created_at"]) for version in versions)
        for approval in self._api.get(f"merge_requests/{pull.number}/approvals")["approved_by"]:
            if "approved_at" not in approval:
                raise SoupError("this GitLab does not say when an approval was given", "upgrade it")
            if datetime.fromisoformat(approval["approved_at"]) > pushed:
                yield approval["user"]["username"]

    def _write(self, method: str, path: str, text: str, **fields: str) -> Any:
        """A line that begins with a slash would be a command, such as `/merge`."""
        inert = re.sub(r"(?m)^/", "&#47;", text)
        return self._api.call(method, path, fields | {_text_key(path): inert})


def _text_key(path: str) -> str:
    return "body" if "/notes" in path else "description"


def _branches(proposal: Proposal) -> dict[str, str]:
    return {"source_branch": proposal.branch, "target_branch": proposal.target}
