"""What soupctl needs of a forge: a job's event and log, its own posts, and approvals."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

from soupctl.forges.api import Api
from soupctl_crds.diagnostics import Diagnostic, SoupError

CHECK = "plan"
"""The name of the check that a plan reports."""
ADDRESS = "SOUPCTL_FORGE_URL"


class Remote(NamedTuple):
    site: str
    """Where the forge's pages are."""
    path: str

    @classmethod
    def parse(cls, url: str | None) -> Self | None:
        """Take a URL without credentials. The port of ssh says nothing about that of the pages."""
        if not (found := re.fullmatch(r"(\w+)://([^/]+)/(.+?)(\.git)?/?", url or "")):
            return None
        scheme, host, path, _ = found.groups()
        own = f"{scheme}://{host}" if "http" in scheme else f"https://{host.partition(':')[0]}"
        site = os.environ.get(ADDRESS, "").rstrip("/") or own
        return cls(site, f"{own}/{path}".removeprefix(f"{site}/").removeprefix(f"{own}/"))

    @property
    def host(self) -> str:
        return self.site.partition("://")[2].partition("/")[0].lower()


@dataclass(frozen=True)
class PullRequest:
    """The one that a job is for, or a group of them in a merge queue, which has no number."""

    number: int | None
    base: str
    branch: str
    has_secrets: bool


class Proposal(NamedTuple):
    """A branch of soupctl's own, which it asks to have merged."""

    branch: str
    commit: str
    target: str
    title: str
    body: str
    status: str
    """Describes the check that is reported for the commit."""
    passes: bool = True


class Post(NamedTuple):
    """A comment, an issue or a pull request."""

    path: str
    """In the API."""
    body: str
    is_ours: bool
    url: str = ""


class Merged(NamedTuple):
    number: int
    url: str
    author: str
    target: str
    head: str
    """The last commit of its branch."""


class Forge(ABC):
    """A `topic` tells apart the posts of several workspaces in one repository."""

    job_variable: ClassVar[str]
    hosts: ClassVar[re.Pattern[str]]
    """Those that are known by their names to be such a forge."""
    token: ClassVar[str]
    own_hosts_token: ClassVar[str]
    """The variable which says that any other host is one, and has the token for it."""
    permission: ClassVar[str]
    """The remedy for a pull request that could not be opened."""

    def __init__(self, remote: Remote | None) -> None:
        self._remote, self._in_a_job = remote, self.job_variable in os.environ

    @property
    def is_reachable(self) -> bool:
        return self._in_a_job or self._connect() is not None

    @abstractmethod
    def pull_request(self) -> PullRequest: ...

    def keep_comment(self, topic: str, pull: int, markdown: str) -> None:
        if ours := _about(topic, self._comments(pull)):
            self._edit(ours, _marker(topic) + markdown)
        else:
            self._add_comment(pull, _marker(topic) + markdown)

    def keep_issue(self, topic: str, title: str, markdown: str) -> None:
        if ours := _about(topic, self._open_issues()):
            self._edit(ours, _marker(topic) + markdown, title)
        else:
            self._open_issue(title, _marker(topic) + markdown)

    def close_issue(self, topic: str, markdown: str) -> None:
        if ours := _about(topic, self._open_issues()):
            self._close(ours, markdown)

    def keep_pull_request(self, proposal: Proposal) -> str:
        """Keep one open for the branch, with its check reported. Return its address."""
        if (found := self._pull_for(proposal)) is None:
            found = self._open_pull(proposal)
        elif found.is_ours:
            self._edit(found, proposal.body)
        self._report(proposal)
        return found.url

    @cached_property
    def default_branch(self) -> str:
        return str(self._api.get("")["default_branch"])

    @abstractmethod
    def merged(self, commit: str) -> list[Merged]:
        """Return the merged pull requests that brought this commit in."""

    def approvers(self, pull: Merged) -> list[str]:
        return sorted(set(self._approvers(pull)) - {pull.author})

    def summarise(self, markdown: str) -> None:
        """Add to the job's own page, if it has one."""
        return

    def notice(self, text: str) -> str:
        """Return the line of the job's log that draws attention to this."""
        return text

    def before_report(self) -> list[str]:
        """Return the lines after which no text in the log can command the runner."""
        return []

    def after_report(self, errors: Iterable[Diagnostic], prefix: str) -> list[str]:
        """Return the lines that end that, and show each error in its file under `prefix`."""
        return []

    @cached_property
    def _api(self) -> Api:
        if api := self._connect():
            return api
        if self._in_a_job or (self._remote and self.hosts.search(self._remote.host)):
            raise SoupError(f"there is no token for {type(self).__name__}", f"set {self.token}")
        raise SoupError(
            "it is not known which forge `origin` is on",
            "set one of GITLAB_TOKEN, GITEA_TOKEN and GH_ENTERPRISE_TOKEN, for the one that it is",
        )

    def _api_at(self, url: str, repository: str, variable: str) -> Api | None:
        remedy = f"check {variable}, and that it has the permissions that `soupctl ci init` lists"
        token = os.environ.get(variable, "").strip()
        return Api(type(self).__name__, url, repository, token, remedy) if token else None

    @abstractmethod
    def _connect(self) -> Api | None: ...

    @abstractmethod
    def _comments(self, pull: int) -> Iterable[Post]: ...

    @abstractmethod
    def _open_issues(self) -> Iterable[Post]: ...

    @abstractmethod
    def _pull_for(self, proposal: Proposal) -> Post | None:
        """Return the open one from that branch, and not from a fork's of the same name."""

    @abstractmethod
    def _add_comment(self, pull: int, body: str) -> None: ...

    @abstractmethod
    def _open_issue(self, title: str, body: str) -> None: ...

    @abstractmethod
    def _open_pull(self, proposal: Proposal) -> Post: ...

    @abstractmethod
    def _edit(self, post: Post, body: str, title: str | None = None) -> None: ...

    @abstractmethod
    def _close(self, issue: Post, comment: str) -> None: ...

    @abstractmethod
    def _report(self, proposal: Proposal) -> None: ...

    @abstractmethod
    def _approvers(self, pull: Merged) -> Iterable[str]:
        """Yield those who may approve, did so for its last commit, and have not been dismissed."""


def _marker(topic: str) -> str:
    return f"<!-- soupctl {topic} -->\n"


def _about(topic: str, posts: Iterable[Post]) -> Post | None:
    """Anyone can write the marker, so the author counts too."""
    return next((p for p in posts if p.body.startswith(_marker(topic)) and p.is_ours), None)
