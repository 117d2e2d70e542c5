"""What `plan`, `drift` and `apply` return: frozen values, which the views render."""

from dataclasses import asdict, dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic
from soupctl_crds.refusals import Code
from soupctl_reconcilers import JSON_FORMAT
from soupctl_reconcilers.contract import Holding, Work


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    CHANGES = 2
    DRIFT = 3
    REFUSED = 4


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    MOVE = "move"
    DELETE = "delete"


@dataclass(frozen=True)
class Reason:
    path: str
    """A field, as in `spec.train.lora.rank`, or the address of an input."""
    before: Any
    after: Any
    """For an input, its digest; None if that is known only after apply."""


@dataclass(frozen=True)
class Change:
    address: Address
    action: Action
    work: Work
    summary: str = ""
    reasons: tuple[Reason, ...] = ()
    previous_address: Address | None = None
    estimate: dict[str, float] = field(default_factory=dict)
    inputs: tuple[Address, ...] = ()


@dataclass(frozen=True)
class Weak:
    """One of a check's weakest slices, classes or figures."""

    name: str
    value: float
    rows: int
    mistakes: str


@dataclass(frozen=True)
class Scored:
    address: Address
    name: str
    status: str
    is_current: bool
    """False for a score that a pending change outdates."""
    value: float
    interval: tuple[float, float] | None
    base: float
    release: float | None
    rival: float | None = None
    highlights: tuple[str, ...] = ()
    """What the score alone does not tell."""
    weakest: tuple[Weak, ...] = ()


@dataclass(frozen=True)
class Remark:
    address: Address
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Blocked(Remark):
    code: Code = field(kw_only=True)


@dataclass(frozen=True)
class Report:
    """How the world differs from the lock."""

    resource_drift: tuple[Remark, ...] = ()
    blocked: tuple[Blocked, ...] = ()
    unchecked: tuple[Remark, ...] = ()
    notices: tuple[Remark, ...] = ()
    errors: tuple[Diagnostic, ...] = ()
    up_to_date: int = 0
    checks: tuple[Scored, ...] = ()
    """Of the gates that change, fail, or stand before something that changes."""
    waiting: tuple[Remark, ...] = ()
    """Changes that are allowed, but not yet."""

    @property
    def exit_code(self) -> Exit:
        if self.resource_drift:
            return Exit.DRIFT
        if self.errors:
            return Exit.ERROR
        return Exit.REFUSED if self.blocked else Exit.OK

    def to_json(self) -> dict[str, Any]:
        return {"format_version": JSON_FORMAT, **asdict(self)}


@dataclass(frozen=True)
class DriftReport(Report):
    @property
    def doubted(self) -> set[Address | None]:
        """The resources that could not be checked."""
        return {remark.address for remark in self.unchecked} | {e.address for e in self.errors}

    @property
    def exit_code(self) -> Exit:
        return super().exit_code or (Exit.ERROR if self.unchecked else Exit.OK)


@dataclass(frozen=True)
class Plan(Report):
    resource_changes: tuple[Change, ...] = ()
    already_pending: "Plan | None" = None
    """With `--since`: all that the branch did not cause. It has no say in the exit code."""
    holdings: tuple[Holding, ...] = ()
    """What each channel and server holds before the changes."""

    @property
    def is_noteworthy(self) -> bool:
        return bool(self.resource_changes or self.waiting or self.exit_code)


@dataclass(frozen=True)
class Outcome(Report):
    resource_changes: tuple[Change, ...] = ()
    """What was really done, which may be less than was planned."""
    repaired: tuple[Address, ...] = ()
