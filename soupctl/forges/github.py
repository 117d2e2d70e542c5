"""GitHub, and its Enterprise Server."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from soupctl.forges.actions import Actions, Item
from soupctl.forges.api import Api
from soupctl.forges.forge import Merged, Post, Proposal

PULL_REQUEST_SETTING = "Allow GitHub Actions to create and approve pull requests"


class GitHub(Actions):
    job_variable = "GITHUB_ACTIONS"
    hosts = re.compile(r"^github\.com$")
    token, own_hosts_token = "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"
    permission = f'Switch on "{PULL_REQUEST_SETTING}", and use the workflows of `soupctl ci init`.'

    def merged(self, commit: str) -> list[Merged]:
        return self._merged_among(self._api.get(f"commits/{commit}/pulls", absent=(422,)) or ())

    def _connect(self) -> Api | None:
        """A token for github.com goes to no other host that the remote may name."""
        url, repository = map(os.environ.get, ("GITHUB_API_URL", "GITHUB_REPOSITORY"))
        if url and repository:
            return self._api_at(url, f"repos/{repository}", self.token)
        if (remote := self._remote) is None:
            return None
        if self.hosts.search(remote.host):
            return self._api_at("https://api.github.com", f"repos/{remote.path}", self.token)
        return self._api_at(f"{remote.site}/api/v3", f"repos/{remote.path}", self.own_hosts_token)

    @cached_property
    def _me(self) -> Item | None:
        """An app's token, such as a job's, is not told whose it is."""
        me: Item | None = self._api.get("/user", absent=(403,))
        return me

    def _is_ours(self, user: Item) -> bool:
        return user.get("id") == self._me["id"] if self._me else user.get("type") == "Bot"

    def _pull_for(self, proposal: Proposal) -> Post | None:
        head = f"{self._api.repository.split('/')[1]}:{proposal.branch}"
        return self._among(self._api.items("pulls", state="open", head=head), proposal)

    def _approvers(self, pull: Merged) -> Iterator[str]:
        """Anyone can approve in a public repository, and so can a workflow, even too late."""
        merged_at = self._api.get(f"pulls/{pull.number}")["merged_at"]
        for review in self._approvals_of(pull.number, pull.head):
            if review["user"]["type"] == "Bot" or review["submitted_at"] > merged_at:
                continue
            login = review["user"]["login"]
            rights = self._api.get(f"collaborators/{login}/permission", absent=(404,))
            if rights and rights["permission"] in ("admin", "write"):
                yield login
