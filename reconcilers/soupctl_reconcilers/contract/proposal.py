"""What a kind answers: its findings, the work that it proposes, and what came of that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soupctl_crds.address import Address
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.refusals import Refusal
from soupctl_reconcilers.outputs import Outputs

if TYPE_CHECKING:
    from soupctl_reconcilers.store.builds import Material


class Work(StrEnum):
    NONE = "none"
    RECORD = "record"
    FETCH = "fetch"
    REUSE = "reuse"
    TRAIN = "train"
    GENERATE = "generate"
    PREPARE = "prepare"
    MERGE = "merge"
    IMPORT = "import"
    EVALUATE = "evaluate"
    JUDGE = "judge"
    PUBLISH = "publish"
    PROMOTE = "promote"
    DEPLOY = "deploy"
    WITHDRAW = "withdraw"

    @property
    def makes(self) -> bool:
        """It makes something new: under a lease, and never unless the plan showed it."""
        return self.computes or self in (Work.MERGE, Work.IMPORT)

    @property
    def computes(self) -> bool:
        """It runs a model or a command, and so runs wherever the executor puts it."""
        return self in (Work.TRAIN, Work.GENERATE, Work.PREPARE, Work.EVALUATE)

    @property
    def is_bookkeeping(self) -> bool:
        """It takes moments, and so does doing it again."""
        return self in (Work.NONE, Work.RECORD, Work.REUSE, Work.JUDGE)

    def covers(self, other: "Work") -> bool:
        """Whether approving this work approves the other, which is the same or less."""
        is_less = (self, other) == (Work.PUBLISH, Work.PROMOTE)
        return other in (self, Work.FETCH) or other.is_bookkeeping or is_less


class State(StrEnum):
    DRIFTED = "drifted"
    DIVERGED = "diverged"
    """Live state that was moved. `apply` puts it back, where it would refuse on drift."""
    NOT_HERE = "not here"
    UNCHECKED = "unchecked"
    NOTICE = "notice"


@dataclass(frozen=True)
class Finding:
    """A way in which the world is not seen to match the lock. An intact resource has none."""

    state: State
    detail: str
    remedy: str | None = None
    moved: tuple[str, str] | None = None
    """For drift that `lock --update` can accept: the pinned digest, and the one found."""
    repairable: bool = False
    """`apply --repair` may mend it."""


@dataclass(frozen=True)
class Holding:
    """The version that something live holds."""

    address: Address
    version: str | None
    since: str | None = None

    def __str__(self) -> str:
        return (self.version or "nothing") + (f" since {self.since}" if self.since else "")


RESTORE_LOCK = "restore the lockfile from git: `git checkout GOOD_COMMIT -- soupctl.lock`"


def repin_remedy(address: str) -> str:
    return f'undo the change, or accept it with `soupctl lock --update {address} --reason "..."`'


@dataclass(frozen=True)
class Proposal:
    """What a resource needs. The default is nothing: the lock's entry stands."""

    work: Work = Work.NONE
    summary: str = ""
    outputs: Outputs | None = None
    """What `build` will return, if that is known already."""
    needs: tuple[str, ...] = ()
    """The roles of the inputs that the work consumes."""
    refusals: tuple[Refusal, ...] = ()
    """A policy says no: neither this resource nor any that depends on it is built."""
    binds_reuse: bool = False
    """The refusals are of what the store has for it, and not only of building it anew."""
    holds: tuple[str, ...] = ()
    """The roles of inputs that the refusal keeps from being built as well."""
    is_urgent: bool = False
    """A recall, a rollback or a canary's stop. It goes ahead whatever else is wrong."""
    is_a_recall: bool = False
    """What it replaces is withdrawn, so even an older checkout may go ahead."""
    fallback: ResourceSpec | None = None
    """If it is refused: the spec of a lesser change, which is urgent all the same."""
    unknown: str | None = None
    """For a divergence: the version that was found, if this store has never sealed it."""
    waiting: str | None = None
    """Until when the work is put off, as in `until 14:05`. Meanwhile the lock's entry stands."""
    notices: tuple[str, ...] = ()
    estimate: Mapping[str, float] = field(default_factory=dict)
    """Such as `steps`, `peak_bytes`, `seconds` and `cost`. It never affects an exit code."""
    processes: int = 1
    """How many processes share work that computes, each with a device of its own."""
    lease: str | None = None
    """What to hold in place of its identity, if builds of other identities share its files."""
    rests_on: Mapping[str, str] = field(default_factory=dict)
    """Facts outside the identity that must still hold when a saved plan is applied."""


@dataclass(frozen=True)
class Built:
    outputs: Outputs
    details: dict[str, Any] | None = None
    """For the record that the engine keeps of each build of a reusable resource."""
    checkpoints: Path | None = None
    """Their folder, which is of no more use once the build is on record."""
    record: str | None = None
    """Given by an executor whose worker has put the build on record already."""
    materials: "Mapping[str, Material]" = field(default_factory=dict)
    """For the record: what it was made from that is no resource here, by role."""
    scored: Mapping[str, str] = field(default_factory=dict)
    """The job's `Context.scored`. It may run the workspace's code, so its caller signs them."""
