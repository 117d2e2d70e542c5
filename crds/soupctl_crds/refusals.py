"""Why a policy says no. Programs go by the code, since the words may change."""

from enum import StrEnum
from typing import ClassVar, NamedTuple

from soupctl_crds.diagnostics import SoupError


class Code(StrEnum):
    BAD_DATA = "bad-data"
    CHECK_FAILED = "check-failed"
    DEPLOY_FAILED = "deploy-failed"
    DIRTY_TREE = "dirty-tree"
    ERASED = "erased"
    HELD_BACK = "held-back"
    INCOMPATIBLE = "incompatible"
    LICENSE = "license"
    NOT_ADMITTED = "not-admitted"
    OCCUPIED = "occupied"
    PROTECTED = "protected"
    REWARD_HACKED = "reward-hacked"
    UNGATED = "ungated"
    UNTRUSTED = "untrusted"
    VERSION_TAKEN = "version-taken"
    WITHDRAWN = "withdrawn"

    def because(self, *details: str | None) -> tuple["Refusal", ...]:
        """Return a refusal with this code for each detail that is given."""
        return tuple(Refusal(self, detail) for detail in details if detail)


class Refusal(NamedTuple):
    code: Code
    detail: str

    def __str__(self) -> str:
        return self.detail


class RefusedError(SoupError):
    """A refusal that shows only in the work itself."""

    code: ClassVar[Code]


class BadDataError(RefusedError):
    code = Code.BAD_DATA


class CheckFailedError(RefusedError):
    code = Code.CHECK_FAILED


class RewardHackedError(RefusedError):
    code = Code.REWARD_HACKED


class DeployError(RefusedError):
    code = Code.DEPLOY_FAILED
