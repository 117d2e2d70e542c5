"""Gitea."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from soupctl.forges.actions import Actions, Item
from soupctl.forges.api import Api
from soupctl.forges.forge import Merged, Post, Proposal
from soupctl_crds.diagnostics import SoupError


class Gitea(Actions):
    job_variable = "GITEA_ACTIONS"
    hosts = re.compile(r"^gitea\.")
    token = own_hosts_token = "GITEA_TOKEN"
    permission = "GITEA_TOKEN must be allowed to write to the repository and to its issues."

    def merged(self, commit: str) -> list[Merged]:
        """It knows a pull request only by the last commit that its merge added."""
        if self._api.get("")["allow_manual_merge"]:
            message = "Gitea lets an author mark any commit as the merge of an approved request"
            raise SoupError(message, "switch off manual merging in the repository's settings")
        pull = self._api.get(f"commits/{commit}/pull", absent=(404,))
        found = self._merged_among([pull] if pull else [])
        return [each._replace(head=self._head_of(each.number)) for each in found]

    def _head_of(self, pull: int) -> str:
        """A pull request's `head` follows its branch even after the merge, but not this ref."""
        [head] = self._api.get(f"git/refs/pull/{pull}/head")
        return str(head["object"]["sha"])

    def _connect(self) -> Api | None:
        site, path = map(os.environ.get, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY"))
        if not (self._in_a_job and site and path):
            if self._remote is None:
                return None
            *folders, owner, name = ["", *self._remote.path.split("/")]
            site, path = self._remote.site + "/".join(folders), f"{owner}/{name}"
        return self._api_at(f"{site.rstrip('/')}/api/v1", f"repos/{path}", self.token)

    @cached_property
    def _me(self) -> int:
        return int(self._api.get("/user")["id"])

    def _is_ours(self, user: Item) -> bool:
        return user.get("id") == self._me

    def _pull_for(self, proposal: Proposal) -> Post | None:
        return self._among(self._api.items("pulls", state="open"), proposal)

    def _approvers(self, pull: Merged) -> Iterator[str]:
        for review in self._approvals_of(pull.number, pull.head):
            if review["official"] and not review["dismissed"]:
                yield review["user"]["login"]
