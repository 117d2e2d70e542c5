"""What the loop needs of a forge: its job's event and log, a comment, an issue, a pull request."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from soupctl_crds.diagnostics import Diagnostic

CHECK = "plan"
"""The name of the check that a plan reports."""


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


class Forge(ABC):
    """A `topic` tells apart the posts of several workspaces in one repository."""

    permission: ClassVar[str]
    """The remedy for a pull request that could not be opened."""

    @classmethod
    @abstractmethod
    def is_here(cls) -> bool:
        """Return whether the environment says that this is the forge."""

    @abstractmethod
    def pull_request(self) -> PullRequest: ...

    @abstractmethod
    def keep_comment(self, topic: str, pull: int, markdown: str) -> None: ...

    @abstractmethod
    def keep_issue(self, topic: str, title: str, markdown: str) -> None: ...

    @abstractmethod
    def close_issue(self, topic: str, markdown: str) -> None: ...

    @abstractmethod
    def keep_pull_request(self, proposal: Proposal) -> str:
        """Keep one open for the branch, with its check reported. Return its address."""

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
